"""A job's own process, which is its only rank or else has torchrun start this node's ranks.

It is forked from multiprocessing's fork server, which imports torch once for all of a command's jobs.
It sends the command its progress as tuples, and then its result or the error to raise.
"""

import errno
import fcntl
import importlib
import json
import multiprocessing
import os
import re
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from importlib.machinery import ModuleSpec
from multiprocessing import forkserver, resource_tracker, util
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import patch

from datamodules.errors import DataError, DataUnavailableError
from lightning_modules.systems import load_plugin
from reproductions.errors import RunError, UsageError, is_out_of_memory
from reproductions.jobs.job import RESUME_HINT, STOPS, Interrupted, JobContext, to_json
from reproductions.jobs.resources import join_seconds, keep_freed_memory

# A job's ranks are its own, and not those of a launcher that started the command. So is its W&B service.
_NOT_INHERITED = re.compile("(SLURM|TORCHELASTIC)_.*|(LOCAL_|NODE_|GROUP_)?(RANK|WORLD_SIZE)|WANDB_SERVICE")
# A dead rank is noticed at once. This bounds only a wait for one that is alive and busy.
_COLLECTIVE_TIMEOUT = timedelta(hours=2)
_LONGEST_TMPDIR = 60  # a socket's path has at most about 100 bytes
CUDA_CHECK = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}  # asks for GPUs without starting CUDA
# Neither threads nor CUDA survive a fork, so the server's imports must start none.
_SERVER_VARIABLES = {
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    **CUDA_CHECK,
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",
    "PYTHONIOENCODING": "utf-8:backslashreplace",
    "PYTHONUNBUFFERED": "1",
    "PYTHONSAFEPATH": "1",
    "PYTHONWARNINGS": "ignore:resource_tracker",  # it tidies up after a killed command, and would say so
}
# A thread that waits for another spins this often before it sleeps. OpenMP's default is 300,000 times,
# which slows training several times over once another program wants one of its cores.
_SPINS = "300"
_starting = threading.Lock()


class CrashError(RunError):
    """A signal ended a process without a word. torchrun then stops the other ranks, which say only that."""


@dataclass(frozen=True)
class Call:
    """All that a job's process is told."""

    label: str
    function: str
    context: JobContext  # as far as all ranks share it
    record_code: Callable[[Path], None]
    plugins: tuple[str, ...]
    environment: dict[str, str]
    node: int
    command: Connection


@contextmanager
def fork_server() -> Iterator[None]:
    """Start processes inside it: multiprocessing takes their environment and main module from this one."""
    variables = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), **_SERVER_VARIABLES}
    if "OMP_WAIT_POLICY" not in os.environ:
        variables["GOMP_SPINCOUNT"] = os.environ.get("GOMP_SPINCOUNT", _SPINS)
    folder = "/tmp" if len(os.fsencode(tempfile.gettempdir())) > _LONGEST_TMPDIR else tempfile.gettempdir()
    main = ModuleSpec("__main__", None)  # or each child would run the user's script again
    with _starting, patch.object(sys.modules["__main__"], "__spec__", main, create=True):
        try:
            with patch.object(tempfile, "tempdir", folder):
                util.get_temp_dir()  # multiprocessing keeps it for its sockets
            forkserver.set_forkserver_preload(["reproductions.jobs.preload"])
            for helper in (resource_tracker, forkserver):
                # SLURM signals every process of a job, and these must stay to see the others end.
                previous = signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)
                try:
                    with patch.dict(os.environ, variables):
                        helper.ensure_running()
                finally:
                    signal.pthread_sigmask(signal.SIG_SETMASK, previous)
            yield
        except (OSError, EOFError) as error:
            advice = "It needs free memory, and room in /dev/shm and TMPDIR."
            raise RunError(f"Cannot start a job's process ({error}). {advice} {RESUME_HINT}") from error


