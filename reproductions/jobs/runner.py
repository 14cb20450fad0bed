"""`run_jobs`: each job is one call of its named function, in a fresh process that a thread here watches."""

import json
import math
import os
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from multiprocessing import connection
from multiprocessing.context import ForkServerProcess
from typing import Any

import psutil

from lightning_modules.systems import loaded_plugins
from reproductions.errors import RunError, UsageError
from reproductions.jobs import upgrade
from reproductions.jobs.behaviour import Code
from reproductions.jobs.display import Display
from reproductions.jobs.job import (
    RESUME_HINT,
    Interrupted,
    Job,
    JobContext,
    StopRequest,
    to_json,
    with_dependencies,
)
from reproductions.jobs.records import StoredJob
from reproductions.jobs.resources import Resources, join_seconds
from reproductions.jobs.schedule import Allocation, allocate, by_critical_path, nodes_for
from reproductions.jobs.store import Store, is_running
from reproductions.jobs.work import CUDA_CHECK, Call, CrashError, error_of_exit, fork_server, log_path, work

_TICK = 0.2  # seconds between two looks
_SECONDS_TO_SAVE = 120  # from a request to stop until the kill
_SECONDS_TO_EXIT = 10  # once the job has answered


def run_jobs(
    jobs: Iterable[Job],
    store: Store,
    resources: Resources,
    on_finished: Callable[[Job], Iterable[str]] = lambda job: (),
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
    if resources.leads:
        store.create()
        store.start_redo(waiting)
        with fork_server():
            (idle := ForkServerProcess()).start()
        idle.join()  # the server's imports then count as no job's time
    with Display(waiting) as display, StopRequest() as stop:
        node = _Node(waiting, store, resources, display, stop)
        return node.lead(on_finished) if resources.leads else node.lend_ranks()


@dataclass
class _Node:
    waiting: list[Job]  # the most urgent first
    store: Store
    resources: Resources
    display: Display
    stop: StopRequest
    running: dict[Future[float | None], tuple[Job, Allocation]] = field(default_factory=dict)
    winding_down: bool = False

    def lead(self, on_finished: Callable[[Job], Iterable[str]]) -> None:
        with ThreadPoolExecutor(len(self.waiting)) as threads:
            try:
                while self.waiting or self.running:
                    self.stop.obey()
                    for job, allocation, lock in self._claims():
                        self.running[threads.submit(self._run, job, allocation, lock)] = job, allocation
                    for ended in wait(self.running, _TICK, FIRST_COMPLETED).done:
                        job, _ = self.running.pop(ended)
                        self.display.finished(job, ended.result())
                        for text in on_finished(job):
                            self.display.say(*text.split("\n"))
            finally:
                self.winding_down = True
                if self.running and self.stop.signal_number:
                    self.display.say("Stopping: saving what is in training. Ctrl-C again stops at once.")

    def lend_ranks(self) -> None:
        """All that a node other than the first does: it joins each job that spans nodes once that starts."""
        store, resources, last_sign = self.store, self.resources, time.monotonic()
        spanning = [job for job in self.waiting if nodes_for(job, resources) > 1]
        is_done = Store(store.path).is_done  # whatever is to be redone before it
        while spanning := [job for job in spanning if store.must_redo(job) or not is_done(job)]:
            self.stop.obey()
            for job in [job for job in spanning if is_running(store.path, job.name)][:1]:
                if (stored := StoredJob(store.folder(job))).started and not stored.done:
                    if stored.started.ranks != job.ranks:
                        raise UsageError("Node 0 has other devices. Give every node the same --devices.")
                    allocation = allocate([job], [], resources, {job: stored.started.threads})[job]
                    self._attempt(job, allocation, lambda *progress: None)
                    spanning.remove(job)
                    last_sign = time.monotonic()
            if is_running(store.path):
                last_sign = time.monotonic()
            elif time.monotonic() - last_sign > join_seconds():
                raise RunError("Node 0 is not at work. Every node needs the same command and a shared --out.")
            time.sleep(5 * _TICK)

    def _claims(self) -> Iterator[tuple[Job, Allocation, ExitStack]]:
        """The jobs that can start now, one at a time: one that is another command's frees its cores."""
        unfinished = {*self.waiting, *(job for job, _ in self.running.values())}
        ready = [job for job in self.waiting if unfinished.isdisjoint(job.inputs.values())]
        if not allocate(ready, [taken for _, taken in self.running.values()], self.resources, {}):
            return  # the usual case, decided without touching the disk
        kept = {job: threads for job in ready if (threads := self.store.resumed_threads(job))}
        while free := allocate(ready, [taken for _, taken in self.running.values()], self.resources, kept):
            job, allocation = next(iter(free.items()))
            ready.remove(job)
            if lock := self.store.try_lock(job):
                self.waiting.remove(job)
                yield job, allocation, lock
            else:
                self.display.held_elsewhere(job)

    def _run(self, job: Job, allocation: Allocation, lock: ExitStack) -> float | None:
        """Returns the seconds that it took, or None if another command has done it meanwhile."""
        with lock:
            if not (pending := self.store.unfinished([job])):
                return None
            if pending != [job]:
                raise RunError(f"'{pending[0].label}', or its code, changed meanwhile. {RESUME_HINT}")
            self.store.begin(job, allocation.threads)
            began = time.monotonic()
            try:
                with self.display.running(job) as progress:
                    result = self._attempt(job, allocation, progress)
            finally:
                self.store.add_seconds(job, seconds := time.monotonic() - began)
            self.store.finish(job, result)
            return seconds

    def _attempt(self, job: Job, allocation: Allocation, progress: Callable[..., None]) -> dict[str, Any]:
        """Returns the job's result or raises its error. Of several ranks' errors, the first is the cause."""
        process, reports = self._start(job, allocation)
        answer, stopped, deadline = None, False, math.inf
        try:
            with reports, suppress(EOFError, OSError):
                while time.monotonic() < deadline and not self.stop.urgent:
                    if (self.winding_down or self.stop.signal_number) and deadline == math.inf:
                        deadline = time.monotonic() + _SECONDS_TO_SAVE * _ask_to_stop(process.pid, job.ranks)
                    if not connection.wait([reports, process.sentinel], _TICK):
                        continue
                    if not reports.poll():
                        break
                    if isinstance(report := reports.recv(), tuple):
                        progress(*report)
                    elif answer is None or (stopped and isinstance(report, CrashError)):
                        answer, stopped = report, isinstance(report, Interrupted)
                        deadline = time.monotonic() + (_SECONDS_TO_SAVE if stopped else _SECONDS_TO_EXIT)
        finally:
            process.kill()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.join()
        if not isinstance(answer, dict):
            raise answer or error_of_exit(process.exitcode, job.label, log_path(self.store.folder(job)))
        return answer

    def _start(self, job: Job, allocation: Allocation) -> tuple[Any, connection.Connection]:
        store, names = self.store, self.resources.gpus
        context = JobContext(
            store.folder(job),
            settings=json.loads(to_json(job.settings)),
            extras=json.loads(to_json(job.extras)),
            inputs={name: store.folder(needed) for name, needed in job.inputs.items()},
            input_results={name: store.result(needed) for name, needed in job.inputs.items()},
            threads=allocation.threads,
            world_size=job.ranks,
            nodes=allocation.nodes,
        )
        gpus = ",".join(names[index] if names else str(index) for index in allocation.gpus)
        own = {"OMP_NUM_THREADS": str(allocation.threads), "CUDA_VISIBLE_DEVICES": gpus, **CUDA_CHECK}
        reports, writer = connection.Pipe(duplex=False)
        with writer, fork_server():
            record, plugins, node = Code.of(job).record, loaded_plugins(), self.resources.node_rank
            call = Call(job.label, job.function, context, record, plugins, os.environ | own, node, writer)
            (process := ForkServerProcess(target=work, args=(call,))).start()
        return process, reports


def _ask_to_stop(pid: int, ranks: int) -> bool:
    """False if there is nothing to wait for, because no rank has started."""
    asked: list[psutil.Process] = []
    with suppress(psutil.Error):
        asked = psutil.Process(pid).children() if ranks > 1 else [psutil.Process(pid)]
        for rank in asked:
            rank.terminate()
    return bool(asked)
