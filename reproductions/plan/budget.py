"""`--hours`: the number of steps that fits a time. The choice is stored, so a resumed run is the same run."""

import hashlib
import json
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, PositiveInt

from datamodules.stored import read_record, write_atomically
from reproductions.errors import UsageError
from reproductions.experiment.config import name_of
from reproductions.experiment.lab import Lab
from reproductions.plan.estimate import Plan

LENGTH_SETTINGS = ("training.steps", "training.epochs", "training.max_steps")
_MOST_STEPS = 10**8


class Budget(BaseModel):
    format: int = 1
    steps: PositiveInt


def fitted_lab(plan: Plan, hours: float, replan: Callable[[Lab], Plan], keep: bool) -> Lab:
    lab, path = replace(plan.lab, budgeted=True), _record_path(plan, hours)
    if given := set(LENGTH_SETTINGS) & set(map(name_of, lab.overrides)):
        raise UsageError(f"--hours chooses the number of steps, so it does not go with {min(given)}.")

    def taking(steps: int) -> Lab:
        return lab.under([f"training.steps={steps}"])

    if path.exists():
        return taking(read_record(path, Budget).steps)

    def seconds(steps: int) -> float:
        return replan(taking(steps)).seconds

    steps = bisect_right(range(1, _MOST_STEPS), 3600 * hours, key=seconds)
    if not steps:
        raise UsageError(f"--hours {hours:g} is too short: a single step would need {seconds(1) / 3600:.2g}.")
    return taking(_agreed(path, steps) if keep else steps)


def _agreed(path: Path, steps: int) -> int:
    """Nodes of unequal speed choose different steps, and the first to choose decides for all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            write_atomically(path, Budget(steps=steps).model_dump_json())
    return read_record(path, Budget).steps


def _record_path(plan: Plan, hours: float) -> Path:
    lab = plan.lab
    corpus = lab.corpus.fingerprint if lab.corpus.own else None  # a named one may have yet to be downloaded
    identity = [hours, corpus, lab.settings.deciding(), sorted(job.label for job in lab.models)]
    name = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]
    return plan.store.path / "budgets" / f"{name}.json"
