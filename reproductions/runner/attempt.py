"""One run of one job on this node: a process of multiprocessing's fork server, behind an executor."""

import json
import math
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from multiprocessing import forkserver, resource_tracker, util
from multiprocessing.connection import Connection, Pipe
from multiprocessing.context import ForkServerContext, ForkServerProcess
from pathlib import Path
from typing import Any

import psutil

from lightning_modules.plugins import loaded_plugins
from reproductions.errors import RunError
from reproductions.job import Job, JobContext, to_json
from reproductions.runner import worker
from reproductions.runner.failures import RESUME_HINT, failure_of_exit
from reproductions.runner.launcher import LAUNCHER_VARIABLE
from reproductions.runner.resources import Resources
from reproductions.runner.schedule import Allocation
from reproductions.runner.signals import holding_back_stops
from reproductions.store.store import Store, log_path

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
    """What node 0 decides about a job's run. It names no code: each node has its own copy of the job."""

    key: str
    folder: str  # within the store
    input_results: dict[str, dict[str, Any]]
    share: Allocation
    meeting: tuple[str, int] | None  # the address and port at which several ranks meet


class _Context(ForkServerContext):
    """Keeps hold of the process, since an executor can neither signal it nor tell how it died."""

    def Process(self, **options: Any) -> ForkServerProcess:  # type: ignore[override]
        self.process = ForkServerProcess(**options)
        return self.process


class Attempt:
    """Each has an executor of its own, because one killed process breaks its whole pool."""

    def __init__(
        self,
        job: Job,
        order: Order,
        store: Store,
        resources: Resources,
        lock: int | None = None,
        listener: socket.socket | None = None,
    ) -> None:
        self.job, self.order, self._folder = job, order, store.path / order.folder
        self.began, self.deadline = time.monotonic(), math.inf
        share, context = order.share, _Context()
        settings, extras = json.loads(to_json([job.settings, job.extras]))
        inputs = {name: store.folder(needed) for name, needed in job.inputs.items()}
        about = JobContext(self._folder, settings, extras, inputs, order.input_results, threads=share.threads,
                           world_size=job.ranks, nodes=share.nodes)  # fmt: skip
        gpus = [resources.gpus[index] if resources.gpus else str(index) for index in share.gpus]
        variables = {"OMP_NUM_THREADS": str(share.threads), "CUDA_VISIBLE_DEVICES": ",".join(gpus)}
        self._reports, reporter = Pipe(duplex=False)
        # The process shares the lock, which so outlasts a killed command. A Connection can carry any file.
        self.lock = Connection(os.open(os.devnull, os.O_RDONLY) if lock is None else os.dup(lock))
        with reporter, _fork_server():
            # The ranks are the runner's, and not those of a launcher that started the command.
            own = {name: value for name, value in os.environ.items() if not LAUNCHER_VARIABLE.fullmatch(name)}
            task = worker.Task(job.label, job.function, about, loaded_plugins(), own | variables)
            self._executor = ProcessPoolExecutor(1, context, worker.enter, (reporter, listener, self.lock))
            self.future = self._executor.submit(worker.work, task, resources.node_rank, order.meeting)
        self._process = context.process

    def progress(self) -> Iterator[tuple[float, float, str]]:
        with suppress(EOFError, OSError):
            while self._reports.poll():
                yield self._reports.recv()

    def ask_to_stop(self) -> None:
        self.deadline = time.monotonic()  # for a job whose ranks have not started
        with suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            for rank in process.children() if self.order.meeting else [process]:
                self.deadline = time.monotonic() + _SECONDS_TO_SAVE
                rank.terminate()

    def signal_all(self, number: int = signal.SIGKILL) -> None:
        """Reaches the ranks and whatever they have started, which are one process group."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)  # type: ignore[arg-type]

    def end(self) -> worker.Outcome:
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
            return failure_of_exit(self._process.exitcode or 0, self.job.label, log_path(self._folder))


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
            forkserver.set_forkserver_preload(["reproductions.runner.preload"])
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
