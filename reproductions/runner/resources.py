"""The cores, memory and GPUs that this command may use, found without importing torch."""

import importlib.util
import math
import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from reproductions.errors import UsageError
from reproductions.runner.launcher import find_placement

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


@dataclass(frozen=True)
class Resources:
    accelerator: Literal["cpu", "cuda"] = "cpu"
    devices: int = 1  # on each node; on CPUs, the number of gloo ranks
    nodes: int = 1
    jobs: int | None = None  # the most that run at once; None lets cores, GPUs and memory decide
    cores: int = 1
    memory: int = 0  # available bytes; 0 if unknown
    gpu_memory: int = 0  # bytes of the smallest GPU
    gpus: tuple[str, ...] = ()  # as CUDA_VISIBLE_DEVICES names them
    max_threads: int = 16  # of one rank; recurrent layers gain nothing from more
    node_rank: int = 0
    launch_id: str = ""

    @property
    def leads(self) -> bool:
        """Whether this process runs the plan and writes reports. Other nodes only lend it ranks."""
        return self.node_rank == 0


def detect_resources(
    devices: int | None = None, nodes: int = 1, jobs: int | None = None, accelerator: str = "auto"
) -> Resources:
    """`devices=None` means every GPU, or one rank on CPUs.

    Where a launcher started several tasks on a node, all but the first exit here with status 0.
    """
    for option, value in (("--devices", devices), ("--nodes", nodes), ("--jobs", jobs)):
        if value is not None and value < 1:
            raise UsageError(f"{option} must be at least 1, not {value}.")
    if accelerator not in ("auto", "cpu", "cuda"):
        raise UsageError(f"The accelerator must be auto, cpu or cuda, not {accelerator!r}.")
    placement = find_placement(nodes)
    if placement.local_task:
        raise SystemExit(0)

    gpus = [] if accelerator == "cpu" else _visible_gpus()
    if accelerator == "cuda" and not gpus:
        raise UsageError(
            "No GPU is usable: check nvidia-smi, CUDA_VISIBLE_DEVICES and that torch was built for CUDA."
            + placement.gpu_advice
        )
    if gpus and devices and devices > len(gpus):
        raise UsageError(
            f"--devices {devices} asks for more GPUs than the {len(gpus)} visible here. "
            f"Lower --devices or check CUDA_VISIBLE_DEVICES.{placement.gpu_advice}"
        )
    gpus = gpus[:devices]
    threads = os.environ.get("OMP_NUM_THREADS", "")
    return Resources(
        accelerator="cuda" if gpus else "cpu",
        devices=devices or len(gpus) or 1,
        nodes=nodes,
        jobs=jobs,
        cores=_cores(),
        memory=_memory(),
        gpu_memory=min((memory for _, memory in gpus), default=0),
        gpus=tuple(name for name, _ in gpus),
        max_threads=(int(threads) if threads.isdecimal() else 0) or Resources.max_threads,
        node_rank=placement.node_rank,
        launch_id=placement.launch_id,
    )


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroup_folders("cpu"):
        quota = _words(folder / "cpu.max") or [
            *_words(folder / "cpu.cfs_quota_us"),
            *_words(folder / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2 and quota[0].isdecimal():
            cores = min(cores, math.ceil(int(quota[0]) / int(quota[1])))
    return max(cores, 1)


def _memory() -> int:
    limits = [
        int(word)
        for folder in _cgroup_folders("memory")
        for word in _words(folder / "memory.max") + _words(folder / "memory.limit_in_bytes")
        if word.isdecimal()
    ]
    return min([psutil.virtual_memory().available, *limits])


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's control groups (version 1 or 2) and their ancestors, any of which may set a limit."""
    for line in _lines(_MEMBERSHIP):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            root = _CGROUPS / controller if controllers else _CGROUPS
            yield from (root / folder for folder in (group, *group.parents))


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(errors="replace").splitlines()
    except OSError:
        return []


def _words(path: Path) -> list[str]:
    return " ".join(_lines(path)).split()


def _visible_gpus() -> list[tuple[str, int]]:
    """Each GPU's name for CUDA_VISIBLE_DEVICES, and its memory in bytes (0 if unknown)."""
    wanted = os.environ.get("CUDA_VISIBLE_DEVICES")
    if wanted == "" or not _torch_has_cuda():
        return []
    present = _query_gpus()
    if wanted is None:
        return present
    visible = []
    for name in (part.strip() for part in wanted.split(",")):
        if name.isdecimal() and int(name) < len(present):
            visible.append((name, present[int(name)][1]))
        elif name and (matches := [memory for uuid, memory in present if uuid.startswith(name)]):
            visible.append((name, matches[0]))
        elif name.startswith("MIG-") and present:
            visible.append((name, 0))
        else:
            break  # CUDA too ignores everything from the first invalid entry on
    return visible


def _query_gpus() -> list[tuple[str, int]]:
    command = ["nvidia-smi", "--query-gpu=uuid,memory.total", "--format=csv,noheader,nounits"]
    try:
        output = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    rows = re.findall(r"^(GPU-\S+), *(\d*)", output, re.MULTILINE)
    return [(uuid, int(mebibytes or 0) * 2**20) for uuid, mebibytes in rows]


def _torch_has_cuda() -> bool:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return False
    lines = _lines(Path(spec.origin).with_name("version.py"))
    return any(re.match(r"cuda\b.*= *['\"]\d", line) for line in lines)
