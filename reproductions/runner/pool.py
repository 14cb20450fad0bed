"""The orchestrator's handle on its node's fork server, which lasts until the command ends."""

import atexit
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Pipe
from pathlib import Path
from types import FrameType

from reproductions.errors import RunError
from reproductions.runner.failures import RESUME_HINT
from reproductions.runner.launcher import without_launcher_variables
from reproductions.runner.messages import Message, receive, send
from reproductions.runner.resources import Resources
from reproductions.runner.store import Store
from reproductions.runner.system import kill_group

_BOOTSTRAP = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from reproductions.runner.server import serve; serve(int(sys.argv[2]), int(sys.argv[3]))"
)
# Neither threads nor CUDA survive a fork, so the server's imports must start none.
_FORK_SAFE = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",
    "PYTHONIOENCODING": "utf-8:backslashreplace",
}


class Pool:
    _shared: "Pool | None" = None

    @classmethod
    def shared(cls) -> "Pool":
        if cls._shared is None or cls._shared.process.poll() is not None:
            cls._shared = cls()
        return cls._shared

    def __init__(self) -> None:
        try:
            self._output = tempfile.TemporaryFile()  # noqa: SIM115
        except OSError as error:
            raise RunError(f"Cannot write a temporary file, so the disk may be full: {error}") from error
        self.connection, servers_end = Pipe()
        self.ready = False
        self.workers: dict[str, int | None] = {}  # the pid, once known
        arguments = [json.dumps(_import_path()), str(servers_end.fileno()), str(os.getpid())]
        with servers_end:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _BOOTSTRAP, *arguments],
                env=without_launcher_variables() | _FORK_SAFE,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[servers_end.fileno()],
                process_group=0,  # it must outlive a kill of the command's group, to end the workers
            )
        atexit.register(self.close)

    def start(
        self, worker: str, order: Message, store: Store, resources: Resources, descriptors: Mapping[str, int]
    ) -> None:
        """Completes the order with what is particular to this node."""
        gpus = resources.gpus or tuple(map(str, range(resources.devices)))
        order = order | {
            "store": str(store.path),
            "gpus": [gpus[index] for index in order["gpus"]],
            "cwd": str(Path.cwd()),
            "path": _import_path(),
            "environment": without_launcher_variables(),
        }
        message = {"type": "start", "worker": worker, "order": order, "descriptors": list(descriptors)}
        send(self.connection, message)
        self.workers[worker] = None
        if descriptors:
            with suppress(OSError), socket.socket(fileno=os.dup(self.connection.fileno())) as carrier:
                # Not multiprocessing's sendfds, which may wait for an answer among the server's messages.
                socket.send_fds(carrier, [b"\0"], list(descriptors.values()))

    def receive(self) -> Message:
        message = receive(self.connection)
        if message is None:
            self._output.seek(0)
            last_words = self._output.read().decode(errors="replace").strip().splitlines()[-1:]
            self.close()
            cause = "".join(last_words) if self.process.returncode > 0 else "it was killed"
            raise RunError(f"The process that starts the workers has ended ({cause}). {RESUME_HINT}")
        if message["type"] == "ready":
            self.ready = True
        elif message["type"] == "started":
            self.workers[message["worker"]] = message["pid"]
        elif message["type"] == "exit":
            del self.workers[message["worker"]]
        return message

    def suspend(self, number: int, frame: FrameType | None) -> None:
        """Ctrl-Z reaches only the terminal's process group, and each worker has its own."""
        self._signal_workers(signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGSTOP)
        self._signal_workers(signal.SIGCONT)

    def close(self) -> None:
        """Ends the server and every worker, at once."""
        atexit.unregister(self.close)
        self._signal_workers(signal.SIGKILL)
        self.workers.clear()
        self.connection.close()
        self._output.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(10 if self.ready else 0)
        self.process.kill()
        self.process.wait()

    def _signal_workers(self, number: int) -> None:
        for pid in filter(None, self.workers.values()):
            kill_group(pid, number)


def _import_path() -> list[str]:
    return [str(Path(entry).absolute()) for entry in sys.path]
