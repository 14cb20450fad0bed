"""`--add`: another system in a paper's main table and length figures, and a claim against its main model."""

from dataclasses import replace

from lightning_modules.systems import system_named
from reports.schema import Figure, LineFigure
from reproductions.design.config import RecipeName
from reproductions.design.design import Claim, Design, Row, better, each
from reproductions.errors import UsageError
from reproductions.jobs.job import Job
from reproductions.tasks.translation.lab import TextLab
from reproductions.tasks.translation.lengths import JoinedTest
from reproductions.tasks.translation.presentation import bleu_by_length
from reproductions.verdicts.outcome import Outcome, models_of

_LIMITS = ("max_words", "length_share", "count_all_pairs")


def with_system(design: Design, lab: TextLab, system: str, recipe: RecipeName | None) -> Design:
    """The system keeps its own model and training settings. All else is as for the paper's main model.

    Without a `recipe`, a plugin's system trains under the modern one, which is the one that it registered.
    """
    main, main_table = _main_row(design, lab)
    if any(row.id == system for row in design.rows):
        raise UsageError(f"{lab.paper.name} has a row called {system} already.")
    main_outputs = each(main.jobs)
    (main_model,) = models_of(main_outputs[0])
    if system == main_model.settings["system"]:
        raise UsageError(f"{system} is the main model of {lab.paper.name}. `study` varies its settings.")

    its_lab = lab.for_system(system, recipe or (lab.recipe if system_named(system).built_in else "modern"))
    limits = {key: value for key, value in main_model.settings["training"].items() if key in _LIMITS}
    models = [its_lab.train(system, member, training=limits) for member in range(len(main_outputs))]
    search = dict(main_outputs[0].settings["search"])
    search.pop("keep_attention", None)
    outputs = [lab.decode([model], search["width"], **search) for model in models]
    row = Row(system, f"{system} (added)", outputs, derived=main.derived, only_mean=main.only_mean)

    rows = [*design.rows, row]
    tables = [
        replace(table, rows=[*table.rows, system]) if table.id == main_table else table
        for table in design.tables
    ]
    joined = JoinedTest.of(lab, {system: (row.label, outputs)}) if lab.join_counts else None
    if joined:
        rows += joined.rows()
        joined_tables = {table.id: table for table in joined.tables()}
        tables = [
            replace(table, rows=[*table.rows, *joined_tables.pop(table.id).rows])
            if table.id in joined_tables
            else table
            for table in tables
        ]
        tables += joined_tables.values()  # for a paper that has none of its own

    def figures(outcome: Outcome) -> list[Figure]:
        curves = [bleu_by_length(outcome, {main.label: main.jobs, row.label: outputs}, "")]
        return _with_curves(design.figures(outcome), curves + (joined.figures(outcome, "") if joined else []))

    claim = Claim(
        f"{system}-beats-{main.id}",
        f"The added system, {system}, beats the paper's main model ({main.label}).",
        better(outputs, main.jobs),
        [system, main.id],
        ours=True,
    )
    departure = (
        f"{system} is no part of the paper. It has the data, length limits, seeds and search of the row "
        f'"{main.label}". Its size and training are its own: {_training(its_lab, models[0])}, where that row '
        f"has {_training(lab, main_model)}."
    )
    return replace(
        design,
        rows=rows,
        tables=tables,
        claims=[*design.claims, claim],
        figures=figures,
        departures=[*design.departures, departure],
    )


def _main_row(design: Design, lab: TextLab) -> tuple[Row, str]:
    """The first row of the paper's main model alone, and the id of its table."""
    main_model, rows = lab.paper.member(lab, 0), {row.id: row for row in design.rows}
    for table in design.tables:
        for name in table.rows:
            outputs = each(rows[name].jobs)
            decodes_it = outputs and outputs[0].kind == "decode" and models_of(outputs[0]) == [main_model]
            if decodes_it and table.kind == "list":
                return rows[name], table.id
    raise UsageError(f"No table of {lab.paper.name} has a row for its main model, which --add compares with.")


def _training(lab: TextLab, job: Job) -> str:
    model = lab.models[job]
    batches = f"{model.steps:,} batches of {model.step.batch_size}"
    return f"about {model.size.weights:,} weights and {batches} under {model.step.optimizer}"


def _with_curves(figures: list[Figure], added: list[LineFigure]) -> list[Figure]:
    """The last curve of each added figure joins the paper's figure of the same id, if there is one."""
    by_id = {figure.id: figure for figure in figures}
    for figure in added:
        if isinstance(papers := by_id.get(figure.id), LineFigure):
            papers.series.append(figure.series[-1])
        else:
            by_id[figure.id] = figure
    return list(by_id.values())
