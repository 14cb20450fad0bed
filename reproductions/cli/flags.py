"""The flags that several commands share, and how every command answers."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from reports.files import plain_json
from reports.words import safe_text

MODELS_HELP = (
    "a folder, a Lightning checkpoint, a name that ls shows, hf://USER/REPO or builtin:en-fr; "
    "several are an ensemble"
)


def bounded(kind: type, low: float, high: float) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            if low <= (value := kind(text)) <= high:
                return value
        except ValueError:
            pass
        what = "a whole number" if kind is int else "a number"
        raise argparse.ArgumentTypeError(f"{text!r} is not {what} from {low:,} to {high:,}")

    return convert


COUNT, BEAM, ALPHA = bounded(int, 1, 10**9), bounded(int, 1, 10_000), bounded(float, 0, 10)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")


def answer(args: argparse.Namespace, facts: Mapping[str, Any], lines: Iterable[str] = ()) -> None:
    """Prints the facts under --json, and else the lines."""
    if args.json:
        print(json.dumps(plain_json({"format": 1, **facts}), indent=1))
    else:
        sys.stdout.writelines(f"{safe_text(line)}\n" for line in lines)


def add_langs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--langs", nargs=2, metavar=("SOURCE", "TARGET"), help="language codes, such as en fr"
    )


def add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path("runs"), metavar="DIR", help="the store (default: runs)"
    )


def add_job_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--jobs", type=COUNT, metavar="N", help="jobs at once (default: as many as fit)")
    add("--accelerator", choices=["auto", "cpu", "cuda"], default="auto", help="default: GPUs if any work")
    add(
        "--redo",
        nargs="+",
        action="extend",
        default=[],
        metavar="KIND",
        help="run finished jobs of these kinds again, such as train or decode",
    )


def add_machine_options(parser: argparse.ArgumentParser) -> None:
    # Here, since `translate` shares this file and must start quickly.
    from reproductions.design.machine import CARDS
    from reproductions.jobs.resources import MOST_DEVICES, MOST_NODES

    add_job_options(parser)
    add = parser.add_argument
    add(
        "--devices",
        type=bounded(int, 1, MOST_DEVICES),
        metavar="N",
        help="DDP ranks of each model, on each node (default: one, and more where GPUs are spare)",
    )
    add("--gpus", type=bounded(int, 1, MOST_DEVICES), metavar="N", help="GPUs to share out (default: all)")
    add("--gpu", type=str.lower, choices=list(CARDS), help="the card whose speed and memory the plan assumes")
    add("--nodes", type=bounded(int, 1, MOST_NODES), metavar="N", help="nodes, under SLURM or torchrun")


def machine_options(args: argparse.Namespace) -> dict[str, Any]:
    """The options of `reproduce` that say where it runs, and not what."""
    names = ("accelerator", "devices", "gpus", "gpu", "nodes", "jobs", "out", "redo")
    return {name: getattr(args, name) for name in names} | {
        "plugins": args.plugin,
        "typed": args.command_line,
    }


def add_claim(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--claim",
        nargs="+",
        action="extend",
        default=[],
        metavar="ID",
        help="run only what these claims need; --dry-run lists them",
    )


def add_run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--scale",
        choices=["demo", "laptop", "workstation", "paper"],
        help="default: laptop, or demo if its data cannot be had",
    )
    add(
        "--data",
        type=Path,
        nargs="+",
        metavar="PATH",
        help="your own corpus or photographs, for the scale's model",
    )
    add(
        "--recipe",
        choices=["paper", "modern"],
        help="the paper's own optimiser, or one that scores higher (the plan names the default)",
    )
    add_langs(parser)
    add_out(parser)
    add_machine_options(parser)
    add("--hours", type=bounded(float, 0.001, 10_000), metavar="H", help="fit the steps to this much time")
    add("--seed", type=bounded(int, 0, 10**9), default=1, metavar="N", help="of the first model (default: 1)")
    add(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change settings, such as model.hidden=256",
    )
    add(
        "--with-baseline", action="store_true", help="also train a phrase-based system, and rescore its lists"
    )
    add("--dry-run", action="store_true", help="print the plan and stop; needs no data")
    add_json(parser)


def run_options(args: argparse.Namespace) -> dict[str, Any]:
    """The options of `reproduce` that the flags of `add_run_options` give."""
    names = ("scale", "recipe", "data", "langs", "seed", "with_baseline", "hours")
    return machine_options(args) | {name: getattr(args, name) for name in names} | {"settings": args.set}
