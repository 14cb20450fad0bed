"""Node 0's loop: starts jobs as they become ready, watches them, and records what they return."""

import os
import signal
import socket
import time
from collections.abc import Callable, Iterable
from concurrent import futures
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from reproductions.errors import RunError
from reproductions.jobs.attempt import Attempt, Attempts, Order, load_libraries
from reproductions.jobs.cluster import TICK, Cluster
from reproductions.jobs.display import Display
from reproductions.jobs.failures import Failure, Interrupted
from reproductions.jobs.job import Job
from reproductions.jobs.resources import Resources
from reproductions.jobs.schedule import Allocation, allocate
from reproductions.jobs.signals import StopRequest
from reproductions.jobs.store import Store

_LOOPBACK = "127.0.0.1"


@dataclass
class Leader:
    waiting: list[Job]  # the most urgent first
    attempts: Attempts
    store: Store
    resources: Resources
    cluster: Cluster
    stop: StopRequest
    display: Display
    on_finished: Callable[[Job], Iterable[str]] | None
    error: BaseException | None = None  # once set, nothing starts and what runs is stopped

    @property
    def running(self) -> dict[str, Attempt]:
        return self.attempts.running

    def run(self) -> None:
        self.stop.at_once = True
        self.stop.obey()
        load_libraries()
        self.stop.at_once = False
        while (self.running or (self.waiting and self.error is None)) and not self.stop.urgent:
            try:
                self._advance()
            except Exception as error:
                self._wind_down(error)
        if self.error:
            raise self.error

    def _advance(self) -> None:
        if self.stop.signal_number:
            self._wind_down(Interrupted(self.stop.signal_number))
        if self.running:
            answers = [attempt.future for attempt in self.running.values()]
            futures.wait(answers, TICK, futures.FIRST_COMPLETED)
        for attempt in list(self.running.values()):
            for report in attempt.progress():
                self.display.progressed(attempt.job, *report)
            if attempt.future.done() or time.monotonic() >= attempt.deadline:
                self._conclude(attempt)
        spanning = [attempt for attempt in self.running.values() if attempt.order.allocation.nodes > 1]
        if failure := self.cluster.failure():
            self._wind_down(failure.to_exception())
            if failure.kind != "interrupted":
                for attempt in spanning:
                    attempt.deadline = 0  # without the other ranks there is nothing to save
        self.cluster.post(orders=[attempt.order for attempt in spanning])
        if self.error is None:
            self._start_ready_jobs()
            if self.waiting and not self.running:
                time.sleep(TICK)  # for another command

    def _wind_down(self, error: BaseException) -> None:
        if self.error is None:
            self.error = error
            if self.running and isinstance(error, Interrupted):
                hint = " Press Ctrl-C again to stop at once." if error.signal_number == signal.SIGINT else ""
                self.display.say(f"Stopping: saving what is in training.{hint}")
            for attempt in self.running.values():
                attempt.ask_to_stop()

    def _start_ready_jobs(self) -> None:
        unfinished = {*self.waiting, *(attempt.job for attempt in self.running.values())}
        ready = [job for job in self.waiting if unfinished.isdisjoint(job.inputs.values())]
        while ready:
            taken = [attempt.order.allocation for attempt in self.running.values()]
            if not allocate(ready, taken, self.resources, {}):
                return  # the usual case, decided without touching the disk
            kept = {job: threads for job in ready if (threads := self.store.resumed_threads(job))}
            if not (allocations := allocate(ready, taken, self.resources, kept)):
                return
            # One at a time, since a job that turns out to be another command's frees its cores.
            job, allocation = next(iter(allocations.items()))
            ready.remove(job)
            self._claim(job, allocation)

    def _claim(self, job: Job, allocation: Allocation) -> None:
        store, listener, rendezvous = self.store, None, None
        if (lock := store.try_lock(job)) is None:
            return self.display.held_elsewhere(job)
        with ExitStack() as stack:
            stack.callback(os.close, lock)
            self.waiting.remove(job)
            if store.is_done(job):
                return self._announce(job, None)
            folder = store.begin(job, allocation.threads).relative_to(store.path)
            if job.ranks > 1:
                host = os.environ.get("MASTER_ADDR") or socket.gethostname()
                local = allocation.nodes == 1 or host in ("localhost", _LOOPBACK)
                # A host name may mean a loopback address on its own host, and the real one elsewhere.
                listener = stack.enter_context(socket.create_server((_LOOPBACK if local else "", 0)))
                rendezvous = _LOOPBACK if local else host, listener.getsockname()[1]
            results = {name: store.result(needed) for name, needed in job.inputs.items()}
            self.attempts.start(
                job, Order(job.key, str(folder), results, allocation, rendezvous), lock, listener
            )
        self.display.started(job)

    def _conclude(self, attempt: Attempt) -> None:
        job, seconds = attempt.job, time.monotonic() - attempt.began
        with self.running.pop(job.key).lock:
            self.display.stopped(job)
            answer = attempt.end()
            if isinstance(answer, Failure):
                self._wind_down(answer.to_exception())
                with suppress(RunError):  # on a full disk, which has been reported
                    self.store.add_seconds(job, seconds)
            else:
                self.store.finish(job, answer or {}, seconds)
                self._announce(job, seconds)

    def _announce(self, job: Job, seconds: float | None) -> None:
        self.display.finished(job, seconds)
        if self.on_finished:
            for text in self.on_finished(job):
                self.display.say(*text.split("\n"))
