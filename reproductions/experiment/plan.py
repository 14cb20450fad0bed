"""What a command is about to do and what that takes, and the refusal of what cannot fit."""

import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datamodules.download import data_home
from reports.wording import duration
from reproductions.errors import UsageError
from reproductions.experiment.core_speed import relative_core_speed
from reproductions.experiment.costs import CORE_FLOPS, GPU_FLOPS, GPU_STEP_SECONDS, PROCESS_BYTES
from reproductions.experiment.lab import Lab
from reproductions.runner import Job, Resources, Store
from reproductions.runner.job import with_dependencies

_DAY = 86_400


@dataclass(frozen=True)
class Plan:
    lab: Lab
    jobs: list[Job]
    store: Store
    resources: Resources

    def facts(self) -> dict[str, Any]:
        lab, everything, pending = self.lab, with_dependencies(self.jobs), self.store.unfinished(self.jobs)
        weights = max((lab.sizes[job].weights for job in everything if job in lab.sizes), default=0)
        training = sum(job.seconds for job in pending if job.kind == "train")
        return {
            "data": {"name": lab.corpus.name, "pairs": lab.corpus.pairs},
            "jobs": [
                {"kind": job.kind, "label": job.label, "done": job not in pending} for job in everything
            ],
            "ranks": lab.ranks,
            "weights": weights,
            "download_bytes": lab.corpus.download_bytes,
            "data_disk_bytes": lab.corpus.disk_bytes,
            "store_disk_bytes": self._disk(pending),
            "memory_per_device_bytes": max((job.memory or PROCESS_BYTES for job in pending), default=0),
            "reduced_bytes_per_step": 4 * weights * (lab.ranks > 1),
            "training_flops": training * CORE_FLOPS,
            "seconds": self._seconds(pending),
        }

    def describe(self) -> str:
        facts, lab, resources = self.facts(), self.lab, self.resources
        pending = Counter(job["kind"] for job in facts["jobs"] if not job["done"])
        lines = {
            "Data": lab.corpus.name
            + (f", about {lab.corpus.pairs:,} training pairs" * bool(lab.corpus.pairs))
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
                f"{gpus} GPUs, assuming {GPU_FLOPS / 1e12:g} TFLOP/s each"
                if gpus
                else f"{resources.cores} cores"
            )
            seconds = facts["seconds"]
            time = f"{seconds / _DAY:,.0f} days" if seconds > 3 * _DAY else duration(seconds)
            if flops := facts["training_flops"]:
                lines["Work"] = f"{flops:.1e} FLOP of training, up to {facts['weights']:,} weights a model"
            if flops and lab.ranks > 1:
                lines["DDP"] = f"{lab.ranks} ranks reduce {_bytes(facts['reduced_bytes_per_step'])} a step"
            lines["Time"] = f"roughly {time} on {machine}"
            lines["Memory"] = f"up to {_bytes(facts['memory_per_device_bytes'])} per device"
            if facts["store_disk_bytes"]:
                lines["Disk"] = f"up to {_bytes(facts['store_disk_bytes'])} in {self.store.path}"
        heading = f"Plan: {lab.paper.name} at {lab.scale} scale"
        return "\n".join([heading, *(f"  {name:<9}{text}" for name, text in lines.items())])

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
        for job in self.store.unfinished(self.jobs):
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
        kept = sum(
            4 * lab.sizes[job].weights if job in lab.sizes else lab.disk.get(job, 0) for job in pending
        )
        at_once = resources.jobs or max(1, (len(resources.gpus) or resources.cores) // lab.ranks)
        peaks = sorted(lab.disk[job] - 4 * lab.sizes[job].weights for job in pending if job in lab.sizes)
        return kept + sum(peaks[-at_once:])

    def _seconds(self, pending: list[Job]) -> float:
        resources = self.resources
        gpus = len(resources.gpus) * resources.nodes
        launching = GPU_STEP_SECONDS * sum(self.lab.steps.get(job, 0) * job.ranks for job in pending)
        on_devices = sum(job.seconds for job in pending if job.needs == "device")
        others = sum(job.seconds for job in pending) - on_devices
        cores = resources.cores * relative_core_speed()
        speed = len(resources.gpus) * GPU_FLOPS / CORE_FLOPS or cores
        working = on_devices / (speed * resources.nodes)
        return max(working, launching / gpus if gpus else 0) + others / cores


def _existing(folder: Path) -> Path:
    return next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())


def _bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
