"""One run of one job: its ranks, and what has become of them."""

import math
import signal
import time
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from reproductions.runner.failures import Failure, failure_of_exit
from reproductions.runner.job import Job
from reproductions.runner.messages import Message, send
from reproductions.runner.schedule import Share
from reproductions.runner.store import log_path

_SECONDS_TO_SAVE = 120  # from a request to stop until the kill
_SECONDS_TO_FOLLOW = 5  # for the other ranks, once one has failed
_SECONDS_TO_EXIT = 60  # for exit handlers, once every rank has answered


@dataclass
class Attempt:
    job: Job
    folder: Path
    share: Share
    lock: int
    alive: dict[int, Connection] = field(default_factory=dict)  # by rank: the way to its fork server
    answered: set[int] = field(default_factory=set)
    failures: list[Failure] = field(default_factory=list)
    result: dict[str, Any] | None = None
    began: float = field(default_factory=time.monotonic)
    deadline: float = math.inf

    def worker(self, rank: int) -> str:
        return f"{self.job.key}/{rank}"

    def hear(self, rank: int, message: Message) -> None:
        if message["type"] == "outcome":
            self.answered.add(rank)
            if "failure" in message:
                self.fail(Failure(**message["failure"]))
            elif rank == 0:
                self.result = message["result"]
            if len(self.answered) == self.job.ranks:
                self.deadline = time.monotonic() + _SECONDS_TO_EXIT
        elif message["type"] == "exit":
            del self.alive[rank]
            # Ranks that we killed ourselves explain nothing.
            if rank not in self.answered and not (self.failures and self.deadline == -math.inf):
                self.fail(failure_of_exit(message["code"], self.job.label, log_path(self.folder, rank)))
                # It left before or after training, or in mid-step: the others have nothing to save.
                self.deadline = min(self.deadline, time.monotonic())

    def fail(self, failure: Failure) -> None:
        self.failures.append(failure)
        may_be_saving = failure.kind == "interrupted" and 0 in self.alive and 0 not in self.answered
        seconds = _SECONDS_TO_SAVE if may_be_saving else _SECONDS_TO_FOLLOW
        self.deadline = min(self.deadline, time.monotonic() + seconds)

    def ask_to_stop(self) -> None:
        self._signal(signal.SIGTERM, set(self.alive) - self.answered)
        self.deadline = min(self.deadline, time.monotonic() + _SECONDS_TO_SAVE)

    def kill_if_overdue(self) -> None:
        if time.monotonic() >= self.deadline:
            self._signal(signal.SIGKILL, set(self.alive))
            self.deadline = -math.inf

    def _signal(self, number: int, ranks: set[int]) -> None:
        for rank in ranks:
            send(self.alive[rank], {"type": "signal", "worker": self.worker(rank), "number": number})
