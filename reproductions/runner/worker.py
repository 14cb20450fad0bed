"""A job's own process, which is its only rank or else starts this node's ranks."""

import fcntl
import importlib
import json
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
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from lightning_modules.plugins import load_plugin
from reproductions.job import JobContext, to_json
from reproductions.runner.crowding import rest_when_crowded
from reproductions.runner.failures import Failure, failure_of_exception
from reproductions.runner.signals import holding_back_stops
from reproductions.runner.system import keep_freed_memory
from reproductions.store.store import log_path

Outcome = dict[str, Any] | Failure | None  # None from a rank, or a node, that is not the first

_reporter: Connection
_listener: socket.socket | None


@dataclass(frozen=True)
class Task:
    label: str
    function: str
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


def work(task: Task, node: int, meeting: tuple[str, int] | None) -> Outcome:
    os.environ.clear()  # the server's, which is older than the command's present one
    os.environ.update(task.environment)
    tempfile.tempdir = None
    importlib.invalidate_caches()
    keep_freed_memory()
    # Whatever Python's default, loaders are forked: they import nothing, and `fit` can shield them.
    multiprocessing.set_start_method("fork", force=True)
    if meeting is None:
        return run_rank(task, 0, 0)
    log = task.context.folder / "logs" / f"node-{node}.txt"
    try:
        _redirect_output(log)
        from reproductions.runner.ranks import run_ranks

        return run_ranks(task, node, meeting, _listener)
    except Exception as error:
        return _failure(error, task, log)


def run_rank(
    task: Task,
    rank: int,
    local_rank: int,
    joined: Callable[[JobContext], AbstractContextManager[Any]] = nullcontext,
) -> Outcome:
    last_report = 0.0

    def progress(done: float, total: float, note: str = "") -> None:
        nonlocal last_report
        if rank == 0 and (done == total or time.monotonic() - last_report > 0.25):
            last_report = time.monotonic()
            _reporter.send((float(done), float(total or 0), note))

    device = f"cuda:{local_rank}" if os.environ["CUDA_VISIBLE_DEVICES"] else "cpu"
    context = replace(task.context, device=device, rank=rank, local_rank=local_rank, progress=progress)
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
            rest_when_crowded(context.threads)
        with joined(context):
            for plugin in task.plugins:
                load_plugin(plugin)
            module, _, name = task.function.partition(":")
            result = getattr(importlib.import_module(module), name)(context)
            if rank == 0 and not isinstance(result, dict):
                raise TypeError(f"{task.function} returned {type(result).__name__}, not dict")
            return json.loads(to_json(result)) if rank == 0 else None
    except BaseException as error:
        return _failure(error, task, log)


def _failure(error: BaseException, task: Task, log: Path) -> Failure:
    with suppress(OSError):
        traceback.print_exc()
    return failure_of_exception(error, task.label, log)


def _redirect_output(log: Path) -> None:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as stream:
        os.dup2(stream.fileno(), 1)
        os.dup2(stream.fileno(), 2)
