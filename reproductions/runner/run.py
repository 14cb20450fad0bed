"""`run_jobs`: sets up a node's part in the work, and leaves nothing running afterwards."""

import os
import signal
from collections.abc import Callable, Iterable

from reproductions.errors import UsageError
from reproductions.job import Job, with_dependencies
from reproductions.runner.resources import Resources
from reproductions.runner.schedule import by_critical_path, nodes_for
from reproductions.store.store import Store


def run_jobs(
    jobs: Iterable[Job],
    store: Store,
    resources: Resources,
    on_finished: Callable[[Job], Iterable[str]] | None = None,
    first: Iterable[Job] = (),
) -> None:
    """Runs those of the jobs and their dependencies that are not done.

    The jobs in `first` and their inputs go ahead of the longest chain. Node 0 calls `on_finished` as each job
    ends, and prints the lines that it returns. The first failure stops the other jobs, which save their
    training, and is then raised.
    """
    jobs = with_dependencies(jobs)
    if not (waiting := by_critical_path(store.unfinished(jobs), first)):
        return
    if not hasattr(os, "fork"):
        raise UsageError("Running jobs needs Linux or macOS. On Windows, use WSL.")
    for job in waiting:
        nodes_for(job, resources)  # refuses what cannot fit before anything starts
    store.create()
    store.read_code(jobs)
    # Imported here so that --help, and a command with nothing to do, stay quick.
    from reproductions.runner.attempt import Attempt
    from reproductions.runner.display import Display
    from reproductions.runner.leader import Leader
    from reproductions.runner.nodes import Nodes
    from reproductions.runner.signals import StopRequest, handling

    def suspend(*_: object) -> None:
        """Ctrl-Z reaches only the terminal's process group, and each job has its own."""
        for attempt in running.values():
            attempt.signal_all(signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGSTOP)
        for attempt in running.values():
            attempt.signal_all(signal.SIGCONT)

    running: dict[str, Attempt] = {}
    stop = StopRequest()
    with stop.listening(), handling([signal.SIGTSTP], suspend), Nodes(jobs, store, resources, stop) as nodes:
        try:
            if not nodes.join(needless=lambda: not store.unfinished(jobs)):
                return
            if not resources.leads:
                return nodes.lend_ranks(running)
            with Display(waiting, resources.cores) as display:
                Leader(waiting, running, store, resources, nodes, stop, display, on_finished).run()
        finally:
            stop.at_once = False
            for attempt in running.values():
                attempt.end()
                attempt.lock.close()
            stop.obey()
