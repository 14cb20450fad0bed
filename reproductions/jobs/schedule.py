"""Decides which job starts next, and with how many threads and which GPUs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from reproductions.errors import UsageError
from reproductions.jobs.job import Job, with_dependencies
from reproductions.jobs.resources import Resources

# A small model leaves its GPU idle while the host launches kernels, so several take turns on one.
_SMALL_JOB_BYTES = 4 << 30
_SMALL_JOBS_PER_GPU = 4
_HOST_BYTES_PER_GPU_JOB = 3 << 30  # torch and CUDA's libraries, and the data


@dataclass(frozen=True)
class Allocation:
    """What one job holds on each of its nodes."""

    nodes: int
    ranks: int
    threads: int  # of each rank
    cores: int
    memory: int  # of each of its GPUs, if it has any, or else of the host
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


def jobs_at_once(job: Job, resources: Resources) -> int:
    """How many jobs like this one run side by side."""
    taken: list[Allocation] = []
    while allocation := _smallest_allocation(job, taken, resources):
        taken.append(allocation)
    return len(taken)


def allocate(
    ready: Sequence[Job], running: Sequence[Allocation], resources: Resources, kept_threads: Mapping[Job, int]
) -> dict[Job, Allocation]:
    """Allocations for those of the ready jobs, most urgent first, that can start now."""
    chosen: dict[Job, Allocation] = {}
    for job in ready:
        taken = [*running, *chosen.values()]
        if allocation := _smallest_allocation(job, taken, resources, kept_threads.get(job, 1)):
            chosen[job] = allocation

    # Cores that no ready job can use become further threads.
    spare = resources.cores - sum(allocation.cores for allocation in [*running, *chosen.values()])
    elastic = [job for job in chosen if job.needs == "device" and job not in kept_threads]
    ranks = sum(chosen[job].ranks for job in elastic)
    if spare > 0 and ranks:
        threads = min(1 + spare // ranks, resources.max_threads)
        for job in elastic:
            if not chosen[job].gpus:
                chosen[job] = replace(chosen[job], threads=threads, cores=threads * chosen[job].ranks)
    return chosen


def _smallest_allocation(
    job: Job, taken: list[Allocation], resources: Resources, threads: int = 1
) -> Allocation | None:
    if resources.jobs and len(taken) >= resources.jobs:
        return None
    nodes = nodes_for(job, resources)
    if nodes > 1 and any(other.nodes > 1 for other in taken):
        return None  # the other nodes join one job at a time
    ranks = job.ranks // nodes
    if _uses_gpus(job, resources):
        wanted = Allocation(nodes, ranks, 1, min(ranks, resources.cores), job.memory)
        gpus = [gpu for gpu in range(resources.devices) if _fits_on_gpu(wanted, gpu, taken, resources)]
        gpus.sort(key=lambda gpu: sum(gpu in other.gpus for other in taken))
        return replace(wanted, gpus=tuple(gpus[:ranks])) if len(gpus) >= ranks else None

    # A job too large for the machine still gets its chance, alone.
    memory = job.memory * ranks
    in_use = sum(other.memory for other in taken if not other.gpus)
    if taken and resources.memory and memory + in_use > resources.memory:
        return None
    free = resources.cores - sum(other.cores for other in taken)
    if job.needs == "all-cores":
        # Waiting for the very last core would leave the others idle for as long as a model trains.
        if 2 * free < resources.cores:
            return None
        return Allocation(nodes, ranks, max(free // ranks, 1), free, memory)
    cores = min(threads * ranks, resources.cores)
    overbooked = resources.jobs is not None and resources.jobs > resources.cores
    return Allocation(nodes, ranks, threads, cores, memory) if cores <= free or overbooked else None


def _fits_on_gpu(wanted: Allocation, gpu: int, taken: list[Allocation], resources: Resources) -> bool:
    together = [wanted, *(other for other in taken if gpu in other.gpus)]
    if len(together) == 1:
        return True
    memory = sum(allocation.memory for allocation in together)
    if resources.jobs and resources.jobs > resources.devices:  # the user asks for sharing
        places = math.ceil(resources.jobs / resources.devices)
        return len(together) <= places and memory <= (resources.gpu_memory or memory)
    return (
        not resources.exclusive_gpus
        and len(together) <= _SMALL_JOBS_PER_GPU
        and all(_is_small(allocation) for allocation in together)
        and memory <= resources.gpu_memory / 2  # these are estimates
        and sum(other.cores for other in taken) < resources.cores
        and (len(taken) + 1) * _HOST_BYTES_PER_GPU_JOB <= (resources.memory or math.inf)
    )


def _is_small(allocation: Allocation) -> bool:
    """Ranks wait for each other at every step, so a job that has several never counts as small."""
    return allocation.ranks * allocation.nodes == 1 and 0 < allocation.memory <= _SMALL_JOB_BYTES


def _uses_gpus(job: Job, resources: Resources) -> bool:
    return job.needs == "device" and (resources.accelerator == "cuda" or bool(resources.gpus))
