"""Decides which job starts next, and with how many threads and which GPUs."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from reproductions.errors import UsageError
from reproductions.job import Job, with_dependencies
from reproductions.runner.resources import Resources


@dataclass(frozen=True)
class Share:
    """What one job holds on each of its nodes."""

    nodes: int
    ranks: int
    threads: int  # of each rank
    cores: int
    memory: int
    gpus: tuple[int, ...] = ()


def by_critical_path(jobs: Sequence[Job], first: Iterable[Job] = ()) -> list[Job]:
    """Sorts jobs, given inputs first: what `first` needs, then by the longest chain that each begins."""
    after = dict.fromkeys(jobs, 0.0)
    for job in reversed(jobs):
        for needed in job.inputs.values():
            if needed in after:
                after[needed] = max(after[needed], job.seconds + after[job])
    urgent = set(with_dependencies(first))
    return sorted(jobs, key=lambda job: (job not in urgent, -(job.seconds + after[job])))


def nodes_for(job: Job, resources: Resources) -> int:
    nodes = resources.nodes if job.ranks > resources.devices else 1
    if job.ranks % nodes or (_uses_gpus(job, resources) and job.ranks // nodes > resources.devices):
        raise UsageError(
            f"'{job.label}' needs {job.ranks} ranks, which do not fit "
            f"--devices {resources.devices} and --nodes {resources.nodes}."
        )
    return nodes


def allocate(
    ready: Sequence[Job], running: Sequence[Share], resources: Resources, kept_threads: Mapping[Job, int]
) -> dict[Job, Share]:
    """Shares for those of the ready jobs, most urgent first, that can start now."""
    shares: dict[Job, Share] = {}
    for job in ready:
        share = _smallest_share(job, [*running, *shares.values()], resources, kept_threads.get(job))
        if share:
            shares[job] = share

    # Cores that no ready job can use become further threads.
    spare = resources.cores - sum(share.cores for share in [*running, *shares.values()])
    elastic = [job for job in shares if job.needs == "device" and job not in kept_threads]
    ranks = sum(shares[job].ranks for job in elastic)
    if spare > 0 and ranks:
        threads = min(1 + spare // ranks, resources.max_threads)
        for job in elastic:
            if not shares[job].gpus:
                shares[job] = replace(shares[job], threads=threads, cores=threads * shares[job].ranks)
    return shares


def _smallest_share(job: Job, taken: list[Share], resources: Resources, threads: int | None) -> Share | None:
    if resources.jobs and len(taken) >= resources.jobs:
        return None
    nodes = nodes_for(job, resources)
    ranks = job.ranks // nodes
    if _uses_gpus(job, resources):
        gpus = _free_gpus(job, ranks, taken, resources)
        return Share(nodes, ranks, 1, min(ranks, resources.cores), job.memory, gpus) if gpus else None

    # A job too large for the machine still gets its chance, alone.
    memory = job.memory * ranks
    in_use = sum(share.memory for share in taken if not share.gpus)
    if taken and resources.memory and memory + in_use > resources.memory:
        return None
    free = resources.cores - sum(share.cores for share in taken)
    if job.needs == "all-cores":
        # Waiting for the very last core would leave the others idle for as long as a model trains.
        return (
            Share(nodes, ranks, max(free // ranks, 1), free, memory) if 2 * free >= resources.cores else None
        )
    threads = threads or 1
    cores = min(threads * ranks, resources.cores)
    overbooked = resources.jobs is not None and resources.jobs > resources.cores
    return Share(nodes, ranks, threads, cores, memory) if cores <= free or overbooked else None


def _free_gpus(job: Job, count: int, taken: list[Share], resources: Resources) -> tuple[int, ...]:
    """Jobs share a GPU only when --jobs asks for more of them than there are GPUs."""
    places = -(-(resources.jobs or 1) // resources.devices)
    load = Counter(gpu for share in taken for gpu in share.gpus)

    def has_room(gpu: int) -> bool:
        memory = job.memory + sum(share.memory for share in taken if gpu in share.gpus)
        return not load[gpu] or (load[gpu] < places and memory <= (resources.gpu_memory or memory))

    free = sorted(filter(has_room, range(resources.devices)), key=lambda gpu: load[gpu])
    return tuple(free[:count]) if len(free) >= count else ()


def _uses_gpus(job: Job, resources: Resources) -> bool:
    return resources.accelerator == "cuda" and job.needs == "device"
