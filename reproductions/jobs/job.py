"""What a job is, what its function is told, and how it is stopped."""

import hashlib
import json
import signal
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

RESUME_HINT = "Finished work is kept: run the same command again, less any --redo, to continue."
STOPS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class Interrupted(BaseException):
    """A signal stopped the work. Like KeyboardInterrupt, it passes `except Exception`."""

    def __init__(self, signal_number: int = signal.SIGINT) -> None:
        super().__init__(signal_number)
        self.signal_number = int(signal_number)
        self.status = 128 + self.signal_number

    def __str__(self) -> str:
        return f"Stopped by {signal.Signals(self.signal_number).name}. {RESUME_HINT}"


class StopRequest:
    """Inside its block, a signal only sets a flag, so that work stops where stopping is safe."""

    def __init__(self) -> None:
        self.signal_number, self.urgent, self._time = 0, False, 0.0

    def __enter__(self) -> Self:
        heard = set(STOPS) if threading.current_thread() is threading.main_thread() else set()
        if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # as under nohup
            heard.discard(signal.SIGHUP)
        self._handlers = {number: signal.signal(number, self.receive) for number in heard}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
        self.obey()  # in place of any error, which the signal may have caused

    def receive(self, number: int, frame: object) -> None:
        if not self.signal_number:
            self.signal_number, self._time = number, time.monotonic()
        # Launchers forward one Ctrl-C several times within a moment; a person's second comes later.
        elif number == signal.SIGINT and time.monotonic() - self._time > 1:
            self.urgent = True

    def obey(self) -> None:
        if self.signal_number:
            raise Interrupted(self.signal_number)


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
        text = to_json([self.kind, self.settings, inputs], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @property
    def name(self) -> str:
        """Of its folder in a store."""
        return f"{self.kind}-{self.key}"

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and self.key == other.key


def to_json(value: object, sort_keys: bool = False) -> str:
    def plain(mapping: object) -> dict[str, Any]:
        if not isinstance(mapping, Mapping):
            raise TypeError(f"{mapping!r} is not JSON")
        return dict(mapping)

    return json.dumps(value, sort_keys=sort_keys, default=plain)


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