def work(call: Call) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)  # only ranks hear them: torchrun would wait just 30 s
    _end_with_the_command()
    os.environ.clear()  # the fork server's, which is older than the command's present one
    os.environ.update(call.environment)
    first_node = os.environ.get("MASTER_ADDR") or os.environ.get("SLURM_NODELIST", "")
    for name in filter(_NOT_INHERITED.fullmatch, call.environment):
        del os.environ[name]
    tempfile.tempdir = None
    importlib.invalidate_caches()
    keep_freed_memory()
    # Whatever Python's default, loaders are forked: they import nothing, and can be shielded from SIGTERM.
    multiprocessing.set_start_method("fork", force=True)
    return _torchrun(call, first_node) if call.context.world_size > 1 else _run_rank(call)


def _end_with_the_command() -> None:
    """Makes this process a group of its own, which even `kill -9` of the command ends."""
    os.setpgid(0, 0)
    command = multiprocessing.parent_process()
    assert command is not None
    if sys.platform == "linux":  # the kernel also ends a job that is deep in native code
        fcntl.fcntl(command.sentinel, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(command.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(command.sentinel, fcntl.F_SETFL, os.O_ASYNC)

    def follow() -> None:
        command.join()
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=follow, daemon=True).start()


def _torchrun(call: Call, first_node: str) -> None:
    """Through its Python entry, whose ranks are forked and so import nothing."""
    from lightning.fabric.plugins.environments import SLURMEnvironment
    from lightning.fabric.plugins.environments.lightning import find_free_network_port
    from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    folder, nodes = call.context.folder, call.context.nodes
    host = SLURMEnvironment.resolve_root_node_address(first_node) if nodes > 1 else "127.0.0.1"
    # Every node derives the same two ports from the job's key.
    port = 20_000 + 2 * (int(folder.name[-16:], 16) % 5000) if nodes > 1 else 0
    ranks_port = port + 1 if port else find_free_network_port()
    if host == "127.0.0.1":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")

    def run_rank() -> None:
        # Ranks meet at rank 0. torchrun's own server would look up the first ones' addresses while it forks
        # the others, and a rank that inherits the resolver's lock waits for ever.
        os.environ.update(TORCHELASTIC_USE_AGENT_STORE="False", MASTER_PORT=str(ranks_port))
        _run_rank(call)

    log = folder / "logs" / "torchrun.txt"
    try:
        _redirect_output(log)
        config = LaunchConfig(
            min_nodes=nodes,
            max_nodes=nodes,
            nproc_per_node=call.context.world_size // nodes,
            logs_specs=DefaultLogsSpecs(os.devnull),
            run_id=folder.name,
            rdzv_backend="static",
            rdzv_endpoint=f"{host}:{port}",
            rdzv_configs={"rank": call.node, "timeout": join_seconds()},
            max_restarts=0,
            start_method="fork",
        )
        elastic_launch(config, run_rank)()
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        call.command.send(error_of_exit(failure.exitcode, call.label, log_path(folder, rank)))
    except Exception as error:
        traceback.print_exc()
        advice = "Every node must run the same command, with --out on a shared file system. " * (nodes > 1)
        call.command.send(
            RunError(f"The ranks of '{call.label}' did not meet ({error!s:.200}). {advice}See {log}")
        )


def _run_rank(call: Call) -> None:
    rank, local_rank = int(os.environ.get("RANK", 0)), int(os.environ.get("LOCAL_RANK", 0))
    last_report = 0.0

    def progress(done: float, total: float, note: str = "") -> None:
        nonlocal last_report
        if rank == 0 and (done == total or time.monotonic() - last_report > 0.25):
            last_report = time.monotonic()
            call.command.send((float(done), float(total or 0), note))

    device = f"cuda:{local_rank}" if os.environ["CUDA_VISIBLE_DEVICES"] else "cpu"
    context = replace(call.context, device=device, rank=rank, local_rank=local_rank, progress=progress)
    log = log_path(context.folder, rank)
    for number in STOPS:
        signal.signal(number, signal.SIG_IGN if number == signal.SIGHUP else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        _redirect_output(log)
        result = _call(call, context)
        if rank == 0 and not isinstance(result, dict):
            raise TypeError(f"{call.function} returned {type(result).__name__}, not dict")
        if local_rank == 0:
            call.command.send({} if rank else json.loads(to_json(result)))
    except BaseException as error:
        with suppress(OSError):
            traceback.print_exc()
        if context.world_size > 1 and not isinstance(error, Interrupted | DataError | UsageError | RunError):
            time.sleep(3)  # it may only have lost its connection to the rank that is to blame
        call.command.send(_explained(error, call.label, log))
        os._exit(1)


def _call(call: Call, context: JobContext) -> object:
    for plugin in call.plugins:
        load_plugin(plugin)
    if context.rank == 0:
        call.record_code(context.folder)
    if (torch := sys.modules.get("torch")) is None:
        return resolve_name(call.function)(context)
    torch.set_num_threads(context.threads)
    gpu = None if context.device == "cpu" else torch.device(context.device)
    if gpu:
        torch.cuda.set_device(gpu)
    if context.world_size > 1:
        torch.distributed.init_process_group(
            "nccl" if gpu else "gloo", timeout=_COLLECTIVE_TIMEOUT, device_id=gpu
        )
    result = resolve_name(call.function)(context)
    if context.world_size > 1:
        torch.distributed.barrier()  # a rank that left early would break connections that slower ones read
        torch.distributed.destroy_process_group()
    return result


def log_path(folder: Path, rank: int = 0) -> Path:
    return folder / "logs" / f"rank-{rank}.txt" if rank else folder / "log.txt"


def _redirect_output(log: Path) -> None:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as stream:
        os.dup2(stream.fileno(), 1)
        os.dup2(stream.fileno(), 2)


def _explained(error: BaseException, label: str, log: Path) -> BaseException:
    """The error for the command to raise: one that it can unpickle, with one message that names the cause."""
    if isinstance(error, Interrupted):
        return Interrupted(error.signal_number)
    for kind in (DataUnavailableError, DataError, UsageError, RunError):
        if isinstance(error, kind):
            return kind(str(error))
    # Native libraries hide a system's error behind their own, and pass on only its words.
    story = "".join(traceback.format_exception(error, limit=0)).lower()

    def tells_of(*numbers: int) -> bool:
        return any(f"errno {number}]" in story or os.strerror(number).lower() in story for number in numbers)

    if "shared memory" in story:
        cause = "ran out of shared memory. Enlarge /dev/shm, or set training.loader_workers to 0"
    elif tells_of(errno.EFBIG):
        cause = "wrote a file larger than this system allows. Raise `ulimit -f`, or choose another --out"
    elif tells_of(errno.ENOSPC, errno.EDQUOT):
        return RunError(f"The disk is full: there is no space left to write in {log.parent}. {RESUME_HINT}")
    elif is_out_of_memory(error) or is_out_of_memory(RuntimeError(story)):
        cause = "ran out of memory. Use fewer --jobs, more gradient accumulation or a smaller model"
    else:
        summary = ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])[:300]
        return RunError(f"'{label}' failed ({summary}). The details are in {log}")
    return RunError(f"'{label}' {cause}. {RESUME_HINT}")


def error_of_exit(code: int, label: str, log: Path) -> BaseException:
    """Why a process ended without a word; `code` is negative for a signal."""
    if -code in STOPS:
        return Interrupted(-code)
    if -code == signal.SIGKILL:
        cause = "by someone or because memory ran out (if so, use fewer --jobs or a smaller model)"
        return CrashError(f"'{label}' was killed, {cause}. {RESUME_HINT}")
    if code < 0:
        return CrashError(f"'{label}' crashed ({signal.strsignal(-code)}). The details are in {log}")
    return RunError(f"'{label}' exited early with status {code}. The details are in {log}")
