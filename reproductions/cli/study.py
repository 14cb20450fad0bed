"""`study`: trains the cross product of some settings, and compares the means over seeds."""

import argparse
from typing import Any

from lightning_modules.systems import all_systems
from reproductions.cli.flags import add_claim, add_run_options, bounded, run_options
from reproductions.cli.paper import run as run
from reproductions.design.config import name_of
from reproductions.errors import UsageError
from reproductions.studies.vary import SEEDS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("system", choices=[system.name for system in all_systems()])
    add(
        "--vary",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=V1,V2",
        help="a setting, `recipe` or `system`, and its values",
    )
    add("--seeds", type=bounded(int, 1, 100), metavar="N", help=f"models in each row (default: {SEEDS})")
    add_claim(parser)
    add_run_options(parser)


def options(args: argparse.Namespace) -> dict[str, Any]:
    settings = [*args.set, f"experiment.seeds={args.seeds}"] if args.seeds else args.set
    if not args.vary:
        raise UsageError("Say what to vary, such as --vary model.hidden=64,128.")
    asked = {"paper": args.system, "settings": settings, "vary": _axes(args.vary), "claims": args.claim}
    return run_options(args) | asked


def _axes(texts: list[str]) -> dict[str, list[str]]:
    axes: dict[str, list[str]] = {}
    for text in texts:
        key, values = name_of(text), [value.strip() for value in text.partition("=")[2].split(",")]
        if not all(values):
            raise UsageError(f"--vary takes KEY=V1,V2, such as model.hidden=64,128, not {text!r}.")
        if key in axes:
            raise UsageError(f"{key} is given twice. Put all its values in one --vary.")
        axes[key] = list(dict.fromkeys(values))
    return axes
