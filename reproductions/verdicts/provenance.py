"""Where a result came from: the command, the code, the libraries and the machine."""

import platform
import re
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from reports.schema import Provenance
from reproductions.jobs.job import Job
from reproductions.jobs.resources import Resources
from reproductions.jobs.store import Store

_LIBRARIES = (
    "seqrepro torch lightning torchmetrics datasets sentencepiece sacrebleu sacremoses wandb transformers"
)
_CHECKOUT = Path(__file__).parents[2]
_CPU_INFO = Path("/proc/cpuinfo")
_VECTORS = {"avx512f": "AVX-512", "avx2": "AVX2"}


@dataclass(frozen=True)
class Command:
    """One command line, with the store and the machine that it works on."""

    line: Sequence[str]
    store: Store
    resources: Resources
    began: float = field(default_factory=time.monotonic)

    def provenance(
        self,
        jobs: Sequence[Job],
        settings: dict[str, Any],
        checksums: dict[str, str],
        request: dict[str, Any] | None = None,
    ) -> Provenance:
        results = [self.store.result(job) for job in jobs]
        signatures = [result["signature"] for result in results if "signature" in result]
        return Provenance(
            command=list(self.line),
            settings=settings,
            seeds=sorted({job.settings["seed"] for job in jobs if job.kind == "train"}),
            data_checksums=checksums,
            commit=commit(),
            versions=versions(),
            hardware=hardware(self.resources),
            finished=datetime.now(UTC).isoformat(timespec="seconds"),
            seconds=time.monotonic() - self.began,
            job_seconds=sum(self.store.seconds(job) for job in jobs),
            signatures={"bleu": signatures[0]} if signatures else {},
            request=request,
        )


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _LIBRARIES.split():
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def release() -> str:
    """What --version prints."""
    text = f"seqrepro {versions().get('seqrepro', '(not installed)')}"
    return f"{text}, commit {checked_out}" if (checked_out := commit()) else text


def commit() -> str | None:
    """None for an installed copy, which may lie inside someone else's repository."""
    if not (_CHECKOUT / ".git").exists():
        return None
    return _output(["git", "-C", str(_CHECKOUT), "describe", "--always", "--dirty", "--abbrev=12"]) or None


def processor() -> str:
    """With its widest vectors, which decide speed and rounding: a virtual machine's name may tell little."""
    facts = _CPU_INFO.read_text("utf-8") if _CPU_INFO.exists() else ""
    model = re.search(r"^model name\s*: (.+)", facts, re.MULTILINE)
    name = model[1] if model else platform.processor() or platform.machine()
    return next((f"{name} with {kind}" for flag, kind in _VECTORS.items() if flag in facts.split()), name)


def hardware(resources: Resources) -> str:
    parts = [f"{resources.cores} cores of {processor()}", f"{psutil.virtual_memory().total / 2**30:.0f} GiB"]
    if resources.gpus:
        names = _output(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]).splitlines()
        parts.append(f"{len(resources.gpus)} x {names[0] if names else 'GPU'}")
    return ", ".join(parts) + (f", on each of {resources.nodes} nodes" if resources.nodes > 1 else "")


def _output(command: list[str]) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""
