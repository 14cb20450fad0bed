"""`run_jobs`: sets up a node's part in the work, and leaves nothing running afterwards."""

import os
import signal
from collections.abc import Callable, Iterable

from reproductions.errors import UsageError
from reproductions.runner.failures import Interrupted
from reproductions.runner.job import Job
from reproductions.runner.resources import Resources
from reproductions.runner.schedule import by_critical_path, nodes_for
from reproductions.runner.store import Store


def run_jobs(
    jobs: Iterable[Job],
    store: Store,
    resources: Resources,
    on_finished: Callable[[Job], Iterable[str]] | None = None,
    first: Iterable[Job] = (),
) -> None:
    """Runs those of the jobs and their dependencies that are not done.

    The jobs in `first` and their inputs go ahead of the longest chain. Node 0 calls `on_finished` as each job
    ends, and prints the lines that it returns.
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
    _take_part(by_critical_path(unfinished, first), store, resources, on_finished)


def _take_part(
    jobs: list[Job], store: Store, resources: Resources, on_finished: Callable[[Job], Iterable[str]] | None
) -> None:
    # Imported here so that --help, and a command with nothing to do, stay quick.
    from reproductions.runner.display import open_display
    from reproductions.runner.follower import lend_ranks
    from reproductions.runner.leader import Leader
    from reproductions.runner.messages import send
    from reproductions.runner.nodes import Link, announce_failure, disconnect, join
    from reproductions.runner.pool import Pool
    from reproductions.runner.signals import StopRequest, handling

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
                with open_display(jobs, resources.cores) as display:
                    Leader(jobs, store, resources, pool, links, stop, display, on_finished).run()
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
