"""What a job is, what its function is told, and how it says that it was stopped."""

import hashlib
import json
import signal
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

RESUME_HINT = "Finished work is kept: run the same command again, less any --redo, to continue."


class Interrupted(BaseException):
    """A signal stopped the work. Like KeyboardInterrupt, it passes `except Exception`."""

    def __init__(self, signal_number: int = signal.SIGINT) -> None:
        super().__init__(signal_number)
        self.signal_number = int(signal_number)
        self.status = 128 + self.signal_number

    def __str__(self) -> str:
        return f"Stopped by {signal.Signals(self.signal_number).name}. {RESUME_HINT}"


@dataclass(frozen=True, eq=False)
class Job:
    """One call of `function(context) -> dict`. Jobs with equal kind, settings and inputs are the same job."""

    kind: str
    label: str
    function: str  # "module:name"
    settings: Mapping[str, Any]
    inputs: Mapping[str, "Job"] = field(default_factory=dict)
    extras: Mapping[str, Any] = field(default_factory=dict)  # whatever does not change the outcome
    # "core" is one thread. "device" is a GPU for each rank, or else as many threads as can be spared.
    needs: Literal["core", "all-cores", "device"] = "core"
    ranks: int = 1  # over all nodes
    seconds: float = 1  # estimate, on one core
    memory: int = 0  # estimated peak bytes of one rank

    @cached_property
    def key(self) -> str:
        inputs = {name: job.key for name, job in self.inputs.items()}
        text = json.dumps([self.kind, self.settings, inputs], sort_keys=True, default=_plain_mapping)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @property
    def name(self) -> str:
        """Of its folder in a store."""
        return f"{self.kind}-{self.key}"

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and self.key == other.key


def _plain_mapping(value: object) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{value!r} is not JSON")


def to_json(value: object) -> str:
    return json.dumps(value, default=_plain_mapping)


def with_dependencies(jobs: Iterable[Job]) -> list[Job]:
    """The jobs and all that they need, each once, inputs first."""
    ordered: dict[Job, None] = {}

    def visit(job: Job) -> None:
        if job not in ordered:
            for needed in job.inputs.values():
                visit(needed)
            ordered[job] = None

    for job in jobs:
        visit(job)
    return list(ordered)


def _ignore_progress(done: float, total: float, note: str = "") -> None:
    pass


@dataclass(frozen=True)
class JobContext:
    """The argument of a job's function. With several ranks, `torch.distributed` is already initialised.

    After an interruption the function is called again, and finds in `folder` what it left there.
    """

    folder: Path
    settings: dict[str, Any] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Path] = field(default_factory=dict)
    input_results: dict[str, dict[str, Any]] = field(default_factory=dict)
    device: str = "cpu"
    threads: int = 1
    rank: int = 0
    local_rank: int = 0
    world_size: int = 1
    nodes: int = 1
    progress: Callable[..., None] = _ignore_progress  # (done, total, note="")
