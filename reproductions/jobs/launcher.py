"""Reads from the environment where SLURM or torchrun has put this process."""

import os
import re
from dataclasses import dataclass

from reproductions.errors import UsageError

LAUNCHER_VARIABLE = re.compile("(SLURM|TORCHELASTIC)_.*|(LOCAL_|NODE_|GROUP_)?(RANK|WORLD_SIZE)")
_INTERACTIVE_STEP = 0xFFFFFFF0  # SLURM numbers its special steps from here


@dataclass(frozen=True)
class Placement:
    node_rank: int = 0
    local_task: int = 0
    launch_id: str = ""  # the same on every node of one launch
    gpu_advice: str = ""


def find_placement(nodes: int) -> Placement:
    # torchrun comes first because it is often started by srun.
    if "GROUP_RANK" in os.environ:
        return _under_torchrun(nodes)
    if "SLURM_JOB_ID" in os.environ or "SLURM_NTASKS" in os.environ:
        return _under_slurm(nodes)
    if nodes == 1:
        return Placement()
    if "NODE_RANK" not in os.environ:
        raise UsageError(
            f"--nodes {nodes} needs the command to be started on every node: use srun or torchrun, "
            "or set NODE_RANK and MASTER_ADDR on each."
        )
    return Placement(_node_rank("NODE_RANK", nodes), whole_number("LOCAL_RANK") or 0, _master())


def _under_torchrun(nodes: int) -> Placement:
    launched = whole_number("GROUP_WORLD_SIZE") or nodes
    if launched != nodes:
        raise UsageError(f"torchrun was given --nnodes={launched} but --nodes is {nodes}. Make them equal.")
    launch_id = f"{os.environ.get('TORCHELASTIC_RUN_ID')} {_master()}"
    return Placement(_node_rank("GROUP_RANK", nodes), whole_number("LOCAL_RANK") or 0, launch_id)


def _under_slurm(nodes: int) -> Placement:
    step = whole_number("SLURM_STEP_ID")
    outside_srun = os.environ.get("ENVIRONMENT") == "BATCH" if step is None else step >= _INTERACTIVE_STEP
    if outside_srun and nodes > 1:
        raise UsageError(f"--nodes {nodes} needs a task on each node: put `srun --ntasks-per-node=1` first.")
    if (tasks := whole_number("SLURM_NTASKS")) and tasks < nodes:
        raise UsageError(f"SLURM_NTASKS is {tasks} but --nodes is {nodes}. Use --ntasks-per-node=1.")
    launched = whole_number("SLURM_STEP_NUM_NODES") or whole_number("SLURM_NNODES") or nodes
    if launched != nodes and not outside_srun:
        raise UsageError(
            f"SLURM's --nodes is {launched} (SLURM_NNODES) but this command's --nodes is {nodes}. "
            "Make them equal."
        )
    advice = (
        " Under SLURM, one task must see all of its node's GPUs: use --ntasks-per-node=1 with "
        "--gpus-per-node, and neither --gpus-per-task nor --gpu-bind."
    )
    launch_id = f"{os.environ.get('SLURM_JOB_ID')} {step}"
    return Placement(_node_rank("SLURM_NODEID", nodes), whole_number("SLURM_LOCALID") or 0, launch_id, advice)


def _master() -> str:
    return f"{os.environ.get('MASTER_ADDR')}:{os.environ.get('MASTER_PORT')}"


def _node_rank(name: str, nodes: int) -> int:
    rank = whole_number(name) or 0
    if not 0 <= rank < nodes:
        raise UsageError(f"{name} is {rank}, which does not fit --nodes {nodes}.")
    return rank


def whole_number(name: str) -> int | None:
    text = os.environ.get(name)
    try:
        return int(text) if text else None
    except ValueError:
        raise UsageError(f"The environment variable {name} is {text!r}, not a whole number.") from None
