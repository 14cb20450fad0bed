"""An attempt is one run of one job on this node: a process of multiprocessing's fork server."""

import json
import math
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.machinery import ModuleSpec
from multiprocessing import forkserver, resource_tracker, util
from multiprocessing.connection import Connection, Pipe
from multiprocessing.context import ForkServerContext, ForkServerProcess
from pathlib import Path
from typing import Any

import psutil

from lightning_modules.plugins import loaded_plugins
from reproductions.errors import RunError
from reproductions.jobs import worker
from reproductions.jobs.disk import RESUME_HINT
from reproductions.jobs.failures import Answer, failure_of_exit
from reproductions.jobs.job import Job, JobContext, to_json
from reproductions.jobs.job_folder import log_path
from reproductions.jobs.launcher import LAUNCHER_VARIABLE
from reproductions.jobs.resources import Resources
from reproductions.jobs.schedule import Allocation
from reproductions.jobs.signals import handling, holding_back_stops
from reproductions.jobs.store import Store

_SECONDS_TO_SAVE = 120  # from a request to stop until the kill
_SECONDS_TO_EXIT = 5  # once the job has answered
_LONGEST_TMPDIR = 60
# Neither threads nor CUDA survive a fork, so the server's imports must start none.
_SERVER_VARIABLES = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1") | {
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",
    "PYTHONIOENCODING": "utf-8:backslashreplace",
    "PYTHONUNBUFFERED": "1",
    "PYTHONSAFEPATH": "1",
    "PYTHONWARNINGS": "ignore:resource_tracker",  # it tidies up after a killed command, and would say so
}
_starting = threading.Lock()


@dataclass(frozen=True)
class Order:
    """What node 0 decides about an attempt, and tells the other nodes. Each has its own copy of the job."""

    key: str
    folder: str  # within the store
    input_results: dict[str, dict[str, Any]]
    allocation: Allocation
    rendezvous: tuple[str, int] | None  # the address and port at which several ranks find each other


class Attempts:
    """This node's running attempts, by their jobs' keys. Each rank of theirs runs `call_job`."""

    def __init__(
        self, call_job: Callable[[str, JobContext], Answer], store: Store, resources: Resources
    ) -> None:
        self._call_job, self._store, self._resources = call_job, store, resources
        self.running: dict[str, Attempt] = {}

    def start(
        self, job: Job, order: Order, lock: int | None = None, listener: socket.socket | None = None
    ) -> None:
        allocation, visible = order.allocation, self._resources.gpus
        settings, extras = json.loads(to_json([job.settings, job.extras]))
        context = JobContext(
            self._store.path / order.folder,
            settings,
            extras,
            inputs={name: self._store.folder(needed) for name, needed in job.inputs.items()},
            input_results=order.input_results,
            threads=allocation.threads,
            world_size=job.ranks,
            nodes=allocation.nodes,
        )
        gpus = [visible[index] if visible else str(index) for index in allocation.gpus]
        with _fork_server():
            # The ranks are the runner's, and not those of a launcher that started the command.
            environment = {
                name: os.environ[name] for name in os.environ if not LAUNCHER_VARIABLE.fullmatch(name)
            }
            environment["OMP_NUM_THREADS"] = str(allocation.threads)
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
            function = partial(self._call_job, job.function)
            call = worker.Call(job.label, function, context, loaded_plugins(), environment)
            self.running[job.key] = Attempt(job, order, call, self._resources.node_rank, lock, listener)

    def following_ctrl_z(self) -> AbstractContextManager[None]:
        """Ctrl-Z reaches only the terminal's process group, and each job has a group of its own."""

        def suspend(*_: object) -> None:
            for attempt in self.running.values():
                attempt.signal_all(signal.SIGSTOP)
            os.kill(os.getpid(), signal.SIGSTOP)
            for attempt in self.running.values():
                attempt.signal_all(signal.SIGCONT)

        return handling([signal.SIGTSTP], suspend)

    def end_all(self) -> None:
        for attempt in self.running.values():
            attempt.end()
            attempt.lock.close()


