"""A node other than node 0: relays between node 0 and its own fork server until the jobs are done."""

from multiprocessing.connection import wait

from reproductions.errors import RunError
from reproductions.runner.failures import RESUME_HINT, Failure, Interrupted
from reproductions.runner.job import Job
from reproductions.runner.messages import receive, send
from reproductions.runner.nodes import Link
from reproductions.runner.pool import Pool
from reproductions.runner.resources import Resources
from reproductions.runner.signals import StopRequest
from reproductions.runner.store import Store


def lend_ranks(
    jobs: list[Job], store: Store, resources: Resources, pool: Pool, link: Link, stop: StopRequest
) -> None:
    leader = link.connection
    awaited = {job.key for job in jobs}
    stop_forwarded = False
    if pool.ready:
        send(leader, {"type": "ready"})
    while awaited:
        if stop.signal_number and not stop_forwarded:
            send(leader, {"type": "stop", "number": stop.signal_number})
            stop_forwarded = True
        if stop.urgent or (stop.signal_number and not pool.workers):
            raise Interrupted(stop.signal_number)

        readable = wait([pool.connection, leader], timeout=1)
        if not readable and not pool.workers and not store.unfinished(jobs):
            return
        if pool.connection in readable:
            send(leader, pool.receive())
        if leader not in readable:
            continue
        message = receive(leader)
        if message is None:
            if not store.unfinished(jobs):
                return
            raise RunError(f"Node 0 has gone, so node {resources.node_rank} stops too. {RESUME_HINT}")
        if message["type"] == "start":
            pool.start(message["worker"], message["order"], store, resources, {})
        elif message["type"] == "signal":
            send(pool.connection, message)
        elif message["type"] == "finished":
            awaited -= set(message["keys"])
        elif message["type"] == "failed":
            raise Failure(**message["failure"]).to_exception()
