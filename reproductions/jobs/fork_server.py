"""multiprocessing's fork server, which imports torch once for all of a command's processes."""

import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from multiprocessing import forkserver, resource_tracker, util
from unittest.mock import patch

from reproductions.errors import RunError
from reproductions.jobs.job import RESUME_HINT

STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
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
_SPINS = "3000"
_starting = threading.Lock()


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
