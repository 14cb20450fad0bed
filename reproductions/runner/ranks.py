"""This node's ranks of one job, which torchrun's agent starts, numbers, watches and stops."""

import multiprocessing
import os
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from multiprocessing.queues import SimpleQueue

import torch
from lightning.pytorch.utilities import rank_zero_only
from torch.distributed.elastic.agent.server import WorkerSpec
from torch.distributed.elastic.agent.server.local_elastic_agent import LocalElasticAgent
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
from torch.distributed.elastic.rendezvous.static_tcp_rendezvous import StaticTCPRendezvous

from reproductions.job import JobContext
from reproductions.runner.failures import Failure, failure_of_exit
from reproductions.runner.signals import STOPS
from reproductions.runner.worker import Outcome, Task, run_rank
from reproductions.store.store import log_path

# A dead rank or node is noticed at once. This bounds only a wait for one that is alive and busy.
_TIMEOUT = timedelta(hours=2)
_SECONDS_TO_LINGER = 5


def run_ranks(task: Task, node: int, meeting: tuple[str, int], listener: socket.socket | None) -> Outcome:
    context, reports = task.context, multiprocessing.SimpleQueue()  # type: ignore[var-annotated]
    if meeting[0] == "127.0.0.1":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    # The command signals the ranks themselves: the agent would give them only 30 s to save.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)
    if listener:  # the rendezvous joins this server: a port that was merely free could be taken meanwhile
        _server = torch.distributed.TCPStore(
            *meeting,
            is_master=True,
            wait_for_workers=False,
            multi_tenant=True,
            master_listen_fd=listener.detach(),
        )
    rendezvous = StaticTCPRendezvous(*meeting, node, context.nodes, "job", _TIMEOUT.seconds)
    ranks = context.world_size // context.nodes
    spec = WorkerSpec("rank", ranks, rendezvous, entrypoint=_rank, args=(task, reports), max_restarts=0)
    result = LocalElasticAgent(spec, DefaultLogsSpecs(os.devnull), start_method="fork").run()
    failures = dict(iter(lambda: None if reports.empty() else reports.get(), None))  # by rank, earliest first
    for rank, ended in result.failures.items():
        if rank in failures:
            return next(iter(failures.values()))
        return failure_of_exit(ended.exitcode, task.label, log_path(context.folder, rank))
    return None if node else result.return_values[0]


def _rank(task: Task, reports: "SimpleQueue[tuple[int, Failure]]") -> Outcome:
    rank = int(os.environ["RANK"])
    outcome = run_rank(task, rank, int(os.environ["LOCAL_RANK"]), _joined)
    if isinstance(outcome, Failure):
        reports.put((rank, outcome))
        # The agent blames the first rank to exit, and ends the rest. That must be neither one that only lost
        # its connection to a dead rank, nor one that would cut rank 0's logging short.
        if rank or outcome.kind == "unexpected":
            time.sleep(_SECONDS_TO_LINGER)
        os._exit(1)
    return outcome


@contextmanager
def _joined(context: JobContext) -> Iterator[None]:
    rank_zero_only.rank = context.rank  # type: ignore[attr-defined]  # loggers read it before a Trainer exists
    gpu = None if context.device == "cpu" else torch.device(context.device)
    torch.distributed.init_process_group("nccl" if gpu else "gloo", timeout=_TIMEOUT, device_id=gpu)
    yield
    torch.distributed.barrier()  # a rank that left early would break connections that slower ones still read
    torch.distributed.destroy_process_group()
