"""The cores, memory and GPUs that this command may use, found without importing torch."""

import ctypes
import json
import math
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Literal

import psutil

from reproductions.errors import UsageError

MOST_DEVICES, MOST_NODES = 128, 1024
# Only a kernel shows that the driver, the card and this build of torch go together.
_PROBE = """
import json, torch
torch.cuda.init()
cards = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
for index in {card.name: index for index, card in enumerate(cards)}.values():
    torch.ones(1, device=f"cuda:{index}").sum().item()
print(json.dumps([[card.name, card.total_memory] for card in cards]))
"""
_INTERACTIVE_STEP = 0xFFFFFFF0  # SLURM numbers its special steps from here
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


@dataclass(frozen=True)
class Resources:
    accelerator: Literal["cpu", "cuda"] = "cpu"
    devices: int = 1  # on each node: the GPUs that jobs share out, or else a model's gloo ranks
    nodes: int = 1
    jobs: int | None = None  # the most that run at once; None lets cores, GPUs and memory decide
    cores: int = 1
    memory: int = 0  # available bytes; 0 if unknown
    gpu_memory: int = 0  # bytes of the smallest GPU
    gpus: tuple[str, ...] = ()  # as CUDA_VISIBLE_DEVICES names them
    exclusive_gpus: bool = False  # the driver lets only one process use a GPU
    max_threads: int = 16  # of one rank; recurrent layers gain nothing from more
    node_rank: int = 0
    unused_gpus: str = ""  # why GPUs that seem to be here go unused, as a sentence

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
    node_rank = _node_rank(nodes)
    gpus, unused = ([], "") if accelerator == "cpu" else usable_gpus(os.environ.get("CUDA_VISIBLE_DEVICES"))
    advice = unused or "Check CUDA_VISIBLE_DEVICES and the driver."
    if "SLURM_JOB_ID" in os.environ:
        advice += " Under SLURM, use --ntasks-per-node=1 with --gpus-per-node, and no --gpus-per-task."
    if not gpus and accelerator == "cuda":
        raise UsageError(f"No GPU is usable. {advice}")
    if gpus and devices and devices > len(gpus):
        raise UsageError(f"You ask for {devices}, more GPUs than the {len(gpus)} visible here. {advice}")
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
        exclusive_gpus=bool(gpus) and _gpus_are_exclusive(),
        max_threads=(threads.isdecimal() and int(threads)) or Resources.max_threads,
        node_rank=node_rank,
        unused_gpus=unused,
    )


def _node_rank(nodes: int) -> int:
    """Where torchrun, srun or the user has put this command. torchrun is often started by srun."""
    step = _number("SLURM_STEP_ID", _INTERACTIVE_STEP)
    if "GROUP_RANK" in os.environ:
        rank, task, launched = "GROUP_RANK", "LOCAL_RANK", _number("GROUP_WORLD_SIZE", nodes)
    elif step < _INTERACTIVE_STEP:
        rank, task, launched = "SLURM_NODEID", "SLURM_LOCALID", _number("SLURM_STEP_NUM_NODES", nodes)
    elif nodes == 1:
        return 0
    elif "NODE_RANK" in os.environ and "MASTER_ADDR" in os.environ:
        rank, task, launched = "NODE_RANK", "LOCAL_RANK", nodes
    else:
        raise UsageError(
            f"--nodes {nodes} needs the command to be started on every node: use srun or torchrun, "
            "or set NODE_RANK and MASTER_ADDR on each."
        )
    if launched != nodes:
        raise UsageError(f"The launcher started {launched} nodes, but --nodes is {nodes}. Make them equal.")
    if _number(rank) >= nodes:
        raise UsageError(f"{rank} is {_number(rank)}, which does not fit --nodes {nodes}.")
    if _number(task):
        raise SystemExit(0)
    return _number(rank)


def join_seconds() -> int:
    """How long nodes wait for each other."""
    return _number("SEQREPRO_JOIN_SECONDS", 600)


def _number(name: str, default: int = 0) -> int:
    if not (text := os.environ.get(name) or str(default)).isdecimal():
        raise UsageError(f"The environment variable {name} is {text!r}, not a whole number.")
    return int(text)


def keep_freed_memory() -> None:
    """By default glibc returns large temporaries to the kernel, so each step faults their pages in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        # Older versions refuse more than 32 MiB. Still larger blocks are left to mmap, which never fragments.
        if not mallopt(_M_MMAP_THRESHOLD, 2**27):
            mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**30)


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = _limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([cores, *(math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2)])


def _memory() -> int:
    limits = _limits("memory", "memory.max", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().available, *chain.from_iterable(limits)])


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for this process's control group (version 1 or 2) and each ancestor."""
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text(errors="replace").splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                root, group = _CGROUPS / controller if controllers else _CGROUPS, Path(path.lstrip("/"))
                for folder in (root / inner for inner in (group, *group.parents)):
                    text = " ".join((folder / name).read_text() for name in names if (folder / name).exists())
                    yield [int(word) for word in text.split() if word.isdecimal()]


@cache
def usable_gpus(visible: str | None) -> tuple[list[tuple[str, int]], str]:
    """Each GPU's name for CUDA_VISIBLE_DEVICES and its bytes of memory, and why any others go unused."""
    if visible in ("", "-1") or not (shutil.which("nvidia-smi") or Path("/dev/nvidiactl").exists()):
        return [], ""
    command = [sys.executable, "-P", "-c", _PROBE]
    try:
        probe = subprocess.run(command, capture_output=True, text=True, timeout=300)
    except subprocess.TimeoutExpired:
        return [], "The GPUs go unused, because a test on them did not end in five minutes."
    if probe.returncode:
        errors = [line for line in probe.stderr.splitlines() if "Error: " in line] or ["it crashed"]
        return [], f"The GPUs go unused, because a test on them failed ({errors[-1].strip()})."
    cards = json.loads(probe.stdout.splitlines()[-1])
    names = visible.split(",") if visible else map(str, range(len(cards)))
    gpus = [(name.strip(), memory) for name, (_, memory) in zip(names, cards, strict=False)]
    if any("MIG" in model for model, _ in cards) and max(len(cards), (visible or "").count(",") + 1) > 1:
        return gpus[:1], "Only one MIG slice is used, because NCCL cannot join slices."
    return gpus, ""


def _gpus_are_exclusive() -> bool:
    """Clusters often set this compute mode. Where nvidia-smi does not tell, it is assumed."""
    command = ["nvidia-smi", "--query-gpu=compute_mode", "--format=csv,noheader"]
    try:
        modes = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return True
    return set(modes.split()) != {"Default"}
