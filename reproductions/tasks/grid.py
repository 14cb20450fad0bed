"""The grid of ensemble size by beam width: its cells, their intervals, and the choice on validation data."""

import math
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any

import numpy as np

from reports import schema
from reproductions.design.design import Design, Paper, Row, Table
from reproductions.design.lab import Lab, numbered
from reproductions.design.request import Grid
from reproductions.errors import UsageError
from reproductions.jobs.job import Job
from reproductions.scoring.evidence import Cell, Evidence, score_of
from reproductions.scoring.significance import estimate_from, resampled_sums
from reproductions.verdicts.outcome import Outcome, models_of
from reproductions.verdicts.tables import BLEU4, CIDER, COST, SACREBLEU

Decode = Callable[..., Job]  # as `Lab.decode`, on one set of sentences
_Outputs = list[tuple[Job, Any]]  # each with the alpha of its cell, which a greedy job lacks

MOST_SUBSETS = 5
_VALIDATION = schema.Column(key="validation", label="On validation")
_DIAGNOSES = [
    schema.Column(key="search_errors", label="Search errors, %", digits=1),
    schema.Column(key="oracle_bleu", label="Oracle BLEU"),
]
_COLUMNS = {
    "translation": [
        SACREBLEU,
        schema.Column(key="length_ratio", label="Length ratio", digits=3),
        *_DIAGNOSES,
    ],
    "captioning": [CIDER, BLEU4],
}


@dataclass(frozen=True)
class _Place:
    """A cell with its jobs, of which each list has one for each subset of the members."""

    row: Row
    size: int
    beam: int
    combine: str | None
    test: list[Job]
    validation: list[Job]


def paper_grid(paper: Paper, axes: Grid, lab: Lab) -> Design:
    """The design of `compare PAPER`."""
    members = [paper.member(lab, index) for index in range(max(axes.ensembles or [len(lab.seeds)]))]
    return with_grid(Design([], [], departures=paper.design(lab).departures), lab, members, axes)


def with_grid(design: Design, lab: Lab, members: Sequence[Job], axes: Grid | None = None) -> Design:
    """Adds the grid of a lab's models."""
    axes, decoding = axes or Grid(), lab.settings.decoding
    axes = axes.model_copy(update={"alphas": axes.alphas or [decoding.alpha]})
    validation: Decode | str = (
        "decoding.split is valid, and a choice cannot be reported on the data that made it."
    )
    if decoding.split != "valid":
        settings = replace(lab.settings, decoding=replace(decoding, split="valid"))
        validation = replace(lab, settings=settings).decode
    return add_grid(design, lab.paper.task, members, axes, lab.decode, validation)


def add_grid(
    design: Design, task: str, members: Sequence[Any], axes: Grid, test: Decode, validation: Decode | str
) -> Design:
    """`validation` may be the reason that there is none. A row that has a cell's id becomes that cell."""
    no_choice = validation if isinstance(validation, str) else None
    places = list(_places(members, axes, test, None if isinstance(validation, str) else validation))
    rows = {row.id: row for row in design.rows}
    for place in places:
        row = replace(rows.get(place.row.id, place.row), alpha=place.row.alpha)
        rows[row.id] = replace(row, jobs=place.test, only_mean=True) if len(place.test) > 1 else row
    outputs = list(dict.fromkeys((job, place.row.alpha) for place in places for job in place.test))
    diagnosis = _diagnosis(outputs) if task == "translation" else None
    first, *others = _COLUMNS[task]
    columns = [first, *([] if no_choice else [_VALIDATION]), *others, COST]
    table = Table("grid", "Ensemble size and beam width", [p.row.id for p in places], columns, kind="grid")

    def complete(outcome: Outcome, stored: list[schema.Row]) -> dict[str, Any]:
        for place in places:
            outcome.evidence.cells[place.row.id] = _cell(place, first.key, diagnosis, outputs, outcome)
        numbers = {row.id: {"scores": row.scores} for row in stored}
        choice = complete_cells(numbers, outcome.evidence)
        for row in stored:
            for name, value in numbers[row.id].items():
                setattr(row, name, value)
        return {"choice": choice, "no_choice": no_choice or ""}

    further = [*(job for place in places for job in place.validation), *([diagnosis] if diagnosis else [])]
    return replace(
        design,
        rows=list(rows.values()),
        tables=[*design.tables, table],
        further_jobs=[*design.further_jobs, *further],
        grid=complete,
    )


