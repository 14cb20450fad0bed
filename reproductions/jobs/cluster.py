"""What the commands on several nodes tell each other: each keeps a notice in the shared store.

A node holds a file lock for as long as it takes part, so a killed launch's notices mislead no one.
"""

import fcntl
import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

from pydantic import BaseModel

from datamodules.storage.stored import DamagedError, read_record, write_atomically
from reproductions.errors import RunError, UsageError
from reproductions.jobs.attempt import Attempts, Order
from reproductions.jobs.disk import RESUME_HINT
from reproductions.jobs.failures import Failure, failure_of_exception
from reproductions.jobs.job import Job
from reproductions.jobs.launcher import whole_number
from reproductions.jobs.resources import Resources
from reproductions.jobs.signals import StopRequest
from reproductions.jobs.store import Store

TICK = 0.2  # seconds between two looks
_SECONDS_TO_LEAVE = 30


class _Notice(BaseModel):
    format: int = 1
    devices: str
    orders: list[Order] = []  # the jobs that need the other nodes' ranks now
    finished: bool = False
    failure: Failure | None = None


class Cluster:
    """Node 0's view of all other nodes, or another node's view of node 0."""

    def __init__(self, jobs: Iterable[Job], store: Store, resources: Resources, stop: StopRequest) -> None:
        self._jobs = {job.key: job for job in jobs}
        self._store, self._resources, self._stop = store, resources, stop
        launch = hashlib.sha256(json.dumps([resources.launch_id, *sorted(self._jobs)]).encode())
        self._folder = store.path / f".nodes-{launch.hexdigest()[:16]}"
        self._others = range(1, resources.nodes) if resources.leads else range(1)
        self._notice = _Notice(devices=f"{resources.devices} {resources.accelerator} devices")
        self._lock: int | None = None

    def join(self) -> bool:
        """Waits for the others, and is false if the jobs are all done before they have come."""
        this_node, seconds = self._resources.node_rank, whole_number("SEQREPRO_JOIN_SECONDS")
        deadline = time.monotonic() + (600 if seconds is None else seconds)
        if self._others:
            if self._is_present(this_node):
                raise UsageError(f"Another command is already node {this_node} of this launch.")
            self._folder.mkdir(mode=0o700, exist_ok=True)
            self._write()
            self._lock = os.open(self._folder / f"{this_node}.lock", os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        missing = list(self._others)
        while missing := [node for node in missing if not self._is_present(node)]:
            self._stop.obey()
            if not self._store.unfinished(self._jobs.values()):
                return False
            if time.monotonic() > deadline:
                raise RunError(
                    f"Node {', '.join(map(str, missing))} did not join in time. "
                    "Every node must run the same command, with --out on a shared file system."
                )
            time.sleep(TICK)
        return True

    def post(self, **news: Any) -> None:
        if self._lock is not None and any(getattr(self._notice, name) != news[name] for name in news):
            self._notice = self._notice.model_copy(update=news)
            self._write()

    def failure(self) -> Failure | None:
        """For node 0: why another node cannot go on."""
        for node in self._others:
            notice = self._read(node)
            if notice.devices != self._notice.devices:
                difference = f"Node {node} has {notice.devices} but node 0 has {self._notice.devices}."
                return Failure("UsageError", f"{difference} Give every node the same --devices.")
            if notice.failure:
                return notice.failure
        return None

    def lend_ranks(self, attempts: Attempts) -> None:
        """All that another node does. Even a signal or a failure is only told, for node 0 to end the work."""
        running = attempts.running
        while not (notice := self._read(0)).finished and not self._stop.urgent:
            if notice.failure:
                raise notice.failure.to_exception()
            orders = {order.key: order for order in notice.orders}
            for key in running.keys() - orders.keys():
                running.pop(key).end()
            for key in orders.keys() - running.keys():
                attempts.start(self._jobs[key], orders[key])
            if self._stop.signal_number:
                self._tell_first_failure(Failure("interrupted", signal_number=self._stop.signal_number))
            for attempt in running.values():
                if attempt.future.done() and isinstance(answer := attempt.end(), Failure):
                    self._tell_first_failure(answer)
            time.sleep(TICK)

    def _tell_first_failure(self, failure: Failure) -> None:
        self.post(failure=self._notice.failure or failure)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Tells the others how it ended, so that every node gives the same message."""
        if self._lock is None:
            return
        with suppress(OSError):
            label, log = f"node {self._resources.node_rank}", self._store.path / "jobs"
            self.post(finished=not error, failure=failure_of_exception(error, label, log) if error else None)
        if self._resources.leads:
            deadline = time.monotonic() + (0 if self._stop.urgent else _SECONDS_TO_LEAVE)
            while any(map(self._is_present, self._others)) and time.monotonic() < deadline:
                time.sleep(TICK)
            shutil.rmtree(self._folder, ignore_errors=True)
        os.close(self._lock)

    def _write(self) -> None:
        path = self._folder / f"{self._resources.node_rank}.json"
        write_atomically(path, json.dumps(self._notice.model_dump()))

    def _read(self, node: int) -> _Notice:
        present = self._is_present(node)  # asked first, since a node writes its last notice before it goes
        with suppress(DamagedError):
            notice = read_record(self._folder / f"{node}.json", _Notice)
            if present or notice.finished or notice.failure:
                return notice
        gone = Failure("killed", f"Node {node} has gone. {RESUME_HINT}")
        return _Notice(devices=self._notice.devices, failure=gone)

    def _is_present(self, node: int) -> bool:
        try:
            with (self._folder / f"{node}.lock").open("rb") as stream:
                fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False
