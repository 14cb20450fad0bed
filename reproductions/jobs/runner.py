"""`run_jobs`: each job is one call of its named function, in a fresh process."""

import json
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import connection
from multiprocessing.context import ForkServerProcess
from typing import Any

import psutil

from lightning_modules.systems import loaded_plugins
from reproductions.errors import RunError, UsageError
from reproductions.jobs import upgrade
from reproductions.jobs.behaviour import Code
from reproductions.jobs.display import Display
from reproductions.jobs.fork_server import CUDA_CHECK, STOPS, fork_server
from reproductions.jobs.job import RESUME_HINT, Interrupted, Job, JobContext, to_json, with_dependencies
from reproductions.jobs.records import StoredJob
from reproductions.jobs.resources import Resources, join_seconds
from reproductions.jobs.schedule import Allocation, allocate, by_critical_path, nodes_for
from reproductions.jobs.store import LOCKS, Store, is_locked, is_running
from reproductions.jobs.work import Call, error_of_exit, log_path, work

_TICK = 0.2  # seconds between two looks
_SECONDS_TO_SAVE = 120  # from a request to stop until the kill
_SECONDS_TO_EXIT = 10  # once the job has answered


def run_jobs(
    jobs: Iterable[Job],
    store: Store,
    resources: Resources,
    on_finished: Callable[[Job], Iterable[str]] | None = None,
    first: Iterable[Job] = (),
) -> None:
    """Runs those of the jobs and their dependencies that are not done, and leaves no process behind.

    The jobs in `first` and their inputs go ahead of the longest chain. Node 0 calls `on_finished` as each job
    ends, and prints the lines that it returns. The first failure stops the other jobs, which save their
    training, and is then raised.
    """
    jobs = with_dependencies(jobs)
    waiting = by_critical_path(store.unfinished(jobs), first)
    for job in waiting:
        nodes_for(job, resources)  # refuses what cannot fit before anything starts
    for job in set(jobs).difference(waiting):
        upgrade.adopt_code(job, store.folder(job))
    if not waiting:
        return
    if not resources.leads:
        return _lend_ranks(waiting, store, resources)
    store.create()
    store.start_redo(waiting)
    with Display(waiting) as display:
        with fork_server():
            (idle := ForkServerProcess()).start()
        idle.join()  # the server's imports then count as no job's time
        with StopRequest().listening() as stop:
            _Scheduler(waiting, store, resources, display, on_finished).run(stop)


class StopRequest:
    """Signals only set a flag, so that work stops where stopping is safe."""

    def __init__(self) -> None:
        self.signal_number, self.urgent, self._time = 0, False, 0.0

    @contextmanager
    def listening(self) -> Iterator["StopRequest"]:
        with ExitStack() as stack:
            for number in STOPS if threading.current_thread() is threading.main_thread() else ():
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                    stack.callback(
                        signal.signal, number, signal.signal(number, self._receive) or signal.SIG_DFL
                    )
            yield self

    def obey(self) -> None:
        if self.signal_number:
            raise Interrupted(self.signal_number)

    def _receive(self, number: int, frame: object) -> None:
        if not self.signal_number:
            self.signal_number, self._time = number, time.monotonic()
        # Launchers forward one Ctrl-C several times within a moment; a person's second comes later.
        elif number == signal.SIGINT and time.monotonic() - self._time > 1:
            self.urgent = True


class _Attempt:
    """One run of one job on this node."""

    def __init__(self, job: Job, allocation: Allocation, store: Store, resources: Resources) -> None:
        self.job, self.allocation, self._folder = job, allocation, store.folder(job)
        self.began, self._deadline, self._asked = time.monotonic(), math.inf, False
        self._answer: dict[str, Any] | BaseException | None = None
        context = JobContext(
            self._folder,
            *json.loads(to_json([job.settings, job.extras])),
            inputs={name: store.folder(needed) for name, needed in job.inputs.items()},
            input_results={name: store.result(needed) for name, needed in job.inputs.items()},
            threads=allocation.threads,
            world_size=job.ranks,
            nodes=allocation.nodes,
        )
        gpus = ",".join(resources.gpus[index] if resources.gpus else str(index) for index in allocation.gpus)
        own = {"OMP_NUM_THREADS": str(allocation.threads), "CUDA_VISIBLE_DEVICES": gpus, **CUDA_CHECK}
        self.reports, writer = connection.Pipe(duplex=False)
        with writer, fork_server():
            code, plugins, node = Code.of(job), loaded_plugins(), resources.node_rank
            call = Call(job.label, job.function, context, code, plugins, {**os.environ, **own}, node, writer)
            self._process = ForkServerProcess(target=work, args=(call,))
            self._process.start()

    def progress(self) -> Iterator[tuple[float, float, str]]:
        """Also takes the answer. Of several ranks' errors, the first is the cause of the others."""
        with suppress(EOFError, OSError):
            while self.reports.poll():
                if isinstance(report := self.reports.recv(), tuple):
                    yield report
                elif self._answer is None:
                    self._answer, self._deadline = report, time.monotonic() + _SECONDS_TO_EXIT

    @property
    def is_over(self) -> bool:
        return not self._process.is_alive() or time.monotonic() >= self._deadline

    def ask_to_stop(self) -> None:
        if not self._asked and self._answer is None:
            self._asked, self._deadline = True, time.monotonic()  # for a job whose ranks have not started
            with suppress(psutil.Error):
                process = psutil.Process(self._process.pid)
                for rank in process.children() if self.job.ranks > 1 else [process]:
                    self._deadline = time.monotonic() + _SECONDS_TO_SAVE
                    rank.terminate()

    def end(self) -> dict[str, Any] | BaseException:
        """Leaves no process of the job, whether it has answered or not."""
        self._process.kill()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)  # type: ignore[arg-type]
        self._process.join()
        list(self.progress())
        self.reports.close()
        if self._answer is None:
            return error_of_exit(self._process.exitcode or 0, self.job.label, log_path(self._folder))
        return self._answer


