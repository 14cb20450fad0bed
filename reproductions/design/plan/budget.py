"""`--hours`: the number of steps that fits a time. The choice is stored, so a resumed run is the same run."""

import hashlib
import json
from bisect import bisect_right
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel, PositiveInt

from datamodules.storage.stored import DamagedError, read_record, write_atomically
from reproductions.errors import UsageError

FILLED_SHARE = 0.85  # of the hours; the rest is for the estimate's error
_MOST_STEPS = 10**8


class Budget(BaseModel):
    format: int = 1
    steps: PositiveInt


def budget_path(store: Path, identity: list[Any]) -> Path:
    name = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]
    return store / "budgets" / f"{name}.json"


def steps_within(hours: float, seconds_for: Callable[[int], float], path: Path, keep: bool) -> int:
    """`path` holds an earlier choice, which stands. With `keep`, it receives a new one."""
    if path.exists():
        return _stored_steps(path)
    steps = bisect_right(range(1, _MOST_STEPS), FILLED_SHARE * 3600 * hours, key=seconds_for)
    if not steps:
        needed = seconds_for(1) / FILLED_SHARE / 3600
        raise UsageError(f"--hours {hours:g} is too short: a single step would need {needed:.2g}.")
    return agreed_steps(path, steps) if keep else steps


def agreed_steps(path: Path, steps: int) -> int:
    """Nodes of unequal speed choose different steps, and the first to choose decides for all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            write_atomically(path, Budget(steps=steps).model_dump_json())
    return _stored_steps(path)


def _stored_steps(path: Path) -> int:
    try:
        return read_record(path, Budget).steps
    except DamagedError as damage:
        raise UsageError(
            f"{damage} It held the steps that --hours chose. Delete it to choose them afresh, or keep the "
            "models that were begun by giving their steps with --set training.steps=N in place of --hours."
        ) from None