def subsets(members: int, size: int) -> list[tuple[int, ...]]:
    """All of them, or a seeded sample that starts with the first members and uses each about as often."""
    if math.comb(members, size) <= MOST_SUBSETS:
        return list(combinations(range(members), size))
    draw, chosen = random.Random(0), [tuple(range(size))]
    while len(chosen) < MOST_SUBSETS:
        uses = Counter(member for subset in chosen for member in subset)
        drawn = {tuple(sorted(draw.sample(range(members), size))) for _ in range(200)}
        chosen.append(min(sorted(drawn - set(chosen)), key=lambda subset: sum(uses[m] for m in subset)))
    return chosen


def under_alphas(
    decode: Decode, models: Sequence[Any], beam: int, alphas: Sequence[float], **search: Any
) -> dict[float, Job]:
    """A job for each alpha. They know each other, so that the first to run can search for all."""
    jobs = {alpha: decode(models, beam, alpha=alpha, **search) for alpha in alphas}
    if len(set(jobs.values())) == 1:
        return jobs
    shared = {"siblings": [[float(alpha), job.name] for alpha, job in jobs.items()], "planned": time.time()}
    return {
        # The later ones have little left to do, and so start last.
        alpha: replace(job, extras={**job.extras, **shared}, seconds=0 if place else job.seconds)
        for place, (alpha, job) in enumerate(jobs.items())
    }


def _places(members: Sequence[Any], axes: Grid, test: Decode, validation: Decode | None) -> Iterator[_Place]:
    count, alphas = len(members), sorted(set(axes.alphas))
    sizes = sorted(set(axes.ensembles or (1, min(2, count), count)))
    if sizes[-1] > count:
        raise UsageError(f"An ensemble of {sizes[-1]} needs {sizes[-1]} models, and {count} were named.")
    for alpha, size in product(alphas, sizes):
        groups = [[members[index] for index in subset] for subset in subsets(count, size)]
        combines = sorted(set(axes.combine), reverse=True) if size > 1 else [None]
        for combine, beam in product(combines, sorted(set(axes.beams))):
            name = f"ensemble{size}-beam{beam}"
            label = f"1 model, beam {beam}" if size == 1 else f"{size} models, beam {beam}"
            if len(alphas) > 1:
                name, label = f"{name}-alpha{alpha:g}", f"{label}, alpha {alpha:g}"
            search = {}
            if combine == "log-probability":
                name, label, search = f"{name}-{combine}", f"{label}, log-probabilities", {"combine": combine}
            on_test, on_validation = [], []
            for number, group in enumerate(groups, 1):
                told = f"decode {label}, subset {number} of {len(groups)}"
                on_test.append(replace(under_alphas(test, group, beam, alphas, **search)[alpha], label=told))
                if validation:
                    job = under_alphas(validation, group, beam, alphas, **search)[alpha]
                    on_validation.append(replace(job, label=f"{told}, for validation"))
            yield _Place(Row(name, label, on_test, alpha=alpha), size, beam, combine, on_test, on_validation)


