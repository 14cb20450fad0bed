"""Reads what finished jobs left, for the rows, claims and figures."""

import json
from typing import Any

import numpy as np

from reports.schema import Alignment
from reproductions.experiment.files import ALIGNMENTS, STATISTICS, stored_lines
from reproductions.metrics.translation import bleu_from_statistics
from reproductions.runner import Job, Store


class Outcome:
    def __init__(self, store: Store, task: str, items: Job | None) -> None:
        self.store, self._task, self._items = store, task, items

    def result(self, job: Job) -> dict[str, Any]:
        return self.store.result(job)

    def scores(self, job: Job) -> dict[str, float]:
        return self.result(job)["scores"]

    def statistics(self, job: Job) -> np.ndarray:
        return np.load(self.store.folder(job) / STATISTICS)

    def score_of(self, sums: np.ndarray, column: int = 0) -> np.ndarray:
        """Summed statistics [..., K] -> the task's score [...]."""
        return (
            bleu_from_statistics(sums) if self._task == "translation" else sums[..., column] / sums[..., -1]
        )

    def of_items(self, name: str) -> np.ndarray:
        """For each evaluation sentence: its "words", their "rarity", or whether all are "known"."""
        assert self._items is not None
        return np.array(self.result(self._items)[name])

    def alignments(self, job: Job) -> list[Alignment]:
        return [Alignment(**json.loads(line)) for line in stored_lines(self.store.folder(job) / ALIGNMENTS)]
