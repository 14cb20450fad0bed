"""The time, memory and disk that some jobs take on a machine, and the steps that fit a given time."""

import hashlib
import json
import shutil
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import PositiveInt
from rich.filesize import decimal

from reports.words import duration
from reproductions.design.costs import CORE_FLOPS, PROCESS_BYTES, Model, Step
from reproductions.design.machine import Machine
from reproductions.errors import UsageError
from reproductions.jobs.job import Job, with_dependencies
from reproductions.jobs.records import Record
from reproductions.jobs.resources import Resources
from reproductions.jobs.schedule import jobs_at_once

DAY = 86_400
# A step launches thousands of small kernels, however many GPUs share it. This has never been measured.
_GPU_STEP_SECONDS = 0.03
_THREADS_EXPONENT = 0.4  # n threads speed a narrow recurrent network up by about n to this power
_WORTH_TIMING_SECONDS = 120  # timing takes about ten
_LONGEST_TIMED_STEP_SECONDS = 3
FILLED_SHARE = 0.85  # of --hours; the rest is for the estimate's error
_MOST_STEPS = 10**8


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
        seconds=_seconds(pending, models, machine),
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
    checkpoints = sorted(model.checkpoint_bytes for model in to_train.values())
    return sum(4 * model.size.weights for model in to_train.values()) + sum(checkpoints[-at_once:])


def _seconds(pending: list[Job], models: Mapping[Job, Model], machine: Machine) -> float:
    """Jobs take turns on the cores or the GPUs. What small jobs gain by sharing a GPU is not counted."""
    resources, ranks = machine.resources, max((job.ranks for job in pending), default=1)
    places = max(1, (len(resources.gpus) * resources.nodes or resources.cores) // ranks)
    at_once = min(resources.jobs or places, places)
    if resources.gpus:
        durations = [_gpu_seconds(job, models.get(job), machine) for job in pending if job.needs == "device"]
        on_cores = sum(job.seconds for job in pending if job.needs != "device")
        return _in_turns(durations, at_once) + on_cores / resources.cores
    durations = [job.seconds / job.ranks for job in pending]
    # Cores that no long job needs become threads of those that run.
    long_jobs = max(1, sum(seconds > max(durations) / 4 for seconds in durations))
    threads = min(max(1, resources.cores // (ranks * min(at_once, long_jobs))), resources.max_threads)
    return _in_turns(durations, at_once) / threads**_THREADS_EXPONENT


def _gpu_seconds(job: Job, model: Model | None, machine: Machine) -> float:
    arithmetic = job.seconds * CORE_FLOPS / machine.card.flops
    if model is None:
        return arithmetic
    step = machine.step_seconds.get(model.step) or max(arithmetic / model.steps, _GPU_STEP_SECONDS)
    # More ranks divide the arithmetic, but each of them still launches every kernel.
    return model.steps * max(step / job.ranks, min(step, _GPU_STEP_SECONDS))


def _in_turns(durations: list[float], at_once: int) -> float:
    """The longest job goes first, to whichever place is free."""
    ends = [0.0] * min(at_once, len(durations))
    for seconds in sorted(durations, reverse=True):
        ends[ends.index(min(ends))] += seconds
    return max(ends, default=0.0)


def describe(plan: Plan, store: Path) -> dict[str, str]:
    """A line of text under each heading."""
    lines = {"Jobs": f"{len(plan.jobs) - len(plan.pending)} done"}
    if not plan.pending:
        return lines
    lines["Jobs"] += f"; to run: {pending_kinds(plan)}"
    if plan.training_flops:
        lines["Work"] = f"{plan.training_flops:.1e} FLOP of training, up to {plan.weights:,} weights a model"
        if plan.ranks > 1:
            lines["DDP"] = f"{plan.ranks} ranks a model reduce {decimal(plan.reduced_bytes_per_step)} a step"
    lines["Time"] = f"roughly {rough_time(plan.seconds)} on {_processors(plan.machine)}"
    lines["Memory"] = f"roughly {decimal(plan.memory_per_device_bytes)} per device"
    if plan.store_disk_bytes:
        lines["Disk"] = f"up to {decimal(plan.store_disk_bytes)} in {store}"
    return lines


def pending_kinds(plan: Plan) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in Counter(job.kind for job in plan.pending).items())


def rough_time(seconds: float) -> str:
    return f"{seconds / DAY:,.0f} days" if seconds > 3 * DAY else duration(seconds)


def _processors(machine: Machine) -> str:
    resources = machine.resources
    if gpus := len(resources.gpus) * resources.nodes:
        processors, speed = f"{gpus} GPUs" if gpus > 1 else "1 GPU", f"{machine.card.flops / 1e12:g} TFLOP/s"
    else:
        processors, speed = f"{resources.cores} cores", f"{CORE_FLOPS / 1e9:g} GFLOP/s"
    if machine.step_seconds:
        return f"{processors}, from a few timed steps"
    return f"{processors}, assuming {speed} each"


def lack_of_disk(needs: Mapping[Path, int]) -> list[str]:
    """`needs` has the bytes that each folder is to receive. Folders may share a disk."""
    by_disk: Counter[int] = Counter()
    found = []
    for folder, size in needs.items():
        existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
        disk, free = existing.stat().st_dev, shutil.disk_usage(existing).free
        by_disk[disk] += size
        if size and by_disk[disk] > free:
            found.append(
                f"It needs {decimal(by_disk[disk])} of disk for {folder}, where {decimal(free)} are free. "
                "Free some, or choose another --out or SEQREPRO_DATA."
            )
    return found


def lack_of_memory(plan: Plan) -> list[str]:
    resources = plan.machine.resources
    for job in plan.pending:
        if resources.gpus and job.needs == "device":
            kind, have, need = "GPU memory", resources.gpu_memory, job.memory
        else:
            kind, have, need = "memory", resources.memory, job.memory * max(1, job.ranks // resources.nodes)
        if 0 < have < need and job.kind != "meteor":  # a run goes on without METEOR
            return [
                f"'{job.label}' needs {decimal(need)} of {kind}, and there are {decimal(have)}. "
                "Raise training.accumulate, or choose a smaller model."
            ]
    return []


class _Budget(Record):
    """The steps that --hours chose. They are stored, so that a resumed run is the same run."""

    steps: PositiveInt


def budget_path(store: Path, identity: list[Any]) -> Path:
    name = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]
    return store / "budgets" / f"{name}.json"


def steps_within(hours: float, seconds_for: Callable[[int], float], path: Path, keep: bool) -> int:
    """`path` holds an earlier choice, which stands. With `keep`, it receives a new one."""
    if path.exists():
        return _stored_steps(path)
    steps = bisect_right(range(1, _MOST_STEPS), FILLED_SHARE * 3600 * hours, key=seconds_for)
    if not steps:
        needed = seconds_for(1) / FILLED_SHARE / 3600
        raise UsageError(f"--hours {hours:g} is too short: a single step would need {needed:.2g}.")
    return agreed_steps(path, steps) if keep else steps


def agreed_steps(path: Path, steps: int) -> int:
    """Nodes of unequal speed choose different steps, and the first to choose decides for all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            _Budget(steps=steps).write(path)
    return _stored_steps(path)


def _stored_steps(path: Path) -> int:
    if budget := _Budget.read(path):
        return budget.steps
    raise UsageError(
        f"{path} is damaged. It held the steps that --hours chose. Delete it to choose them afresh, or keep "
        "the models that were begun by giving their steps with --set training.steps=N in place of --hours."
    )
