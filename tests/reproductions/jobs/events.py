"""Makes something go wrong inside a training job, at a chosen moment.

The job's extra `events` lists [where, step, rank, action].
"""

import errno
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil

from tests.support.toy_jobs import wait_until


def happen(context, where, step):
    for *moment, action in context.extras.get("events", []):
        if moment == [where, step, context.rank]:
            _act(context, action)
            return action
    return None


def _act(context, action):
    match action.split(":"):
        case ["SIGTERM" | "SIGKILL" as name]:
            os.kill(os.getpid(), signal.Signals[name])
        case ["loaders-too", name]:
            assert psutil.Process().children()
            # From outside, since a loader leaves quietly when its own parent signals it.
            code = f"import os; os.killpg({os.getpgrp()}, {signal.Signals[name].value})"
            subprocess.run([sys.executable, "-S", "-c", code], process_group=0, check=True)
            time.sleep(0.5)  # for a loader to die of it
        case ["command", name]:
            os.kill(multiprocessing.parent_process().pid, signal.Signals[name])
            _await_stop()
        case ["await-stop"]:
            (context.folder / "waiting").touch()
            _await_stop()
        case ["an-hour-passes"]:
            clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 3600)
            sys.modules["lightning.pytorch.callbacks.model_checkpoint"].time = clock
        case ["pause"]:
            time.sleep(0.5)
        case ["fill-disk", spare]:
            _fill(context.folder / ".ballast", int(spare))


def _await_stop():
    wait_until(lambda: signal.getsignal(signal.SIGTERM).__self__.signal_number)


def _fill(path, spare):
    assert psutil.disk_usage(str(path.parent)).total < 2**24, "only a test's own small disk is filled"
    with path.open("wb", buffering=0) as ballast:
        try:
            while True:
                ballast.write(bytes(4096))
        except OSError as error:
            assert error.errno == errno.ENOSPC
        ballast.truncate(ballast.tell() - spare)
