"""`--add`: another system in a paper's main table and length figures, and a claim against its main model."""

from dataclasses import replace

from lightning_modules.systems import system_named
from reproductions.design.config import RecipeName
from reproductions.design.design import Design, Row, beats, each
from reproductions.errors import UsageError
from reproductions.jobs.job import Job
from reproductions.tasks.translation.lab import TextLab
from reproductions.tasks.translation.lengths import joined_row, with_joined_test
from reproductions.tasks.translation.presentation import bleu_by_length
from reproductions.verdicts.outcome import models_of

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

    if not any(plot.id == "bleu-by-length" for plot in design.figures):
        design = replace(design, figures=[*design.figures, bleu_by_length({main.label: main.jobs}, "")])
    if not any(table.id == "joined-kept" for table in design.tables):
        design = with_joined_test(design, lab, [main.id])
    # The new rows, by the id of each table and figure that they join.
    added = dict.fromkeys((main_table, "bleu-by-length"), row)
    parts = [*(table.id for table in design.tables), *(plot.id for plot in design.figures)]
    added |= {name: joined_row(lab, row) for name in parts if "joined" in name.split("-")}

    statement = f"The added system, {system}, beats the paper's main model ({main.label})."
    departure = (
        f"{system} is no part of the paper. It has the data, length limits, seeds and search of the row "
        f'"{main.label}". Its size and training are its own: {_training(its_lab, models[0])}, where that row '
        f"has {_training(lab, main_model)}."
    )
    return replace(
        design,
        rows=[*design.rows, *{row.id: row for row in added.values()}.values()],
        tables=[
            replace(table, rows=[*table.rows, added[table.id].id]) if table.id in added else table
            for table in design.tables
        ],
        claims=[*design.claims, beats(f"{system}-beats-{main.id}", statement, row, main, ours=True)],
        figures=[
            replace(plot, parts={**plot.parts, row.label: added[plot.id].jobs}) if plot.id in added else plot
            for plot in design.figures
        ],
        departures=[*design.departures, departure],
    )


def _main_row(design: Design, lab: TextLab) -> tuple[Row, str]:
    """The first row of the paper's main model alone, at its usual beam if there is one, and its table."""
    main_model, rows, found = lab.paper.member(lab, 0), {row.id: row for row in design.rows}, []
    for table in design.tables:
        for name in table.rows if table.kind == "list" else ():
            for job in each(rows[name].jobs)[:1]:
                if job.kind == "decode" and models_of(job) == [main_model]:
                    found.append((job.settings["search"]["width"], rows[name], table.id))
    if not found:
        raise UsageError(f"No table of {lab.paper.name} has a row for its main model, which --add needs.")
    return min(found, key=lambda row: row[0] != lab.settings.decoding.beam)[1:]


def _training(lab: TextLab, job: Job) -> str:
    model = lab.models[job]
    batches = f"{model.steps:,} batches of {model.step.batch_size}"
    return f"about {model.size.weights:,} weights and {batches} under {model.step.optimizer}"
