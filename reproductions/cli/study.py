"""`study`: trains the cross product of some settings, and compares the means over seeds."""

import argparse
from dataclasses import replace

from lightning_modules.systems import all_systems
from reproductions.cli.flags import add_run_options, bounded
from reproductions.cli.outputs import print_answer
from reproductions.cli.paper import run_paper
from reproductions.cli.running import Request, carry_out, run_name
from reproductions.errors import UsageError
from reproductions.experiment.config import name_of
from reproductions.experiment.papers import STUDIES, load_paper, paper_of_system
from reproductions.experiment.study import study
from reproductions.plan.budget import LENGTH_SETTINGS

_SEEDS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("system", choices=[*(system.name for system in all_systems()), *STUDIES], help="or a built-in study")
    add(
        "--vary",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=V1,V2",
        help="a setting, or `recipe`, and its values",
    )
    add("--seeds", type=bounded(int, 1, 100), metavar="N", help=f"models in each row (default: {_SEEDS})")
    add_run_options(parser)


def run(args: argparse.Namespace) -> None:
    args.set = [
        f"experiment.seeds={_SEEDS}",
        *args.set,
        *[f"experiment.seeds={args.seeds}"] * bool(args.seeds),
    ]
    if args.system in STUDIES:
        if args.vary:
            raise UsageError(f"{args.system} chooses what it varies. To choose yourself, name a system.")
        run_paper(load_paper(args.system), args)
        return
    if args.with_baseline:
        raise UsageError(
            "A study has no phrase-based rows. --with-baseline is for sutskever2014 and cho2014."
        )
    axes = _axes(args)
    if args.hours and (clash := axes.keys() & LENGTH_SETTINGS):
        raise UsageError(f"--hours chooses the number of steps, so it does not go with {min(clash)}.")
    # The plan and the report describe the first row's data.
    args.set += [f"{key}={values[0]}" for key, values in axes.items() if key.startswith("data.")]
    paper = replace(
        paper_of_system(args.system),
        name=f"study-{args.system}",
        title=f"A study of {args.system}: {', '.join(axes)}",
        citation="",
    )
    request = Request(
        paper, lambda lab: study(lab, axes), lambda lab, design: run_name(lab, variant=list(axes.items()))
    )
    print_answer(carry_out(request, args), args)


def _axes(args: argparse.Namespace) -> dict[str, list[str]]:
    if not args.vary:
        raise UsageError("Say what to vary, such as --vary model.hidden=64,128.")
    axes: dict[str, list[str]] = {}
    for text in args.vary:
        key, values = name_of(text), [value.strip() for value in text.partition("=")[2].split(",")]
        if not all(values):
            raise UsageError(f"--vary takes KEY=V1,V2, such as model.hidden=64,128, not {text!r}.")
        if key in axes or key in map(name_of, args.set):
            raise UsageError(f"{key} is given twice. Put all its values in one --vary.")
        axes[key] = list(dict.fromkeys(values))
    return axes
