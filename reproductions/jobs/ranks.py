"""This node's ranks of one job, which torchrun's agent starts, numbers, watches and stops."""

import multiprocessing
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from multiprocessing.queues import SimpleQueue

import torch
from torch.distributed.elastic.agent.server import WorkerSpec
from torch.distributed.elastic.agent.server.local_elastic_agent import LocalElasticAgent
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
from torch.distributed.elastic.rendezvous.static_tcp_rendezvous import StaticTCPRendezvous

from reproductions.jobs import compat
from reproductions.jobs.failures import Answer, Failure, failure_of_exit
from reproductions.jobs.job import JobContext
from reproductions.jobs.job_folder import log_path
from reproductions.jobs.signals import STOPS

# A dead rank or node is noticed at once. This bounds only a wait for one that is alive and busy.
_TIMEOUT = timedelta(hours=2)
_SECONDS_TO_LINGER = 5


def run_ranks(
    run_rank: Callable[
        ..., Answer
    ],  # of the rank, the local rank, and a context manager that joins the others
    label: str,
    context: JobContext,
    node: int,
    rendezvous: tuple[str, int],
    listener: socket.socket | None,
) -> Answer:
    if rendezvous[0] == "127.0.0.1":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    # The command signals the ranks themselves: the agent would give them only 30 s to save.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)
    if listener:  # the rendezvous joins this server: a port that was merely free could be taken meanwhile
        _server = torch.distributed.TCPStore(
            *rendezvous,
            is_master=True,
            wait_for_workers=False,
            multi_tenant=True,
            master_listen_fd=listener.detach(),
        )
    handler = StaticTCPRendezvous(*rendezvous, node, context.nodes, "job", _TIMEOUT.seconds)
    reports: SimpleQueue[tuple[int, Failure]] = multiprocessing.SimpleQueue()
    ranks = context.world_size // context.nodes
    spec = WorkerSpec("rank", ranks, handler, entrypoint=_rank, args=(run_rank, reports), max_restarts=0)
    result = LocalElasticAgent(spec, DefaultLogsSpecs(os.devnull), start_method="fork").run()
    if not result.failures:
        return result.return_values[0] if node == 0 else None

    reported = []  # the earliest first, which is the cause of the others
    while not reports.empty():
        reported.append(reports.get())
    rank, ended = next(iter(result.failures.items()))
    if rank in dict(reported):
        return reported[0][1]
    return failure_of_exit(ended.exitcode, label, log_path(context.folder, rank))


def _rank(run_rank: Callable[..., Answer], reports: "SimpleQueue[tuple[int, Failure]]") -> Answer:
    rank = int(os.environ["RANK"])
    answer = run_rank(rank, int(os.environ["LOCAL_RANK"]), _joined)
    if isinstance(answer, Failure):
        reports.put((rank, answer))
        # The agent blames the first rank to exit, and ends the rest. That must be neither one that only lost
        # its connection to a dead rank, nor one that would cut rank 0's logging short.
        if rank or answer.kind == "unexpected":
            time.sleep(_SECONDS_TO_LINGER)
        os._exit(1)
    return answer


@contextmanager
def _joined(context: JobContext) -> Iterator[None]:
    compat.set_lightning_rank(context.rank)  # loggers read it before a Trainer exists
    gpu = None if context.device == "cpu" else torch.device(context.device)
    torch.distributed.init_process_group("nccl" if gpu else "gloo", timeout=_TIMEOUT, device_id=gpu)
    yield
    torch.distributed.barrier()  # a rank that left early would break connections that slower ones still read
    torch.distributed.destroy_process_group()
