"""Times a few real training steps for a plan. Processors differ sixfold, and so do networks' efficiencies."""

import json
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from reproductions.experiment.settings import Training
from reproductions.job import Job
from reproductions.runner import Resources, run_jobs
from reproductions.store.store import Store


class Trial(NamedTuple):
    """All that decides the time of one step."""

    system: str
    shape: str  # JSON
    sizes: tuple[int, int]  # source words or CNN features, and target words
    tokens: int
    batch_size: int
    optimizer: str
    kernels: str
    sampling: bool

    @classmethod
    def of(
        cls, system: str, shape: Mapping[str, Any], training: Training, sizes: tuple[int, int], tokens: float
    ) -> "Trial":
        recipe = training.optimizer, training.kernels, training.sampling != "never"
        return cls(system, json.dumps(shape), sizes, round(tokens), training.batch_size, *recipe)


def time_steps(trials: Iterable[Trial], resources: Resources) -> dict[Trial, float]:
    """The seconds of one step on one core, as busy as it is now."""
    listed = list(dict.fromkeys(trials))
    job = Job("timing", "time a few steps", "reproductions.training.timing:time_steps", {"trials": listed})
    with tempfile.TemporaryDirectory() as folder:
        store = Store(folder)
        run_jobs([job], store, replace(resources, devices=1, jobs=1, nodes=1, node_rank=0))
        return dict(zip(listed, store.result(job)["seconds"], strict=True))
