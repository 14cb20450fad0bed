"""The machine that a plan is for: what the user asks of it, what it has, and how fast it is."""

import math
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from reproductions.design.costs import Step
from reproductions.errors import UsageError
from reproductions.jobs.job import Job
from reproductions.jobs.resources import MOST_DEVICES, MOST_NODES, Resources, detect_resources
from reproductions.jobs.runner import run_jobs
from reproductions.jobs.store import Store


class Card(NamedTuple):
    """Assumptions, never measured: about half of the maker's peak in float32."""

    memory: int
    flops: float


CARDS = {"t4": Card(15 << 30, 4e12), "a100": Card(40 << 30, 10e12), "h100": Card(79 << 30, 26e12)}
_UNNAMED_CARD = Card(0, 8e12)

_Devices = Annotated[int, Field(ge=1, le=MOST_DEVICES)]


class Hardware(BaseModel):
    """Where the jobs are to run. Each field means what the flag of its name does."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    accelerator: Literal["auto", "cpu", "cuda"] = "auto"
    devices: _Devices | None = None
    gpus: _Devices | None = None
    gpu: Literal["t4", "a100", "h100"] | None = None
    nodes: Annotated[int, Field(ge=1, le=MOST_NODES)] = 1
    jobs: Annotated[int, Field(ge=1)] | None = None


@dataclass(frozen=True)
class Machine:
    resources: Resources
    card: Card = _UNNAMED_CARD
    can_be_timed: bool = True  # the plan is for the processors that are here
    step_seconds: Mapping[Step, float] = field(default_factory=dict)  # timed on one core, or on one GPU


def this_machine(hardware: Hardware) -> Machine:
    _check(hardware)
    accelerator = "cuda" if hardware.gpus or hardware.gpu else hardware.accelerator
    resources = detect_resources(
        hardware.gpus or hardware.devices, hardware.nodes, hardware.jobs, accelerator
    )
    if hardware.gpu:
        return Machine(resources, CARDS[hardware.gpu], can_be_timed=False)
    return Machine(resources, can_be_timed=hardware.nodes == 1)


def described_machine(hardware: Hardware, meant_for_gpus: bool) -> Machine:
    """For a dry run, which may be for a larger machine, such as a cluster seen from its login node."""
    _check(hardware)
    on_cpu, count = hardware.accelerator == "cpu", hardware.gpus or hardware.devices
    here = detect_resources(None, 1, hardware.jobs, "cpu" if on_cpu else "auto")
    asked = hardware.gpus or hardware.gpu or hardware.accelerator == "cuda"
    implied = meant_for_gpus and not on_cpu and (count or hardware.nodes > 1)
    count = count or (1 if hardware.gpu else here.devices)
    gpus = here.gpus[:count]
    if len(gpus) < count and (here.gpus or asked or implied):
        gpus = tuple(str(index) for index in range(count))
    resources = replace(here, devices=count, nodes=hardware.nodes, gpus=gpus)
    if hardware.gpu:
        card = CARDS[hardware.gpu]
        return Machine(replace(resources, gpu_memory=card.memory), card, can_be_timed=False)
    return Machine(resources, can_be_timed=hardware.nodes == 1 and gpus == here.gpus[:count])


def _check(hardware: Hardware) -> None:
    gpus, devices = hardware.gpus, hardware.devices
    if (gpus or hardware.gpu) and hardware.accelerator == "cpu":
        raise UsageError("--gpus and --gpu do not go with --accelerator cpu.")
    if gpus and devices and devices > gpus:
        raise UsageError(f"--devices {devices} asks for more ranks than --gpus {gpus} can hold.")


def choose_ranks(
    hardware: Hardware, resources: Resources, models: int, meant_for_gpus: bool, fits: Callable[[int], bool]
) -> int:
    """Of each model: with fewer models than GPUs, the fewest that leave no GPU idle. More only make it fit.

    Six models on eight GPUs get four ranks each, and train two at a time.
    """
    if hardware.devices or hardware.nodes > 1:
        return (hardware.devices or resources.devices) * resources.nodes
    if not meant_for_gpus:
        return 1  # a narrow model gains nothing from DDP
    gpus = resources.devices
    fewest = gpus // math.gcd(models or 1, gpus) if models < gpus else 1
    return next((n for n in range(fewest, gpus + 1) if gpus % n == 0 and fits(n)), fewest)


def time_steps(steps: Iterable[Step], resources: Resources) -> dict[Step, float]:
    """Trains for a moment on one GPU or one core, as busy as it is now. Processors differ sixfold."""
    distinct = list(dict.fromkeys(steps))
    function = "reproductions.training.job:time_steps"
    needs: Literal["device", "core"] = "device" if resources.gpus else "core"
    job = Job("timing", "time a few steps", function, {"steps": distinct}, needs=needs)
    with tempfile.TemporaryDirectory() as folder:
        store = Store(folder)
        run_jobs([job], store, replace(resources, devices=1, gpus=resources.gpus[:1], jobs=1))
        return dict(zip(distinct, store.result(job)["seconds"], strict=True))
