"""How the translation papers measure length: always as the share of BLEU that is kept, and never in points.

On joined sentences the share is of the same model's one-by-one translations. On natural text it is of the
model's BLEU on the shorter sentences.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from reports.schema import Column, LineFigure
from reproductions.design.design import Claim, Design, Jobs, Plot, Row, Subset, Table, Term, each
from reproductions.jobs.job import Job
from reproductions.scoring.evidence import KEPT_ON_SUBSET
from reproductions.tasks.translation.lab import TextLab
from reproductions.verdicts.figures import measured_series
from reproductions.verdicts.judge import FEWEST_ITEMS
from reproductions.verdicts.outcome import Outcome, models_of
from reproductions.verdicts.tables import TOKENIZED

LONG_WORDS = 30  # the limit of Cho's and Bahdanau's short models, beyond which their curves part
JOIN_SENTENCES = "make long sentences by joining, with --set data.join=4"
PHRASE_BASED = "phrase-based"  # the id of that system's row
_FLOOR = "One constant output"


def longer_than(words: int) -> Subset:
    """Empty unless both these sentences and the others are enough to measure."""

    def subset(outcome: Outcome) -> np.ndarray:
        long = outcome.of_items("words") > words
        return long & (min(long.sum(), (~long).sum()) >= FEWEST_ITEMS)

    return subset


def joined_words(outcome: Outcome, count: int) -> np.ndarray:
    """The length of each source, where `count` sentences are joined at a time."""
    words = outcome.of_items("words")
    return np.add.reduceat(words, np.arange(0, len(words), count))


def joined_row(lab: TextLab, row: Row) -> Row:
    """The same system on the evaluation set joined 1, 2, ... sentences at a time."""
    if row.id == PHRASE_BASED:
        jobs = [lab.joined_phrase_based()] if lab.with_baseline else []
    else:
        jobs = [lab.joined(output) for output in each(row.jobs)]
    return Row(f"{row.id}-joined", row.label, jobs, only_mean=True)


def kept_claim(
    lab: TextLab,
    name: str,
    statement: str,
    rows: Sequence[Row],
    *,
    over: int | None = None,
    note: str = "",
    **options: Any,
) -> Claim:
    """The first row's share less the second's. A third lends its spread over seeds.

    It is judged on the longest runs of training under `data.join`, unless it is about sentences `over` some
    number of words.
    """
    claim, weights = partial(Claim, name, statement, **options), (1, -1, 0)
    if lab.join_counts and not over:
        rows = [joined_row(lab, row) for row in rows]
        return claim(
            [Term(weight, row.jobs) for weight, row in zip(weights, rows, strict=False)],
            [row.id for row in rows[:2]],
            metric=f"kept_{lab.settings.data.join}",
            note=lambda outcome: f"{note} {_beyond_training(lab, rows[:2], outcome)}".strip(),
        )
    words = over or LONG_WORDS
    return claim(
        [Term(weight, row.jobs, longer_than(words)) for weight, row in zip(weights, rows, strict=False)],
        [row.id for row in rows[:2]],
        metric=KEPT_ON_SUBSET,
        note=lambda outcome: f"{note} {_natural_note(outcome, words)}".strip(),
        tested_by="" if over else JOIN_SENTENCES,
    )


def _natural_note(outcome: Outcome, words: int) -> str:
    lengths = outcome.of_items("words")
    return (
        f"The share is tokenised BLEU on the sentences of over {words} words, as a percentage of that on the "
        f"others. We have {(lengths > words).sum():,} of them, and the longest has {lengths.max()} words."
    )


def _beyond_training(lab: TextLab, rows: Sequence[Row], outcome: Outcome) -> str:
    models = [model for row in rows for job in each(row.jobs) for model in models_of(job)]
    limit = max((model.settings["training"].get("max_words") or 0 for model in models), default=0)
    share = (joined_words(outcome, lab.settings.data.join) > limit).mean()
    if not limit or not share:
        return ""
    return (
        f"{share:.0%} of the judged sources have over {limit} words, and so are longer than any in training."
    )


def with_joined_test(design: Design, lab: TextLab, names: Sequence[str], published: str = "") -> Design:
    """Under `data.join`, adds the tables and figures of these rows on joined sentences."""
    if not lab.join_counts:
        return design
    systems = [joined_row(lab, row) for name in names for row in design.rows if row.id == name]
    floor = Row("constant-joined", _FLOOR, _constant_output(lab), note="It ignores the source.")
    ids, counts = [row.id for row in systems], [1, *lab.join_counts]

    def columns(key: str, label: str, first: int = 0, digits: int = 2) -> list[Column]:
        return [
            Column(key=f"{key}_{n}", label=f"{label}, {n} at a time", digits=digits) for n in counts[first:]
        ]

    def kept_note(outcome: Outcome) -> str:
        words = ", ".join(f"{joined_words(outcome, count).mean():.0f}" for count in counts[1:])
        return (
            f"{_made_how(lab)} The columns average {words} words. The share is BLEU on them, as a percentage "
            "of the BLEU of the same system's one-by-one translations, joined afterwards."
        )

    tables = [
        Table(
            "joined-kept",
            "BLEU kept on joined sentences",
            ids,
            columns("kept", "% kept", 1, 1),
            note=kept_note,
        ),
        Table(
            "joined-ratio",
            "The outputs' length on joined sentences",
            ids,
            columns("length_ratio", "Length ratio"),
            note="Below 1, the outputs are shorter than the references.",
        ),
        Table(
            "joined-bleu",
            "Tokenised BLEU on joined sentences",
            [*ids, floor.id],
            columns("bleu_joined", "BLEU"),
            note="Joining alone raises BLEU, since words then match across sentences.",
        ),
    ]
    curves = {row.label: row.jobs for row in systems}
    with_floor = curves | {_FLOOR: floor.jobs}
    kept = "100 means that joining costs nothing against translating one by one."
    plots = [
        _joined_plot(lab, "bleu", "bleu_joined", TOKENIZED.label, with_floor, published),
        _joined_plot(lab, "kept", "kept", "BLEU kept, %", curves, kept),
    ]
    return replace(
        design,
        rows=[*design.rows, *systems, floor],
        tables=[*design.tables, *tables],
        figures=[*plots, *design.figures],
    )


def _constant_output(lab: TextLab) -> Job:
    function = "reproductions.tasks.translation.joined:constant"
    settings, inputs = {"constant": lab.join_counts}, {"data": lab.data, "items": lab.items}
    return Job("join", "score one constant output", function, settings, inputs, seconds=20)


def _joined_plot(
    lab: TextLab, name: str, metric: str, y_label: str, curves: dict[str, Jobs], caption: str
) -> Plot:
    counts = [1, *lab.join_counts]

    def draw(outcome: Outcome, ran: dict[str, list[Job]]) -> LineFigure:
        x = [float(joined_words(outcome, count).mean()) for count in counts]
        return LineFigure(
            id=f"{name}-by-joined-length",
            title=f"{y_label.removesuffix(', %')} against length, on joined sentences",
            caption=f"{caption} {_made_how(lab)} A band is a 95% interval over seeds and items.".strip(),
            x_label="Source length in words, by joining sentences",
            y_label=y_label,
            series=[
                measured_series(outcome, label, x, [outcome.measure(jobs, f"{metric}_{n}") for n in counts])
                for label, jobs in ran.items()
            ],
        )

    return Plot(f"{name}-by-joined-length", curves, draw)


def _made_how(lab: TextLab) -> str:
    return (
        "The long sentences are not natural: they are unrelated sentences joined end to end. "
        f"Training joined up to {lab.settings.data.join}."
    )
