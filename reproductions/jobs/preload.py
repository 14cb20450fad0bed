"""Imported by multiprocessing's fork server alone, so that no job pays for importing the libraries."""

import atexit
import gc
import importlib
import os
import signal
from contextlib import suppress

from reproductions.jobs import compat
from reproductions.jobs.system import die_with_parent

# No code that decides a job's outcome is here: the server may outlive an edit to it, as in a notebook.
_LIBRARIES = ("torch", compat.OPTIMISERS_IMPORT, "lightning.pytorch", "datasets", "wandb")
_RUNNER = ("reproductions.jobs.worker", "reproductions.jobs.ranks", "reproductions.training.checkpoints")

die_with_parent(True)  # until the imports are done, the server would not notice the command's end
_streams = {number: os.dup(number) for number in (1, 2)}
for _number in _streams:
    os.dup2(os.open(os.devnull, os.O_WRONLY), _number)
gc.disable()
for _name in (*_LIBRARIES, *_RUNNER):
    with suppress(Exception):  # a job that needs the library reports its error
        importlib.import_module(_name)
gc.freeze()  # the workers' collectors then neither scan nor copy the libraries' objects
gc.enable()
die_with_parent(False)
# A script that calls seqrepro may use this server too, and its processes must still print and hear signals.
for _number, _copy in _streams.items():
    os.dup2(_copy, _number)
    os.close(_copy)
os.register_at_fork(after_in_child=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, ()))
atexit.register(os._exit, 0)  # unloading the libraries takes a second
