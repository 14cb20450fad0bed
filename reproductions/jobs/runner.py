"""A job is one call of its named function. `run_jobs` makes these calls, each in a fresh process."""

import json
import os
from collections.abc import Callable, Iterable
from pkgutil import resolve_name
from typing import Any

from reproductions.errors import UsageError
from reproductions.jobs.job import Job, JobContext, to_json, with_dependencies
from reproductions.jobs.resources import Resources
from reproductions.jobs.schedule import by_critical_path, nodes_for
from reproductions.jobs.signals import StopRequest
from reproductions.jobs.store import Store


def call_job(function: str, context: JobContext) -> dict[str, Any] | None:
    """What each rank of a job does. For a model, `function` is "reproductions.training.job:train"."""
    result = resolve_name(function)(context)
    if context.rank != 0:
        return None
    if not isinstance(result, dict):
        raise TypeError(f"{function} returned {type(result).__name__}, not dict")
    return json.loads(to_json(result))


def run_jobs(
    jobs: Iterable[Job],
    store: Store,
    resources: Resources,
    on_finished: Callable[[Job], Iterable[str]] | None = None,
    first: Iterable[Job] = (),
) -> None:
    """Runs those of the jobs and their dependencies that are not done, and leaves no process behind.

    The jobs in `first` and their inputs go ahead of the longest chain. Node 0 calls `on_finished` as each job
    ends, and prints the lines that it returns. The first failure stops the other jobs, which save their
    training, and is then raised.
    """
    jobs = with_dependencies(jobs)
    waiting = by_critical_path(store.unfinished(jobs), first)
    if not waiting:
        return
    if not hasattr(os, "fork"):
        raise UsageError("Running jobs needs Linux or macOS. On Windows, use WSL.")
    for job in waiting:
        nodes_for(job, resources)  # refuses what cannot fit before anything starts
    store.create()
    store.read_code(jobs)
    # These need Unix, and are slow to import for --help or a command with nothing to do.
    from reproductions.jobs.attempt import Attempts
    from reproductions.jobs.cluster import Cluster
    from reproductions.jobs.display import Display
    from reproductions.jobs.leader import Leader

    stop = StopRequest()
    attempts = Attempts(call_job, store, resources)
    with stop.listening(), attempts.following_ctrl_z(), Cluster(jobs, store, resources, stop) as cluster:
        try:
            if not cluster.join():
                return
            if resources.leads:
                with Display(waiting, resources.cores) as display:
                    Leader(waiting, attempts, store, resources, cluster, stop, display, on_finished).run()
            else:
                cluster.lend_ranks(attempts)
        finally:
            stop.at_once = False
            attempts.end_all()
            stop.obey()
