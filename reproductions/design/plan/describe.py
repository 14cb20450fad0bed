"""A plan in words, and the reasons why it may not fit its machine."""

import shutil
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from rich.filesize import decimal

from reports.wording import duration
from reproductions.design.plan.costs import CORE_FLOPS
from reproductions.design.plan.estimate import DAY, Plan
from reproductions.design.plan.machine import Machine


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
