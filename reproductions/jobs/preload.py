"""Imported by multiprocessing's fork server alone, so that no job pays for importing the libraries."""

import atexit
import gc
import importlib
import os
import signal
from contextlib import suppress

# No code that decides a job's outcome is here: the server may outlive an edit to it, as in a notebook.
# Every optimiser imports torch._dynamo at its first use, which takes seconds.
_TORCH = ("torch._dynamo", "torch.distributed.launcher.api", "lightning.pytorch")

gc.disable()
for _name in (*_TORCH, "datasets", "wandb", "sacrebleu", "sacremoses", "reproductions.jobs.work"):
    with suppress(Exception):  # a job that needs the library reports its error
        importlib.import_module(_name)
gc.freeze()  # the jobs' collectors then neither scan nor copy the libraries' objects
gc.enable()
# The server holds signals back. A script that calls seqrepro may use it too, and its processes must not.
os.register_at_fork(after_in_child=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, ()))
atexit.register(os._exit, 0)  # unloading the libraries takes a second
