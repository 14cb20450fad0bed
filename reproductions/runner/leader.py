"""Node 0's loop: starts jobs as they become ready, watches their ranks, and records what they return."""

import os
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait

from lightning_modules.plugins import loaded_plugins
from reproductions.errors import RunError
from reproductions.runner.attempt import Attempt
from reproductions.runner.display import Display
from reproductions.runner.failures import RESUME_HINT, Failure, Interrupted, root_cause
from reproductions.runner.job import Job
from reproductions.runner.messages import Message, receive, send
from reproductions.runner.nodes import LOOPBACK, Link, leader_address, listen
from reproductions.runner.pool import Pool
from reproductions.runner.resources import Resources
from reproductions.runner.schedule import Share, allocate, nodes_for
from reproductions.runner.signals import StopRequest
from reproductions.runner.store import Store


class Leader:
    def __init__(
        self,
        jobs: list[Job],
        store: Store,
        resources: Resources,
        pool: Pool,
        links: dict[int, Link],
        stop: StopRequest,
        display: Display,
        on_finished: Callable[[Job], Iterable[str]] | None,
    ) -> None:
        self.waiting = list(jobs)
        self.on_finished = on_finished
        self.running: dict[str, Attempt] = {}
        self.store, self.resources, self.pool, self.links = store, resources, pool, links
        self.stop, self.display = stop, display
        self.error: BaseException | None = None  # once set, nothing starts and what runs is stopped

    def run(self) -> None:
        try:
            while self.running or (self.waiting and self.error is None):
                if self.stop.signal_number:
                    self._wind_down(Interrupted(self.stop.signal_number))
                if self.stop.urgent:
                    break
                try:
                    self._advance()
                except Exception as error:
                    if self.pool.connection.closed:
                        raise
                    self._wind_down(error)
        finally:
            for attempt in self.running.values():
                os.close(attempt.lock)
        if self.stop.signal_number:
            raise Interrupted(self.stop.signal_number)
        if self.error:
            raise self.error

    def _advance(self) -> None:
        if self.error is None and self.pool.ready:
            self._start_ready_jobs()
        if self.running or self.waiting:
            self._listen()
        for attempt in list(self.running.values()):
            if attempt.alive:
                attempt.kill_if_overdue()
            else:
                self._conclude(attempt)

    def _wind_down(self, error: BaseException) -> None:
        if self.error is None:
            self.error = error
            if self.running and isinstance(error, Interrupted):
                hint = " Press Ctrl-C again to stop at once." if error.signal_number == signal.SIGINT else ""
                self.display.say(f"Stopping: saving what is in training.{hint}")
            for attempt in self.running.values():
                attempt.ask_to_stop()

    def _start_ready_jobs(self) -> None:
        unfinished = {*self.waiting, *(attempt.job for attempt in self.running.values())}
        ready = [job for job in self.waiting if unfinished.isdisjoint(job.inputs.values())]
        ready = [job for job in ready if self._has_its_nodes(job)]
        while ready:
            taken = [attempt.share for attempt in self.running.values()]
            if not allocate(ready, taken, self.resources, {}):
                return  # the usual case, decided without touching the disk
            kept = {job: threads for job in ready if (threads := self.store.resumed_threads(job))}
            shares = allocate(ready, taken, self.resources, kept)
            if not shares:
                return
            # One at a time, since a job that turns out to be another command's frees its share.
            job, share = next(iter(shares.items()))
            ready.remove(job)
            self._claim(job, share)

    def _has_its_nodes(self, job: Job) -> bool:
        nodes = range(1, nodes_for(job, self.resources))
        for node in nodes:
            if node not in self.links:
                raise RunError(_node_lost(node))
        return all(self.links[node].ready for node in nodes)

    def _claim(self, job: Job, share: Share) -> None:
        lock = self.store.try_lock(job)
        if lock is None:
            self.display.held_elsewhere(job)
            return
        with ExitStack() as unless_started:
            unless_started.callback(os.close, lock)
            self.waiting.remove(job)
            if self.store.is_done(job):
                self._announce(job, None)
                return
            self.store.begin(job, share.threads)
            attempt = self.running[job.key] = Attempt(job, self.store.folder(job), share, lock)
            unless_started.pop_all()
        self._start_ranks(attempt)
        self.display.started(job)

    def _start_ranks(self, attempt: Attempt) -> None:
        job, share, store = attempt.job, attempt.share, self.store
        order: Message = {
            "label": job.label,
            "function": job.function,
            "settings": job.settings,
            "extras": job.extras,
            "plugins": loaded_plugins(),
            "folder": str(attempt.folder.relative_to(store.path)),
            "inputs": {name: str(store.folder(x).relative_to(store.path)) for name, x in job.inputs.items()},
            "input_results": {name: store.result(needed) for name, needed in job.inputs.items()},
            "gpus": share.gpus,
            "threads": share.threads,
            "world_size": job.ranks,
            "nodes": share.nodes,
        }
        with ExitStack() as stack:
            # Workers inherit the lock, so that it outlasts a killed command for as long as they do.
            descriptors = [{"lock": attempt.lock} for _ in range(share.ranks)]
            if job.ranks > 1:
                # Rank 0 gets the socket itself: a port that was merely free could be taken meanwhile.
                order["address"] = leader_address() if share.nodes > 1 else LOOPBACK
                listener = stack.enter_context(listen(order["address"]))
                order["port"], descriptors[0]["listener"] = listener.getsockname()[1], listener.fileno()
            for rank in range(job.ranks):
                node, local_rank = divmod(rank, share.ranks)
                worker, own_order = attempt.worker(rank), order | {"rank": rank, "local_rank": local_rank}
                if node == 0:
                    self.pool.start(worker, own_order, store, self.resources, descriptors[rank])
                    attempt.alive[rank] = self.pool.connection
                else:
                    send(self.links[node].connection, {"type": "start", "worker": worker, "order": own_order})
                    attempt.alive[rank] = self.links[node].connection

    def _listen(self) -> None:
        wait([self.pool.connection, *(link.connection for link in self.links.values())], timeout=0.2)
        while self.pool.connection.poll():
            self._hear(self.pool.receive())
        for node, link in list(self.links.items()):
            while node in self.links and link.connection.poll():
                message = receive(link.connection)
                if message is None:
                    self._lose(node)
                elif message["type"] == "ready":
                    link.ready = True
                elif message["type"] == "stop":
                    self.stop.signal_number = self.stop.signal_number or message["number"]
                else:
                    self._hear(message)

    def _hear(self, message: Message) -> None:
        key, _, rank = message.get("worker", "").partition("/")
        if attempt := self.running.get(key):
            attempt.hear(int(rank), message)
            if message["type"] == "progress":
                self.display.progressed(attempt.job, message["done"], message["total"], message["note"])

    def _lose(self, node: int) -> None:
        connection = self.links.pop(node).connection
        connection.close()
        for attempt in self.running.values():
            for rank in [rank for rank, way in attempt.alive.items() if way is connection]:
                del attempt.alive[rank]
                if rank not in attempt.answered:
                    attempt.fail(Failure("killed", _node_lost(node)))

    def _conclude(self, attempt: Attempt) -> None:
        job, seconds = attempt.job, time.monotonic() - attempt.began
        del self.running[job.key]
        try:
            if attempt.result is not None:  # rank 0 answers only after every rank has returned
                self.store.finish(job, attempt.result, seconds)
                self._announce(job, seconds)
                return
            self.display.stopped(job)
            if attempt.failures:
                self._wind_down(root_cause(attempt.failures).to_exception())
            with suppress(RunError):  # on a full disk, which has been reported
                self.store.add_seconds(job, seconds)
        finally:
            os.close(attempt.lock)

    def _announce(self, job: Job, seconds: float | None) -> None:
        self.display.finished(job, seconds)
        for text in self.on_finished(job) if self.on_finished else ():
            for line in text.split("\n"):
                self.display.say(line)


def _node_lost(node: int) -> str:
    return f"Node {node} has gone. {RESUME_HINT}"
