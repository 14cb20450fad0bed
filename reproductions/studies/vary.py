"""The cross product of some settings: a row of means over seeds for each cell, judged against the first."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from reproductions.design.config import RecipeName, load_settings, name_of, setting_names
from reproductions.design.design import Claim, Design, Plot, Row, Table, beats, each
from reproductions.design.lab import Lab
from reproductions.design.settings import OPTIMISER_SETTINGS, in_use
from reproductions.errors import UsageError
from reproductions.jobs.job import Job
from reproductions.tasks.translation.lab import TextLab
from reproductions.verdicts.figures import At, score_plot
from reproductions.verdicts.tables import USUAL_COLUMNS

Axes = Mapping[str, Sequence[str]]  # a setting, "recipe" or "system", and its values as --set takes them

SEEDS = 3
MOST_CELLS = 200
_RECIPES: tuple[RecipeName, ...] = ("paper", "modern")
_SAME_TEST_SET = ("data.corpus", "data.seed", "data.images", "decoding.split")
# For an optimiser that neither recipe of a system has.
_RATES: dict[str, dict[str, float | None]] = {
    "sgd": {"learning_rate": 0.7, "embedding_rate": None},
    "adadelta": {"learning_rate": 1, "embedding_rate": None},
    "adam": {"learning_rate": 0.004, "embedding_rate": 0.04},
    "muon": {"learning_rate": 0.008, "embedding_rate": 0.08, "matrix_rate": 0.025},
}


@dataclass(frozen=True)
class Cell:
    values: Mapping[str, str]
    lab: Lab
    models: list[Job]  # one for each seed, like the next
    outputs: list[Job]

    def row(self) -> Row:
        name = ",".join(f"{key}={value}" for key, value in self.values.items())
        return Row(name, _label(self.values), self.outputs, only_mean=bool(self.models))


def cell_of(lab: Lab, values: Mapping[str, str], name: str = "") -> Cell:
    models = [lab.train(name or _label(values), member) for member in lab.headline_seeds]
    return Cell(values, lab, models, [lab.decode([model]) for model in models])


def study_settings(axes: Axes, given: Sequence[str]) -> list[str]:
    """The settings of a study as a whole. Its plan and its report describe the first cell's data."""
    _check(axes)
    if twice := axes.keys() & {name_of(text) for text in given}:
        raise UsageError(f"{min(twice)} is given twice. Put all its values in one --vary.")
    data = [f"{key}={values[0]}" for key, values in axes.items() if key.startswith("data.")]
    return [f"experiment.seeds={SEEDS}", *given, *data]


def study(lab: Lab, axes: Axes) -> Design:
    crossed = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    cells = [cell_of(_lab_of_cell(lab, values), values) for values in crossed]
    for section, _, key in (name.partition(".") for name in axes):
        if section == "training" and not any(in_use(cell.lab.settings.training, key) for cell in cells):
            raise UsageError(f"training.{key} has no effect with these settings and the recipe {lab.recipe}.")
    first, *others = rows = [cell.row() for cell in cells]
    claims = [_beats(row, first, "first", f"is better than with {first.label}") for row in others]
    title = f"{lab.paper.system} by {' and '.join(axes)}"
    varied, departures = _varied(axes, cells)
    if lab.with_baseline:
        if lab.settings.experiment.nbest:
            raise UsageError("A study trains its own phrase-based systems, so it takes no experiment.nbest.")
        of_data = [key for key in axes if key.startswith("data.")]  # nothing else changes such a system
        rivals = [_phrase_based(cell, of_data).row() for cell in cells]
        for row, rival in zip(rows, rivals, strict=True):
            how = "beats a phrase-based system that trained on the same pairs"
            claims.append(_beats(row, rival, "phrase-based", how))
        rows += {rival.id: rival for rival in rivals}.values()
        neural = [replace(cell, values={**cell.values, "kind": "neural"}) for cell in cells]
        cells = [*neural, *(_phrase_based(cell, [next(iter(axes)), *of_data]) for cell in cells)]
    table = Table("study", title, [row.id for row in rows])
    return Design(rows, [table], claims, [means_plot(cells, title)], varied=varied, departures=departures)


