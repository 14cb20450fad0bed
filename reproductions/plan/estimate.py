"""What a command is about to do and what that takes, and the refusal of what cannot fit."""

import shutil
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from datamodules.download import data_home
from reports.wording import duration
from reproductions.errors import UsageError
from reproductions.experiment.design import Design
from reproductions.experiment.lab import Lab
from reproductions.job import Job, with_dependencies
from reproductions.plan.calibration import Trial
from reproductions.plan.costs import CORE_FLOPS, GPU_STEP_SECONDS, PROCESS_BYTES, Card
from reproductions.runner import Resources
from reproductions.store.store import Store

_DAY = 86_400
_WORTH_TIMING_SECONDS = 120  # timing takes about ten
_LONGEST_TIMED_STEP = 3
_THREADS_EXPONENT = 0.4  # n threads speed a narrow recurrent network up by about n to this power


@dataclass(frozen=True)
class Plan:
    lab: Lab
    design: Design
    store: Store
    resources: Resources
    card: Card

    @cached_property
    def jobs(self) -> list[Job]:
        return self.design.jobs()

    @cached_property
    def pending(self) -> list[Job]:
        return self.store.unfinished(self.jobs)

    def trials(self, always: bool) -> list[Trial]:
        """The training steps that are worth timing on this machine's cores."""
        models = {job: model for job, model in self.lab.models.items() if always or job in self.pending}
        if self.resources.gpus or self.resources.nodes > 1:
            return []
        if not (always or _WORTH_TIMING_SECONDS < sum(job.seconds for job in models) < _DAY):
            return []
        return [
            model.trial for job, model in models.items() if job.seconds / model.steps < _LONGEST_TIMED_STEP
        ]

    def facts(self) -> dict[str, Any]:
        lab, everything, pending = self.lab, with_dependencies(self.jobs), self.pending
        models = [lab.models[job] for job in everything if job in lab.models]
        return {
            "data": {"name": lab.corpus.name, "pairs": lab.corpus.pairs},
            "jobs": [
                {"kind": job.kind, "label": job.label, "done": job not in pending} for job in everything
            ],
            "ranks": lab.ranks,
            "ranks_per_model": lab.ranks,
            "weights": max((model.size.weights for model in models), default=0),
            "download_bytes": lab.corpus.download_bytes,
            "data_disk_bytes": lab.corpus.disk_bytes,
            "store_disk_bytes": self._disk(pending),
            "memory_per_device_bytes": max((job.memory or PROCESS_BYTES for job in pending), default=0),
            "reduced_bytes_per_step": max((model.reduced_bytes for model in models), default=0)
            * (lab.ranks > 1),
            "training_flops": sum(lab.models[job].flops for job in pending if job in lab.models),
            "seconds": self.seconds,
        }

    def describe(self) -> str:
        facts, lab, resources = self.facts(), self.lab, self.resources
        pending = Counter(job["kind"] for job in facts["jobs"] if not job["done"])
        lines = {
            "Data": lab.corpus.name
            + (f", about {lab.corpus.pairs:,} training pairs" * bool(lab.corpus.pairs)),
            "Recipe": f"{lab.recipe}: {self._recipe()}",
        }
        if lab.corpus.absent:
            lines["Download"] = (
                f"{_bytes(facts['download_bytes'])}, which take {_bytes(facts['data_disk_bytes'])} in "
                f"{data_home()}"
            )
        kinds = ", ".join(f"{count} {kind}" for kind, count in pending.items())
        lines["Jobs"] = f"{len(facts['jobs']) - pending.total()} done" + (
            f"; to run: {kinds}" if kinds else ""
        )
        if pending:
            gpus = len(resources.gpus) * resources.nodes
            machine = (
                f"{gpus} GPU{'s' * (gpus > 1)}, assuming {self.card.flops / 1e12:g} TFLOP/s each"
                if gpus
                else f"{resources.cores} cores, from a few timed steps"
                if lab.step_seconds
                else f"{resources.cores} cores, assuming {CORE_FLOPS / 1e9:g} GFLOP/s each"
            )
            seconds = facts["seconds"]
            time = f"{seconds / _DAY:,.0f} days" if seconds > 3 * _DAY else duration(seconds)
            if flops := facts["training_flops"]:
                lines["Work"] = f"{flops:.1e} FLOP of training, up to {facts['weights']:,} weights a model"
            if flops and lab.ranks > 1:
                lines["DDP"] = (
                    f"{lab.ranks} ranks a model reduce {_bytes(facts['reduced_bytes_per_step'])} a step"
                )
            lines["Time"] = f"roughly {time} on {machine}"
            lines["Memory"] = f"roughly {_bytes(facts['memory_per_device_bytes'])} per device"
            if facts["store_disk_bytes"]:
                lines["Disk"] = f"up to {_bytes(facts['store_disk_bytes'])} in {self.store.path}"
        heading = f"Plan: {lab.paper.name} at {lab.scale} scale"
        return "\n".join([heading, *(f"  {name:<9}{text}" for name, text in lines.items())])

    def _recipe(self) -> str:
        training, models = self.lab.settings.training, self.lab.models
        steps = sorted({models[job].steps for job in with_dependencies(self.jobs) if job in models} or {0})
        length = " to ".join(f"{count:,}" for count in dict.fromkeys([steps[0], steps[-1]]))
        batches = f"{length} batches of {training.batch_size}"
        return f"{training.optimizer} at rate {training.learning_rate:g}, {batches}"

    def obstacles(self) -> list[str]:
        facts, resources, found = self.facts(), self.resources, []
        needs: Counter[int] = Counter()
        for folder, size in (
            (data_home(), facts["data_disk_bytes"]),
            (self.store.path, facts["store_disk_bytes"]),
        ):
            existing = _existing(folder)
            needs[existing.stat().st_dev] += size
            need, free = needs[existing.stat().st_dev], shutil.disk_usage(existing).free
            if size and need > free:
                found.append(
                    f"It needs {_bytes(need)} of disk for {folder}, where {_bytes(free)} are free. "
                    "Free some, or choose another --out or SEQREPRO_DATA."
                )
        for job in self.pending:
            on_gpu = bool(resources.gpus) and job.needs == "device"
            have = resources.gpu_memory if on_gpu else resources.memory
            need = job.memory * (1 if on_gpu else max(1, job.ranks // resources.nodes))
            if 0 < have < need and job.kind != "meteor":
                found.append(
                    f"'{job.label}' needs {_bytes(need)} of {'GPU ' * on_gpu}memory, and there are "
                    f"{_bytes(have)}. "
                    "Raise training.accumulate, or choose a smaller model."
                )
                break
        return found

    def require_room(self) -> None:
        if obstacles := self.obstacles():
            raise UsageError(f"This run cannot fit. {' '.join(obstacles)}")

    def _disk(self, pending: list[Job]) -> int:
        """Checkpoints go when their job ends, so only the models that train at once have them."""
        lab, resources = self.lab, self.resources
        weights = {job: 4 * lab.models[job].size.weights for job in pending if job in lab.models}
        kept = sum(weights.get(job, lab.disk.get(job, 0)) for job in pending)
        at_once = resources.jobs or max(1, (len(resources.gpus) or resources.cores) // lab.ranks)
        return kept + sum(sorted(lab.disk[job] - size for job, size in weights.items())[-at_once:])

    @property
    def seconds(self) -> float:
        resources, ranks = self.resources, self.lab.ranks
        if not resources.gpus:
            at_once = min(resources.jobs or resources.cores, max(1, resources.cores // ranks))
            seconds = [job.seconds / job.ranks for job in self.pending]
            # Cores that no long job needs become threads of those that run.
            busy = ranks * min(at_once, max(1, sum(own > max(seconds) / 4 for own in seconds)))
            threads = min(max(1, resources.cores // busy), resources.max_threads)
            return _in_turns(seconds, at_once) / threads**_THREADS_EXPONENT
        at_once = max(1, len(resources.gpus) * resources.nodes // ranks)
        on_gpus = [self._gpu_seconds(job) for job in self.pending if job.needs == "device"]
        others = sum(job.seconds for job in self.pending if job.needs != "device")
        return _in_turns(on_gpus, at_once) + others / resources.cores

    def _gpu_seconds(self, job: Job) -> float:
        working = job.seconds * CORE_FLOPS / (self.card.flops * job.ranks)
        if (model := self.lab.models.get(job)) is None:
            return working
        sent = 2 * (job.ranks - 1) / job.ranks * model.reduced_bytes  # by each rank of a ring
        return (
            max(working, GPU_STEP_SECONDS * model.steps)
            + model.steps * sent / self.card.link_bytes_per_second
        )


def _in_turns(seconds: list[float], at_once: int) -> float:
    """The longest job goes first, to whichever place is free."""
    ends = [0.0] * min(at_once, len(seconds))
    for own in sorted(seconds, reverse=True):
        ends[ends.index(min(ends))] += own
    return max(ends, default=0.0)


def _existing(folder: Path) -> Path:
    return next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())


def _bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