class _KeepsProcess(ForkServerContext):
    """Keeps hold of the process, since an executor can neither signal it nor tell how it died."""

    def Process(self, **options: Any) -> ForkServerProcess:  # type: ignore[override]
        self.process = ForkServerProcess(**options)
        return self.process


class Attempt:
    """It has an executor of its own, because one killed process breaks its whole pool."""

    def __init__(
        self,
        job: Job,
        order: Order,
        call: worker.Call,
        node: int,
        lock: int | None,
        listener: socket.socket | None,
    ) -> None:
        self.job, self.order, self._log = job, order, log_path(call.context.folder)
        self.began, self.deadline = time.monotonic(), math.inf
        self._reports, reporter = Pipe(duplex=False)
        # The process shares the lock, which so outlasts a killed command. A Connection can carry any file.
        self.lock = Connection(os.open(os.devnull, os.O_RDONLY) if lock is None else os.dup(lock))
        context = _KeepsProcess()
        with reporter:
            self._executor = ProcessPoolExecutor(1, context, worker.enter, (reporter, listener, self.lock))
            self.future = self._executor.submit(worker.work, call, node, order.rendezvous)
        self._process = context.process

    def progress(self) -> Iterator[tuple[float, float, str]]:
        with suppress(EOFError, OSError):
            while self._reports.poll():
                yield self._reports.recv()

    def ask_to_stop(self) -> None:
        self.deadline = time.monotonic()  # for a job whose ranks have not started
        with suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            for rank in process.children() if self.order.rendezvous else [process]:
                self.deadline = time.monotonic() + _SECONDS_TO_SAVE
                rank.terminate()

    def signal_all(self, number: int = signal.SIGKILL) -> None:
        """Reaches the ranks and whatever they have started, which are one process group."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)  # type: ignore[arg-type]

    def end(self) -> Answer:
        """Leaves no process of the job, whether it has answered or not."""
        killer = threading.Timer(_SECONDS_TO_EXIT if self.future.done() else 0, self._process.kill)
        killer.start()
        self._executor.shutdown()
        killer.cancel()
        self.signal_all()
        self._reports.close()
        try:
            return self.future.result()
        except BrokenExecutor:
            return failure_of_exit(self._process.exitcode or 0, self.job.label, self._log)


def load_libraries() -> None:
    """Waits for the fork server's imports, which then count as no job's time."""
    process = ForkServerProcess()
    with _fork_server():
        process.start()
    process.join()


@contextmanager
def _fork_server() -> Iterator[None]:
    """multiprocessing takes the server's environment and its children's main module from this process."""
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    main = sys.modules["__main__"]
    with _starting:
        variables = _SERVER_VARIABLES | {"PYTHONPATH": path}
        spec = getattr(main, "__spec__", None)
        main.__spec__ = ModuleSpec("__main__", None)  # or each child would run the user's script again
        try:
            _choose_socket_folder()
            forkserver.set_forkserver_preload(["reproductions.jobs.preload"])
            for helper in (resource_tracker, forkserver):
                # SLURM signals every process of a job, and these must stay to see the workers end.
                with holding_back_stops(), _environment(variables):
                    helper.ensure_running()
            yield
        except (OSError, EOFError) as error:
            advice = "It needs free memory, and room in /dev/shm and TMPDIR."
            raise RunError(f"Cannot start a job's process ({error}). {advice} {RESUME_HINT}") from error
        finally:
            main.__spec__ = spec


def _choose_socket_folder() -> None:
    """A socket's path has at most about 100 bytes, which a cluster's TMPDIR may use up."""
    if len(os.fsencode(usual := tempfile.gettempdir())) > _LONGEST_TMPDIR:
        tempfile.tempdir = "/tmp"
        try:
            util.get_temp_dir()  # multiprocessing keeps it
        finally:
            tempfile.tempdir = usual


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    hidden = [name for name in os.environ if name in variables or LAUNCHER_VARIABLE.fullmatch(name)]
    before = {name: os.environ.pop(name) for name in hidden}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