def _beats(row: Row, other: Row, name: str, how: str) -> Claim:
    return beats(f"{row.id}-beats-{name}", f"With {row.label}, the model {how}.", row, other, ours=True)


def _varied(axes: Axes, cells: list[Cell]) -> tuple[list[str], list[str]]:
    """The settings that differ between the cells, and the departures that say how."""
    varied, departures = [*axes, *(["training"] if "recipe" in axes else [])], []
    if "system" in axes:
        varied += ["model", "training"]
        departures.append("Each system has its own size and training settings, on the same data.")
    if "training.optimizer" in axes:
        varied += OPTIMISER_SETTINGS
        for cell in cells if "training.learning_rate" not in axes else ():
            rate = cell.lab.settings.training.learning_rate
            departures.append(f"With {_label(cell.values)}, the rate is {rate:g}.")
    return varied, departures


def _phrase_based(cell: Cell, named_by: Sequence[str]) -> Cell:
    """Trained on the cell's data."""
    values = {key: cell.values[key] for key in named_by} | {"kind": "phrase-based"}
    return Cell(values, cell.lab, [], each(cast(TextLab, cell.lab).phrase_based()))


def means_plot(cells: Sequence[Cell], title: str) -> Plot:
    """The first setting is the axis, and each combination of the others a line."""
    column, axis = USUAL_COLUMNS[cells[0].lab.paper.task][0], next(iter(cells[0].values))
    ticks = list(dict.fromkeys(cell.values[axis] for cell in cells))
    points = {}
    for cell in cells:
        line = _label({key: value for key, value in cell.values.items() if key != axis})
        points[At(line or column.label, ticks.index(cell.values[axis]), column.key)] = cell.outputs
    return score_plot(
        "means",
        points,
        "interval",
        title=title,
        caption="Means over the seeds, with 95% intervals over seeds and test items.",
        x_label=axis,
        y_label=column.label,
        x_ticks=[_shown(axis, tick) for tick in ticks],
    )


def _label(values: Mapping[str, str]) -> str:
    return ", ".join(f"{key.rpartition('.')[2]} {_shown(key, value)}" for key, value in values.items())


def _shown(key: str, value: str) -> str:
    if value.lower() not in ("null", "none"):
        return value
    return "unlimited" if ".max_" in key else "unset"


def _check(axes: Axes) -> None:
    for key, values in axes.items():
        if key in _SAME_TEST_SET or key.startswith("experiment."):
            raise UsageError(f"A study cannot vary {key}: its rows must share their seeds and test set.")
        if key == "recipe" and not set(values) <= set(_RECIPES):
            raise UsageError(f"The recipes are {' and '.join(_RECIPES)}, not {', '.join(values)}.")
    if (count := math.prod(len(values) for values in axes.values())) > MOST_CELLS:
        raise UsageError(f"That is {count:,} combinations, and a study takes up to {MOST_CELLS}.")


def _lab_of_cell(lab: Lab, values: Mapping[str, str]) -> Lab:
    changes = {key: value for key, value in values.items() if key not in ("recipe", "system")}
    recipe = cast(RecipeName, values.get("recipe", lab.recipe))
    lab = lab.under([f"{key}={value}" for key, value in changes.items()], recipe)
    system = values.get("system", lab.paper.system)
    if "training.optimizer" in values:
        lab = lab.under(_rates(lab.for_system(system)))
    lab = lab.for_system(system)
    if lacking := changes.keys() - set(setting_names(lab.paper)):
        raise UsageError(f"The system {system} has no setting {min(lacking)}, so a study cannot vary it.")
    return lab


def _rates(lab: Lab) -> list[str]:
    """Each optimiser brings its own rates, since another's would ruin it. Those that the user gave stand."""
    optimizer = lab.settings.training.optimizer
    rates: Mapping[str, Any] = _RATES[optimizer]
    for recipe in _RECIPES:
        training = load_settings(lab.paper, lab.scale, recipe).training
        if training.optimizer == optimizer:
            keys = ("learning_rate", "embedding_rate", "matrix_rate", "weight_decay")
            rates = {key: getattr(training, key) for key in keys}
    given = {name_of(text) for text in lab.overrides}
    return [f"training.{key}={rate}" for key, rate in rates.items() if f"training.{key}" not in given]
