"""From the flags to the machine that a command plans for, and the ranks that each model gets."""

import argparse
from collections.abc import Iterator
from dataclasses import replace

from reproductions.errors import UsageError
from reproductions.experiment.lab import Lab
from reproductions.plan.costs import CARDS
from reproductions.plan.estimate import Plan
from reproductions.runner import Resources, detect_resources

_LARGE_SCALES = ("workstation", "paper")


def find_resources(args: argparse.Namespace) -> Resources:
    if (args.gpus or args.gpu) and args.accelerator == "cpu":
        raise UsageError("--gpus and --gpu do not go with --accelerator cpu.")
    if args.gpus and args.devices and args.devices > args.gpus:
        raise UsageError(f"--devices {args.devices} asks for more ranks than --gpus {args.gpus} can hold.")
    count = args.gpus or args.devices
    if not args.dry_run:
        return detect_resources(
            count, args.nodes, args.jobs, "cuda" if args.gpus or args.gpu else args.accelerator
        )
    # A plan may be for a larger machine than this one, such as a cluster seen from its login node.
    here = detect_resources(None, 1, args.jobs, "cpu" if args.accelerator == "cpu" else "auto")
    asked = args.gpus or args.gpu or args.accelerator == "cuda"
    implied = args.scale in _LARGE_SCALES and (count or args.nodes > 1) and args.accelerator != "cpu"
    count = count or (1 if args.gpu else here.devices)
    return replace(
        here,
        devices=count,
        nodes=args.nodes,
        gpus=tuple(map(str, range(count))) if here.gpus or asked or implied else (),
        gpu_memory=CARDS[args.gpu].memory if args.gpu else here.gpu_memory,
    )


def rank_choices(plan: Plan, args: argparse.Namespace) -> range:
    """The ranks that each model may get, the best first. More than that only make a model fit."""
    resources = plan.resources
    if args.devices or args.nodes > 1:
        ranks = (args.devices or resources.devices) * resources.nodes
        return range(ranks, ranks + 1)
    if not _meant_for_gpus(plan.lab):
        return range(1, 2)  # a narrow model gains nothing from DDP
    models = sum(job.kind == "train" for job in plan.pending)
    return range(max(1, resources.devices // max(1, models)), resources.devices + 1)


def machine_warnings(plan: Plan) -> Iterator[str]:
    lab, resources = plan.lab, plan.resources
    if resources.unused_gpus:
        yield f"warning: {resources.unused_gpus}"
    if _meant_for_gpus(lab) and not resources.gpus:
        yield f"warning: NO GPU IS IN USE, and {lab.scale} scale is meant for one. See the plan's time."


def _meant_for_gpus(lab: Lab) -> bool:
    return lab.scale in _LARGE_SCALES and lab.paper.task != "reverse-copy"
