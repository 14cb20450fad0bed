"""`run_jobs`: sets up a node's part in the work, and leaves nothing running afterwards."""

import os
import signal
from collections.abc import Iterable

from reproductions._errors import UsageError
from reproductions._runner._failures import Interrupted
from reproductions._runner._job import Job
from reproductions._runner._resources import Resources
from reproductions._runner._schedule import nodes_for
from reproductions._runner._store import Store


def run_jobs(jobs: Iterable[Job], store: Store, resources: Resources) -> None:
    """Runs those of the jobs and their dependencies that are not done.

    The first failure stops the other jobs, which save their training, and is then raised.
    """
    unfinished = store.unfinished(jobs)
    if not unfinished:
        return
    if not hasattr(os, "fork"):
        raise UsageError("Running jobs needs Linux or macOS. On Windows, use WSL.")
    for job in unfinished:
        nodes_for(job, resources)  # refuses what cannot fit before anything starts
    store.create()
    _take_part(unfinished, store, resources)


def _take_part(jobs: list[Job], store: Store, resources: Resources) -> None:
    # Imported here so that --help, and a command with nothing to do, stay quick.
    from reproductions._runner._display import open_display
    from reproductions._runner._follower import lend_ranks
    from reproductions._runner._leader import Leader
    from reproductions._runner._messages import send
    from reproductions._runner._nodes import Link, announce_failure, disconnect, join
    from reproductions._runner._pool import Pool
    from reproductions._runner._signals import StopRequest, handling

    def joining_is_needless() -> bool:
        if stop.signal_number:
            raise Interrupted(stop.signal_number)
        return not store.unfinished(jobs)

    stop, pool = StopRequest(), Pool.shared()
    links: dict[int, Link] = {}
    with stop.listening(), handling([signal.SIGTSTP], pool.suspend):
        try:
            links = join(store, resources, joining_is_needless)
            if resources.leads:
                with open_display(len(jobs)) as display:
                    Leader(jobs, store, resources, pool, links, stop, display).run()
                for link in links.values():
                    send(link.connection, {"type": "finished", "keys": [job.key for job in jobs]})
            elif links:
                lend_ranks(jobs, store, resources, pool, links[0], stop)
        except BaseException as error:
            if resources.leads:
                announce_failure(links, error, store.path)
            disconnect(links)
            raise
        finally:
            if pool.workers:
                pool.close()