class _Scheduler:
    def __init__(
        self,
        waiting: list[Job],  # the most urgent first
        store: Store,
        resources: Resources,
        display: Display,
        on_finished: Callable[[Job], Iterable[str]] | None,
    ) -> None:
        self.waiting, self.store, self.resources = waiting, store, resources
        self.display, self.on_finished = display, on_finished
        self.running: dict[_Attempt, ExitStack] = {}  # each with its lock
        self.error: BaseException | None = None  # once set, nothing starts and what runs is stopped

    def run(self, stop: StopRequest) -> None:
        try:
            while (self.running or (self.waiting and self.error is None)) and not stop.urgent:
                try:
                    if self.error is None:
                        stop.obey()
                        self._start_ready_jobs()
                    self._watch()
                except (Exception, Interrupted) as error:
                    self._wind_down(error)
        finally:
            for attempt, lock in self.running.items():
                with lock:
                    attempt.end()
        stop.obey()
        if self.error:
            raise self.error

    def _watch(self) -> None:
        connection.wait([attempt.reports for attempt in self.running], _TICK)
        for attempt in list(self.running):
            for report in attempt.progress():
                self.display.progressed(attempt.job, *report)
            if attempt.is_over:
                job, seconds = attempt.job, time.monotonic() - attempt.began
                self.display.stopped(job)
                with self.running.pop(attempt):
                    if isinstance(answer := attempt.end(), BaseException):
                        with suppress(OSError):  # the disk may be full
                            self.store.add_seconds(job, seconds)
                        raise answer
                    self.store.finish(job, answer, seconds)
                self._announce(job, seconds)

    def _wind_down(self, error: BaseException) -> None:
        if self.error is None:
            self.error = error
            if self.running and isinstance(error, Interrupted):
                hint = " Press Ctrl-C again to stop at once." if error.signal_number == signal.SIGINT else ""
                self.display.say(f"Stopping: saving what is in training.{hint}")
            for attempt in self.running:
                attempt.ask_to_stop()

    def _start_ready_jobs(self) -> None:
        unfinished = {*self.waiting, *(attempt.job for attempt in self.running)}
        ready = [job for job in self.waiting if unfinished.isdisjoint(job.inputs.values())]
        taken = [attempt.allocation for attempt in self.running]
        if not allocate(ready, taken, self.resources, {}):
            return  # the usual case, decided without touching the disk
        kept = {job: threads for job in ready if (threads := self.store.resumed_threads(job))}
        # One at a time, since a job that turns out to be another command's frees its cores.
        while allocations := allocate(ready, [one.allocation for one in self.running], self.resources, kept):
            job, allocation = next(iter(allocations.items()))
            ready.remove(job)
            self._claim(job, allocation)

    def _claim(self, job: Job, allocation: Allocation) -> None:
        if (lock := self.store.try_lock(job)) is None:
            return self.display.held_elsewhere(job)
        with ExitStack() as held:
            held.callback(lock.release)
            self.waiting.remove(job)
            if not (pending := self.store.unfinished([job])):
                return self._announce(job, None)
            if pending != [job]:
                raise RunError(f"'{pending[0].label}', or its code, changed meanwhile. {RESUME_HINT}")
            self.store.begin(job, allocation.threads)
            attempt = _Attempt(job, allocation, self.store, self.resources)
            self.running[attempt] = held.pop_all()
        self.display.started(job)

    def _announce(self, job: Job, seconds: float | None) -> None:
        self.display.finished(job, seconds)
        for text in self.on_finished(job) if self.on_finished else ():
            self.display.say(*text.split("\n"))


def _lend_ranks(waiting: list[Job], store: Store, resources: Resources) -> None:
    """All that a node other than the first does: it joins each job that spans nodes once that has started."""
    spanning = [job for job in waiting if nodes_for(job, resources) > 1]
    last_sign = time.monotonic()
    with StopRequest().listening() as stop:
        while spanning := [
            job for job in spanning if store.must_redo(job) or not Store(store.path).is_done(job)
        ]:
            stop.obey()
            if any(map(is_locked, (store.path / LOCKS).glob("*"))):
                last_sign = time.monotonic()
            elif time.monotonic() - last_sign > join_seconds():
                raise RunError(
                    "Node 0 is not at work. Every node needs the same command, and a shared --out."
                )
            for job in spanning:
                stored = StoredJob(store.folder(job))
                if is_running(store.path, job.name) and stored.started and not stored.done:
                    if stored.started.ranks != job.ranks:
                        raise UsageError("Node 0 has other devices. Give every node the same --devices.")
                    (allocation,) = allocate([job], [], resources, {job: stored.started.threads}).values()
                    _follow(_Attempt(job, allocation, store, resources), stop)
                    spanning.remove(job)
                    store.redone.add(job)
                    last_sign = time.monotonic()
                    break
            else:
                time.sleep(5 * _TICK)


def _follow(attempt: _Attempt, stop: StopRequest) -> None:
    while not attempt.is_over and not stop.urgent:
        time.sleep(_TICK)
        list(attempt.progress())
        if stop.signal_number:
            attempt.ask_to_stop()
    answer = attempt.end()
    stop.obey()
    if isinstance(answer, BaseException):
        raise answer
