"""Where a result came from: the command, the code, the libraries and the machine."""

import platform
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil

from reproductions.runner import Resources

_LIBRARIES = (
    "seqrepro torch lightning torchmetrics datasets sentencepiece sacrebleu sacremoses wandb transformers"
)
_CHECKOUT = Path(__file__).parents[2]
_CPU_INFO = Path("/proc/cpuinfo")
_VECTORS = {"avx512f": "AVX-512", "avx2": "AVX2"}


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _LIBRARIES.split():
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def commit() -> str | None:
    """None for an installed copy, which may lie inside someone else's repository."""
    if not (_CHECKOUT / ".git").exists():
        return None
    return _output(["git", "-C", str(_CHECKOUT), "describe", "--always", "--dirty", "--abbrev=12"]) or None


def cpu_facts() -> dict[str, str]:
    """Empty where the system has no /proc/cpuinfo."""
    try:
        lines = (line.partition(":") for line in _CPU_INFO.read_text(encoding="utf-8").splitlines())
    except OSError:
        return {}
    return {key.strip(): value.strip() for key, _, value in lines}


def processor() -> str:
    """With its widest vectors, which decide speed and rounding: a virtual machine's name may tell little."""
    facts = cpu_facts()
    name = facts.get("model name") or platform.processor() or platform.machine()
    flags = facts.get("flags", "").split()
    return next((f"{name} with {vectors}" for flag, vectors in _VECTORS.items() if flag in flags), name)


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
