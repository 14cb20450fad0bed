"""The fork server: imports the heavy libraries once, then forks, relays for and reaps every worker.

multiprocessing's own fork server would import the user's main script again in each child.
"""

import gc
import importlib
import os
import signal
import socket
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait

from reproductions.runner.messages import Message, receive, send
from reproductions.runner.system import die_with_parent, kill_group
from reproductions.runner.worker import work

# Every optimiser imports torch._dynamo, which takes seconds.
_PRELOADED = ("torch", "torch._dynamo", "lightning.pytorch", "datasets", "wandb", "reproductions.training")


def serve(descriptor: int, parent: int) -> None:
    # SLURM signals every process of a step, and this one must stay to report how the workers end.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    die_with_parent(True)
    if os.getppid() != parent:
        return
    gc.disable()
    for name in _PRELOADED:
        with suppress(Exception):  # a job that needs the library reports its error
            importlib.import_module(name)
    gc.freeze()  # the workers' collectors then neither scan nor copy the libraries' objects
    gc.enable()
    die_with_parent(False)  # from here on there are workers to take along
    _Server(Connection(descriptor), parent).run()
    os._exit(0)


class _Server:
    def __init__(self, control: Connection, parent: int) -> None:
        self.control = control
        self.parent = parent
        self.pids: dict[str, int] = {}
        self.channels: dict[str, Connection] = {}
        self.woken, self.waker = socket.socketpair()

    def run(self) -> None:
        self.waker.setblocking(False)
        signal.set_wakeup_fd(self.waker.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        send(self.control, {"type": "ready"})
        try:
            while os.getppid() == self.parent:
                readable = wait([self.control, self.woken, *self.channels.values()], timeout=1)
                if self.woken in readable:
                    self.woken.recv(4096)
                for worker in list(self.channels):
                    self._relay(worker)
                self._reap()
                if self.control in readable:
                    message = receive(self.control)
                    if message is None:
                        break
                    self._obey(message)
        finally:
            for pid in self.pids.values():
                kill_group(pid)
            for pid in self.pids.values():
                os.waitpid(pid, 0)

    def _obey(self, message: Message) -> None:
        worker = message["worker"]
        if message["type"] == "start":
            self._fork(worker, message["order"], self._descriptors(message["descriptors"]))
        elif worker in self.pids:
            os.kill(self.pids[worker], message["number"])

    def _descriptors(self, names: list[str]) -> dict[str, int]:
        if not names:
            return {}
        with socket.socket(fileno=os.dup(self.control.fileno())) as carrier:
            return dict(zip(names, socket.recv_fds(carrier, 1, len(names))[1], strict=True))

    def _fork(self, worker: str, order: Message, descriptors: dict[str, int]) -> None:
        channel, workers_end = Pipe(duplex=False)
        server = os.getpid()
        # Held back until the child has its own handlers, or an early request to stop would be ignored.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        pid = os.fork()
        if pid == 0:
            try:
                os.setpgid(0, 0)
                die_with_parent(True)
                signal.set_wakeup_fd(-1)
                for number in (signal.SIGTERM, signal.SIGINT, signal.SIGCHLD):
                    signal.signal(number, signal.SIG_DFL)
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
                self.woken.close()
                self.waker.close()
                for inherited in (self.control, channel, *self.channels.values()):
                    inherited.close()
                if os.getppid() == server:
                    work(order, workers_end, descriptors.get("listener"))
                    os._exit(0)
            finally:
                os._exit(1)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        with suppress(OSError):
            os.setpgid(pid, pid)
        workers_end.close()
        for descriptor in descriptors.values():
            os.close(descriptor)
        self.pids[worker], self.channels[worker] = pid, channel
        send(self.control, {"type": "started", "worker": worker, "pid": pid})

    def _relay(self, worker: str) -> None:
        while worker in self.channels and self.channels[worker].poll():
            message = receive(self.channels[worker])
            if message is None:
                self.channels.pop(worker).close()
            else:
                send(self.control, message | {"worker": worker})

    def _reap(self) -> None:
        for worker, pid in list(self.pids.items()):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                del self.pids[worker]
                kill_group(pid)  # its loaders and pools
                self._relay(worker)
                if worker in self.channels:
                    self.channels.pop(worker).close()
                code = os.waitstatus_to_exitcode(status)
                send(self.control, {"type": "exit", "worker": worker, "code": code})
