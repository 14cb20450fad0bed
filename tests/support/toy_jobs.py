"""Small job functions for testing the runner. Their extras say what they do."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from datamodules.errors import DataError, DataUnavailableError
from reproductions.errors import RunError, UsageError
from reproductions.jobs.job import Job

REPOSITORY = Path(__file__).resolve().parents[2]


def toy(name, inputs=(), function="note", extras=None, **fields):
    function = function if ":" in function else f"{__name__}:{function}"
    return Job(
        "toy", name, function, {"name": name}, {job.label: job for job in inputs}, extras or {}, **fields
    )


def toy_training(name="model", ranks=1, extras=None, **settings):
    function = "tests.reproductions.jobs.toy_training:train"
    return Job("train", name, function, {"name": name, **settings}, {}, extras or {}, "device", ranks)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def note(context):
    """Writes a file, after leaving a trace in `journal` and waiting for the file `wait_for`."""
    extras, began = context.extras, time.monotonic()
    print("to standard output")
    print("to standard error", file=sys.stderr)
    if "journal" in extras:
        with Path(extras["journal"]).open("a") as journal:
            journal.write(f"{context.settings['name']}\n")
    if "touch" in extras:
        Path(extras["touch"]).write_text(str(os.getpid()))
    if "wait_for" in extras:
        wait_until(Path(extras["wait_for"]).exists)
    time.sleep(extras.get("sleep", 0))
    context.progress(1, 1, "[bold]written")
    texts = [(folder / "hypotheses.txt").read_text() for folder in context.inputs.values()]
    (context.folder / "hypotheses.txt").write_text(
        "".join(texts) + extras.get("text", context.settings["name"])
    )
    if extras.get("timeless"):
        return {}
    if not extras.get("describe"):
        return {"inputs": context.input_results, "span": [began, time.monotonic()]}
    import torch

    return {
        "pid": os.getpid(),
        "threads": [context.threads, torch.get_num_threads()],
        "product": (torch.ones(300, 300) @ torch.ones(300, 300)).sum().item(),
        "server_threads": psutil.Process().parent().num_threads(),
        "cwd": str(Path.cwd()),
        "variables": {name: os.environ.get(name) for name in ("TOY", "SLURM_PROCID", "CUDA_VISIBLE_DEVICES")},
    }


def fail(context):
    if "wait_for" in context.extras:
        wait_until(Path(context.extras["wait_for"]).exists)
    if context.rank != context.extras.get("rank", 0):
        return gather(context)
    match context.extras["how"]:
        case "full-disk":
            raise RuntimeError("cannot write") from OSError(errno.ENOSPC, "full")
        case "shared-memory":
            raise RuntimeError("unable to allocate shared memory(shm): No space left on device (28)")
        case "memory":
            import torch

            torch.empty(2**60, dtype=torch.uint8)
        case "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        case "sys.exit":
            sys.exit(0)
        case "exit":
            os._exit(0)
        case "not-json":
            return {"path": Path()}
        case name:
            kinds = (DataError, DataUnavailableError, UsageError, RunError, KeyError)
            raise {kind.__name__: kind for kind in kinds}[name]("é [b] on\ntwo lines")


def gather(context):
    import torch

    places = [None] * context.world_size
    torch.distributed.all_gather_object(places, [context.rank, context.local_rank, os.environ.get("TOY")])
    listening = [link.laddr.port for link in psutil.Process().parent().net_connections()]
    return {"places": places, "met_at_torchrun": int(os.environ["MASTER_PORT"]) in listening}


def leave_a_child(context):
    child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(100)"])
    (context.folder / "child").touch()
    time.sleep(context.extras.get("sleep", 0))
    return {"pid": child.pid}


def count_page_faults(context):
    import resource

    import torch

    def faults():
        torch.ones(5_000_000)
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

    counts = [faults() for _ in range(40)]
    return {"late_faults": counts[-1] - counts[-11]}


def hold_the_interpreter(context):
    """As some native libraries do, so that no other thread of the process runs."""
    import ctypes

    (context.folder / "holding").touch()
    ctypes.PyDLL(None).sleep(100)


def ignore_sigterm(context):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    (context.folder / "deaf").touch()
    time.sleep(100)
