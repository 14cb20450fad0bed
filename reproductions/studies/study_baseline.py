"""`study --with-baseline`: the phrase-based system beside each cell, trained on that cell's data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from reports.schema import Figure
from reproductions.design.design import Claim, Design, Row, better, each
from reproductions.errors import UsageError
from reproductions.studies.vary import Axes, Cell, cells_of, means_figure, study
from reproductions.tasks.translation.lab import TextLab
from reproductions.verdicts.outcome import Outcome


def study_with_baseline(lab: TextLab, axes: Axes) -> Design:
    if lab.settings.experiment.nbest:
        raise UsageError("A study trains its own phrase-based systems, so it takes no experiment.nbest.")
    design, cells = study(lab, axes), cells_of(lab, axes)
    (table,) = design.tables
    of_data = [key for key in axes if key.startswith("data.")]  # nothing else changes a phrase-based system
    rows, claims = {}, []
    for cell in cells:
        rival = _phrase_based(cell, of_data)
        rows[rival.id] = Row(rival.id, rival.label(), rival.outputs)
        claims.append(
            Claim(
                f"{cell.id}-beats-phrase-based",
                f"With {cell.label()}, the model beats a phrase-based system that trained on the same pairs.",
                better(cell.outputs, rival.outputs),
                [cell.id, rival.id],
                ours=True,
            )
        )

    def figures(outcome: Outcome) -> list[Figure]:
        axis = next(iter(axes))
        models = [replace(cell, values={**cell.values, "kind": "neural"}) for cell in cells]
        rivals = {rival.id: rival for rival in (_phrase_based(cell, [axis, *of_data]) for cell in cells)}
        return [means_figure(outcome, [*models, *rivals.values()], table.title)]

    return replace(
        design,
        rows=[*design.rows, *rows.values()],
        tables=[replace(table, rows=[*table.rows, *rows])],
        claims=[*design.claims, *claims],
        figures=figures,
    )


def _phrase_based(cell: Cell, named_by: Sequence[str]) -> Cell:
    values = {key: cell.values[key] for key in named_by} | {"kind": "phrase-based"}
    return Cell(values, cell.lab, [], each(cast(TextLab, cell.lab).phrase_based()))
