"""Reads what finished jobs left, for the rows, claims and figures."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from reports.schema import Alignment
from reports.wandb_sync.history import stored_history
from reproductions.experiment.design import Subset, Text
from reproductions.job import Job
from reproductions.metrics.translation import bleu_from_statistics
from reproductions.store import files
from reproductions.store.store import Store

Recount = Callable[[Store, Job], Mapping[str, np.ndarray]]

# A measure whose name begins so is one BLEU as a percentage of another, and has the counts of both.
KEPT = "kept"
KEPT_ON_SUBSET = "kept_on_long"  # tokenised BLEU on a subset, against that on all other items


def score_of(sums: np.ndarray, metric: str) -> np.ndarray:
    """Summed statistics [..., K] -> scores [...]."""
    if metric.startswith(KEPT):
        part, whole = (bleu_from_statistics(counts, "none") for counts in np.split(sums, 2, axis=-1))
        return 100 * np.divide(part, whole, out=np.zeros(np.shape(part)), where=whole > 0)
    if metric == "whole_predicted":  # p^(S+1), from the right words, all words and the strings
        right, words, strings = np.moveaxis(sums, -1, 0)
        return 100 * (right / words) ** (words / strings + 1)
    if sums.shape[-1] > 2:
        return bleu_from_statistics(sums, "exp" if metric == "bleu" else "none")
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = sums[..., 0] / sums[..., 1]
    return np.exp(ratio) if metric == "perplexity" else ratio


def models_of(job: Job) -> list[Job]:
    return [needed for name, needed in job.inputs.items() if name.startswith("model-")]


class Outcome:
    """`recount` gives the statistics of an output that was stored before its job kept them all."""

    def __init__(self, store: Store, task: str, items: Job | None, recount: Recount | None = None) -> None:
        self.store, self.task, self._items, self._recount = store, task, items, recount
        self._recounted: dict[Job, Mapping[str, np.ndarray]] = {}

    def result(self, job: Job) -> dict[str, Any]:
        return self.store.result(job)

    def scores(self, job: Job) -> dict[str, float]:
        return self.result(job)["scores"]

    def text(self, text: Text) -> str:
        return text if isinstance(text, str) else text(self)

    def can_resample(self, job: Job, metric: str) -> bool:
        stored = (self.store.folder(job) / files.statistics_file(metric)).exists()
        return stored or metric in ("bleu_tokenized", "bleu4")

    def statistics(self, job: Job, metric: str, subset: "Subset | None" = None) -> np.ndarray:
        """[N, K], with zeros for the items outside `subset`."""
        if metric == KEPT_ON_SUBSET:
            inside = self.statistics(job, "bleu_tokenized", subset)
            return np.hstack([inside, self.statistics(job, "bleu_tokenized") - inside])
        path = self.store.folder(job) / files.statistics_file(metric)
        if path.exists() or self._recount is None:
            rows = np.load(path)
        else:
            if job not in self._recounted:
                self._recounted[job] = self._recount(self.store, job)
            rows = self._recounted[job][metric]
        return rows * subset(self)[:, None] if subset else rows

    def score(self, job: Job, metric: str, subset: "Subset | None" = None) -> float | None:
        """None where `subset` is empty."""
        rows = self.statistics(job, metric, subset)
        return float(score_of(rows.sum(0), metric)) if rows.any() else None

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
        for step, record in stored_history(self.store.folder(model)).items():
            for key, value in record.items():
                if isinstance(value, int | float):
                    curves.setdefault(key, []).append((step, value))
        return curves
