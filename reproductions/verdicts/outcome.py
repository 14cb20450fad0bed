"""Reads what finished jobs left, for the rows, claims and figures, and gathers it as the run's evidence."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from reports.schema import Alignment
from reproductions.design.design import Jobs, Subset, Text, each
from reproductions.jobs import files
from reproductions.jobs.job import Job
from reproductions.jobs.store import Store
from reproductions.scoring.evidence import KEPT_ON_SUBSET, NO_UNK, Evidence, Measure, Output

Recount = Callable[[Store, Job], Mapping[str, np.ndarray]]

_RECOUNTED = ("bleu_tokenized", "bleu4")  # older jobs stored no counts of these


def models_of(job: Job) -> list[Job]:
    return [needed for name, needed in job.inputs.items() if name.startswith("model-")]


class Outcome:
    """`recount` gives the statistics of an output that was stored before its job kept them all."""

    def __init__(self, store: Store, task: str, items: Job | None, recount: Recount | None = None) -> None:
        self.store, self.task, self._items, self._recount = store, task, items, recount
        self.evidence = Evidence(task=task)
        self.measured: dict[str, Job] = {}  # the job behind each of the evidence's outputs

    def result(self, job: Job) -> dict[str, Any]:
        return self.store.result(job)

    def text(self, text: Text) -> str:
        return text if isinstance(text, str) else text(self)

    def measure(
        self, jobs: Jobs, metric: str, *subsets: Subset | np.ndarray | None, weight: float = 1
    ) -> Measure:
        """A score of these jobs as data. All that it needs enters the evidence."""
        outputs = [self.output(job) for job in each(jobs)]
        for job in each(jobs):
            self._add_counts(job, metric)
        masks = [subset(self) if callable(subset) else subset for subset in subsets if subset is not None]
        if metric == KEPT_ON_SUBSET:
            masks.append(~masks[0])
        if metric == NO_UNK and outputs:  # by the jobs' own vocabularies, which a study may vary
            masks = [np.array(self.result(each(jobs)[0].inputs["items"])["known"])]
        names = [self.evidence.add_subset(mask) for mask in masks]
        return Measure(outputs=outputs, metric=metric, subsets=names, weight=weight)

    def output(self, job: Job) -> str:
        """The name under which the evidence has this job's scores and counts."""
        if job.name in self.measured:
            return job.name
        scores = self.result(job).get("scores") or {}
        output = Output(
            scores={key: value for key, value in scores.items() if value is not None},
            models=[model.name for model in models_of(job)],
            test_set=_test_set(job),
        )
        own = [model for model in models_of(job) if model.kind == "train" and not model.extras.get("given")]
        if trained := [self.result(model) for model in own]:
            output.origin = "trained"
            output.pairs = max(result["pairs"] for result in trained)
            output.valid_bleu = max(result["valid_bleu"] for result in trained)
        elif output.models:
            output.origin = "given"
        self.measured[job.name], self.evidence.outputs[job.name] = job, output
        for metric in output.scores:
            self._add_counts(job, metric)
        return job.name

    def _add_counts(self, job: Job, metric: str) -> None:
        name = self.evidence.array_name(job.name, metric)
        if name in self.evidence.arrays:
            return
        rows = self.stored_counts(job, name.removeprefix(f"{job.name}/"))
        if rows is not None:
            self.evidence.arrays[name] = rows
            output = self.evidence.outputs[job.name]
            output.items = max(output.items, len(rows))

    def stored_counts(self, job: Job, metric: str) -> np.ndarray | None:
        """[N, K], or None for a score that has no counts."""
        folder = self.store.folder(job)
        if (folder / files.statistics_file(metric)).exists():
            return np.load(folder / files.statistics_file(metric))
        if self._recount and metric in _RECOUNTED and (folder / files.statistics_file("bleu")).exists():
            return self._recount(self.store, job).get(metric)
        return None

    def test_size(self, jobs: Jobs, metric: str) -> int:
        name = self.output(each(jobs)[0])
        self._add_counts(each(jobs)[0], metric)
        return len(self.evidence.arrays.get(self.evidence.array_name(name, metric), ()))

    def of_items(self, name: str) -> np.ndarray:
        """For each evaluation sentence: its "words", their "rarity", or whether all are "known"."""
        assert self._items is not None
        return np.array(self.result(self._items)[name])

    def alignments(self, job: Job) -> list[Alignment]:
        lines = files.stored_lines(self.store.folder(job) / files.ALIGNMENTS)
        return [Alignment(**json.loads(line)) for line in lines]

    def curves(self, model: Job) -> dict[str, list[tuple[int, float]]]:
        """For each logged metric of a training job, its steps and values."""
        curves: dict[str, list[tuple[int, float]]] = {}
        for record in map(json.loads, files.stored_lines(self.store.folder(model) / "metrics.jsonl")):
            step = record.pop("step")
            for key, value in record.items():
                if isinstance(value, int | float):
                    curves.setdefault(key, []).append((step, value))
        return curves


class OnSubsets(NamedTuple):
    """For a row's `derived`: a score on some of the items. Unlike a plain function, it can be verified."""

    metric: str
    subsets: Sequence[Subset]


def _test_set(job: Job) -> dict[str, Any]:
    """What tells one job's test items from another's."""
    if "items" in job.inputs:
        return {"items": job.inputs["items"].name}
    test_set = {key: job.settings[key] for key in ("split", "digits") if key in job.settings}
    if "data" in job.inputs:
        test_set["data"] = job.inputs["data"].name
    return test_set
