"""A job's own process, which is its only rank or else starts this node's ranks."""

import fcntl
import importlib
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from lightning_modules.plugins import load_plugin
from reproductions.jobs.failures import Answer, Failure, failure_of_exception
from reproductions.jobs.job import JobContext
from reproductions.jobs.job_folder import log_path
from reproductions.jobs.signals import holding_back_stops
from reproductions.jobs.system import keep_freed_memory, stop_spinning_when_busy

_reporter: Connection
_listener: socket.socket | None


@dataclass(frozen=True)
class Call:
    """All that a job's process is told."""

    label: str
    function: Callable[[JobContext], Answer]
    context: JobContext  # as far as all ranks share it
    plugins: tuple[str, ...]
    environment: dict[str, str]


def enter(reporter: Connection, listener: socket.socket | None, lock: Connection) -> None:
    """Makes the process a group of its own, which ends when the command does, even by `kill -9`."""
    global _reporter, _listener
    _reporter, _listener = reporter, listener
    os.setpgid(0, 0)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    command = multiprocessing.parent_process()
    assert command is not None

    def follow_command() -> None:
        command.join()
        os.killpg(0, signal.SIGKILL)

    with holding_back_stops():
        threading.Thread(target=follow_command, daemon=True).start()
    if sys.platform == "linux":  # the kernel also ends a job that is suspended, or never lets that thread run
        fcntl.fcntl(command.sentinel, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(command.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(command.sentinel, fcntl.F_SETFL, os.O_ASYNC)


def work(call: Call, node: int, rendezvous: tuple[str, int] | None) -> Answer:
    os.environ.clear()  # the server's, which is older than the command's present one
    os.environ.update(call.environment)
    tempfile.tempdir = None
    importlib.invalidate_caches()
    keep_freed_memory()
    # Whatever Python's default, loaders are forked: they import nothing, and can be shielded from SIGTERM.
    multiprocessing.set_start_method("fork", force=True)
    if rendezvous is None:
        return _run_rank(call, 0, 0)
    log = call.context.folder / "logs" / f"node-{node}.txt"
    try:
        _redirect_output(log)
        from reproductions.jobs.ranks import run_ranks  # it needs torch

        run_rank = partial(_run_rank, call)
        return run_ranks(run_rank, call.label, call.context, node, rendezvous, _listener)
    except Exception as error:
        return _failure(error, call, log)


def _run_rank(
    call: Call,
    rank: int,
    local_rank: int,
    joined: Callable[[JobContext], AbstractContextManager[Any]] = nullcontext,
) -> Answer:
    last_report = 0.0

    def progress(done: float, total: float, note: str = "") -> None:
        nonlocal last_report
        if rank == 0 and (done == total or time.monotonic() - last_report > 0.25):
            last_report = time.monotonic()
            _reporter.send((float(done), float(total or 0), note))

    device = f"cuda:{local_rank}" if os.environ["CUDA_VISIBLE_DEVICES"] else "cpu"
    context = replace(call.context, device=device, rank=rank, local_rank=local_rank, progress=progress)
    log = log_path(context.folder, rank)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        _redirect_output(log)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(context.threads)
            if device != "cpu":
                torch.cuda.set_device(device)
            stop_spinning_when_busy(context.threads)
        with joined(context):
            for plugin in call.plugins:
                load_plugin(plugin)
            return call.function(context)
    except BaseException as error:
        return _failure(error, call, log)


def _failure(error: BaseException, call: Call, log: Path) -> Failure:
    with suppress(OSError):
        traceback.print_exc()
    return failure_of_exception(error, call.label, log)


def _redirect_output(log: Path) -> None:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as stream:
        os.dup2(stream.fileno(), 1)
        os.dup2(stream.fileno(), 2)
