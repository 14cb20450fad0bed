"""One rank of one job, in a process freshly forked from the fork server."""

import atexit
import importlib
import json
import os
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from dataclasses import asdict
from datetime import timedelta
from multiprocessing.connection import Connection
from pathlib import Path

from lightning_modules.plugins import load_plugin
from reproductions.runner.failures import failure_of_exception
from reproductions.runner.job import JobContext, to_json
from reproductions.runner.messages import Message, send
from reproductions.runner.store import log_path
from reproductions.runner.system import keep_freed_memory

# A dead rank is the runner's to notice. This bounds only a wait for one that is alive and busy.
_COLLECTIVE_TIMEOUT = timedelta(hours=2)


def work(order: Message, channel: Connection, listener: int | None) -> None:
    atexit._clear()  # the server's
    context = _context(order, channel)
    log = log_path(context.folder, context.rank)
    try:
        _redirect_output(log)
        _adopt_environment(order, context)
        if context.world_size > 1:
            _join_ranks(context, order["address"], order["port"], listener)
        for plugin in order["plugins"]:
            load_plugin(plugin)
        module, _, name = order["function"].partition(":")
        result = getattr(importlib.import_module(module), name)(context)
        if context.rank == 0 and not isinstance(result, dict):
            raise TypeError(f"{order['function']} returned {type(result).__name__}, not dict")
        outcome = {"result": json.loads(to_json(result)) if context.rank == 0 else None}
        if context.world_size > 1:
            _leave_ranks()
    except BaseException as error:
        with suppress(OSError):
            traceback.print_exc()
        outcome = {"failure": asdict(failure_of_exception(error, order["label"], log))}
    send(channel, {"type": "outcome", **outcome})
    atexit._run_exitfuncs()  # W&B flushes its run here
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()


def _context(order: Message, channel: Connection) -> JobContext:
    last_report = 0.0

    def progress(done: float, total: float, note: str = "") -> None:
        nonlocal last_report
        if order["rank"] == 0 and (done == total or time.monotonic() - last_report > 0.25):
            last_report = time.monotonic()
            send(channel, {"type": "progress", "done": float(done), "total": float(total or 0), "note": note})

    store = Path(order["store"])
    return JobContext(
        folder=store / order["folder"],
        settings=order["settings"],
        extras=order["extras"],
        inputs={name: store / folder for name, folder in order["inputs"].items()},
        input_results=order["input_results"],
        device=f"cuda:{order['local_rank']}" if order["gpus"] else "cpu",
        threads=order["threads"],
        rank=order["rank"],
        local_rank=order["local_rank"],
        world_size=order["world_size"],
        nodes=order["nodes"],
        progress=progress,
    )


def _redirect_output(log: Path) -> None:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as stream:
        os.dup2(stream.fileno(), 1)
        os.dup2(stream.fileno(), 2)


def _adopt_environment(order: Message, context: JobContext) -> None:
    """The server may be older than the caller's present folder, variables and import path."""
    os.chdir(order["cwd"])
    sys.path[:] = order["path"]
    importlib.invalidate_caches()
    os.environ.clear()
    os.environ.update(order["environment"])
    os.environ.update(OMP_NUM_THREADS=str(context.threads), CUDA_VISIBLE_DEVICES=",".join(order["gpus"]))
    tempfile.tempdir = None
    keep_freed_memory()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(context.threads)
        if order["gpus"]:
            torch.cuda.set_device(context.device)


def _join_ranks(context: JobContext, address: str, port: int, listener: int | None) -> None:
    import torch
    from lightning.pytorch.utilities import rank_zero_only

    # Loggers read it before any Trainer exists.
    rank_zero_only.rank = context.rank  # type: ignore[attr-defined]
    if address == "127.0.0.1":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    store = torch.distributed.TCPStore(
        address, port, context.world_size, is_master=context.rank == 0, master_listen_fd=listener
    )
    device = torch.device(context.device)
    torch.distributed.init_process_group(
        "nccl" if device.type == "cuda" else "gloo",
        store=store,
        rank=context.rank,
        world_size=context.world_size,
        timeout=_COLLECTIVE_TIMEOUT,
        device_id=device if device.type == "cuda" else None,
    )


def _leave_ranks() -> None:
    import torch

    # A rank that left early would break connections that slower ones still read from.
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