def _diagnosis(outputs: _Outputs) -> Job:
    """The job that finds every output's search errors and oracle."""
    jobs = [job for job, _ in outputs]
    models = list(dict.fromkeys(model for job in jobs for model in models_of(job)))
    searches = [
        [[*map(models.index, models_of(job))], {**job.settings["search"], "alpha": float(alpha)}]
        for job, alpha in outputs
    ]
    largest = max(jobs, key=lambda job: (len(models_of(job)), job.seconds))
    test_set = {name: job for name, job in largest.inputs.items() if name in ("data", "items")}
    systems = sorted({system for job in jobs for system in job.extras.get("systems", ())})
    return Job(
        "analyse",
        "count the grid's search errors",
        "reproductions.tasks.translation.jobs:diagnose",
        {"searches": searches},
        {**test_set, **numbered("model", models), **numbered("output", jobs)},
        {"systems": systems} if systems else {},
        needs="device",
        seconds=largest.seconds,
        memory=largest.memory,
    )


def _cell(place: _Place, metric: str, diagnosis: Job | None, outputs: _Outputs, outcome: Outcome) -> Cell:
    """Enters a cell's counts into the evidence."""
    wanted = {
        metric: [(job, metric) for job in place.test],
        _VALIDATION.key: [(job, metric) for job in place.validation],
    }
    if diagnosis:
        numbers = [outputs.index((job, place.row.alpha)) for job in place.test]
        wanted |= {column.key: [(diagnosis, f"{column.key}_{n}") for n in numbers] for column in _DIAGNOSES}
    counts = {}
    for key, sources in wanted.items():
        arrays = {f"{job.name}/{name}": outcome.stored_counts(job, name) for job, name in sources}
        if arrays and all(rows is not None for rows in arrays.values()):
            outcome.evidence.arrays |= arrays
            counts[key] = [f"{job.name}/{name}" for job, name in sources]
    return Cell(size=place.size, beam=place.beam, combine=place.combine, counts=counts)


def complete_cells(numbers: dict[str, dict[str, Any]], evidence: Evidence) -> schema.Choice | None:
    """Adds what the grid knows to each cell's `numbers`, the fields of its row. `verify` repeats this."""
    on_test, on_validation = {}, {}  # [1 + R]: the mean over subsets on all items, then on each resample
    for name, cell in evidence.cells.items():
        metric = next(iter(cell.counts))
        scores = {key: _resampled(arrays, metric, evidence) for key, arrays in cell.counts.items()}
        by_subset = scores.pop(metric)
        on_test[name], spread = by_subset.mean(0), by_subset[:, 0].tolist()
        if _VALIDATION.key in scores:
            on_validation[name] = scores[_VALIDATION.key].mean(0)
        further = {key: float(values[:, 0].mean()) for key, values in scores.items()}
        numbers[name] |= {
            "scores": numbers[name]["scores"] | further,
            "intervals": {metric: _interval(on_test[name])},
            "subsets": len(spread),
            "subset_range": (min(spread), max(spread)) if len(spread) > 1 else None,
            "against_choice": None,
            "combine": cell.combine,
        }
        if len(spread) > 1:  # subsets are no seeds
            numbers[name] |= {"seeds": 1, "seed_scores": [], "seed_numbers": []}
    if not on_validation:
        return None

    def cost(name: str) -> tuple[float, ...]:
        """Among equals, fewer models are less to train and to hold. Then the better score decides."""
        cell = evidence.cells[name]
        return cell.size * cell.beam, cell.size, -on_validation[name][0].round(9)

    best = max(on_validation.values(), key=lambda scores: scores[0])
    tied = [name for name, scores in on_validation.items() if _interval(scores - best)[1] >= 0]
    chosen, *ties = sorted(tied, key=cost)
    for name, scores in on_test.items():
        numbers[name]["against_choice"] = _interval(scores - on_test[chosen])
    return schema.Choice(row=chosen, ties=ties)


def _resampled(arrays: list[str], metric: str, evidence: Evidence) -> np.ndarray:
    """[subsets, 1 + R]. All cells see the same resamples, so their differences are paired."""
    sums = resampled_sums({name: evidence.arrays[name] for name in arrays})
    return np.stack([score_of(sums[name], metric) for name in arrays])


def _interval(scores: np.ndarray) -> tuple[float, float]:
    found = estimate_from(scores.round(9))  # so that equal scores leave no sign
    return found.low, found.high
