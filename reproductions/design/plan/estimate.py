"""`estimate`: the time, memory and disk that some jobs take on a machine. It reads and writes nothing."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from reproductions.design.plan.costs import CORE_FLOPS, PROCESS_BYTES, Model, Step
from reproductions.design.plan.machine import Machine
from reproductions.jobs.job import Job, with_dependencies
from reproductions.jobs.resources import Resources
from reproductions.jobs.schedule import jobs_at_once

DAY = 86_400
# A step launches thousands of small kernels, however many GPUs share it. This has never been measured.
_GPU_STEP_SECONDS = 0.03
_THREADS_EXPONENT = 0.4  # n threads speed a narrow recurrent network up by about n to this power
_WORTH_TIMING_SECONDS = 120  # timing takes about ten
_LONGEST_TIMED_STEP_SECONDS = 3


@dataclass(frozen=True)
class Plan:
    machine: Machine
    jobs: list[Job]  # with all that they need, inputs first
    pending: list[Job]  # those that have yet to run
    models: dict[Job, Model]  # for each training job
    ranks: int  # of each model
    seconds: float
    training_flops: float
    weights: int  # of the largest model
    memory_per_device_bytes: int
    store_disk_bytes: int
    reduced_bytes_per_step: int


def estimate(
    jobs: Iterable[Job],
    done: Collection[Job],
    models: Mapping[Job, Model],
    output_bytes: Mapping[Job, int],
    machine: Machine,
) -> Plan:
    """`output_bytes` has the disk that a job other than training keeps, where that is worth counting."""
    jobs = with_dependencies(jobs)
    pending = [job for job in jobs if job not in done]
    models = {job: models[job] for job in jobs if job in models}
    to_train = {job: models[job] for job in pending if job in models}
    ranks = max((job.ranks for job in models), default=1)
    resources = machine.resources
    return Plan(
        machine=machine,
        jobs=jobs,
        pending=pending,
        models=models,
        ranks=ranks,
        seconds=_on_gpus(pending, models, ranks, machine)
        if resources.gpus
        else _on_cores(pending, resources),
        training_flops=sum(model.steps * model.step_flops for model in to_train.values()),
        weights=max((model.size.weights for model in models.values()), default=0),
        memory_per_device_bytes=max((job.memory or PROCESS_BYTES for job in pending), default=0),
        store_disk_bytes=sum(output_bytes.get(job, 0) for job in pending) + _model_disk(to_train, resources),
        reduced_bytes_per_step=max(model.reduced_bytes for model in models.values()) if ranks > 1 else 0,
    )


def steps_worth_timing(plan: Plan, always: bool) -> list[Step]:
    """None for a run that is over in a moment, or for one that the machine is plainly too slow for."""
    machine = plan.machine
    seconds = {
        job: _gpu_seconds(job, model, machine) if machine.resources.gpus else job.seconds
        for job, model in plan.models.items()
        if always or job in plan.pending
    }
    total = sum(seconds.values())
    too_long = total > DAY and not machine.resources.gpus
    if not machine.can_be_timed or (not always and (total < _WORTH_TIMING_SECONDS or too_long)):
        return []
    models = plan.models
    return [
        models[job].step for job in seconds if seconds[job] / models[job].steps < _LONGEST_TIMED_STEP_SECONDS
    ]


def _model_disk(to_train: Mapping[Job, Model], resources: Resources) -> int:
    """Checkpoints go when their job ends, so only the models that train at once have them."""
    at_once = max((jobs_at_once(job, resources) for job in to_train), default=1)
    checkpoints = sorted(model.stored_bytes - 4 * model.size.weights for model in to_train.values())
    return sum(4 * model.size.weights for model in to_train.values()) + sum(checkpoints[-at_once:])


def _on_cores(pending: list[Job], resources: Resources) -> float:
    ranks = max((job.ranks for job in pending), default=1)
    at_once = min(resources.jobs or resources.cores, max(1, resources.cores // ranks))
    durations = [job.seconds / job.ranks for job in pending]
    longest = max(durations, default=0)
    # Cores that no long job needs become threads of those that run.
    long_jobs = max(1, sum(seconds > longest / 4 for seconds in durations))
    threads = min(max(1, resources.cores // (ranks * min(at_once, long_jobs))), resources.max_threads)
    return _in_turns(durations, at_once) / threads**_THREADS_EXPONENT


def _on_gpus(pending: list[Job], models: Mapping[Job, Model], ranks: int, machine: Machine) -> float:
    """Small jobs may share a GPU. What that gains is unknown, so it is not counted."""
    resources = machine.resources
    at_once = max(1, len(resources.gpus) * resources.nodes // ranks)
    on_gpus = [_gpu_seconds(job, models.get(job), machine) for job in pending if job.needs == "device"]
    on_cores = sum(job.seconds for job in pending if job.needs != "device")
    return _in_turns(on_gpus, min(at_once, resources.jobs or at_once)) + on_cores / resources.cores


def _gpu_seconds(job: Job, model: Model | None, machine: Machine) -> float:
    arithmetic = job.seconds * CORE_FLOPS / (machine.card.flops * job.ranks)
    if model is None:
        return arithmetic
    if timed := machine.step_seconds.get(model.step):
        # More ranks divide the arithmetic, but each of them still launches every kernel.
        step = max(timed / job.ranks, min(timed, _GPU_STEP_SECONDS))
        besides_steps = max(0.0, 1 - model.steps * model.assumed_step_seconds / job.seconds)
        working = model.steps * step + besides_steps * arithmetic
    else:
        working = max(arithmetic, model.steps * _GPU_STEP_SECONDS)
    sent = 2 * (job.ranks - 1) / job.ranks * model.reduced_bytes  # by each rank of a ring
    return working + model.steps * sent / machine.card.link_bytes_per_second


def _in_turns(durations: list[float], at_once: int) -> float:
    """The longest job goes first, to whichever place is free."""
    ends = [0.0] * min(at_once, len(durations))
    for seconds in sorted(durations, reverse=True):
        ends[ends.index(min(ends))] += seconds
    return max(ends, default=0.0)
