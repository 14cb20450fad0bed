"""`compare`: the grid of ensemble sizes and beam widths. It trains only the members that the store lacks."""

import argparse
from typing import Any

from reproductions.cli.flags import ALPHA, BEAM, add_run_options, bounded, run_options
from reproductions.cli.paper import run as run
from reproductions.design.papers import STUDIES, paper_summaries


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paper", choices=[name for name in paper_summaries() if name not in ("bottleneck", *STUDIES)])
    add("--ensembles", type=bounded(int, 1, 100), nargs="+", metavar="N", help="default: up to the paper's")
    add("--beams", type=BEAM, nargs="+", default=[1, 2, 12], metavar="K", help="default: 1 2 12")
    add("--alphas", type=ALPHA, nargs="+", default=[], metavar="A", help="length normalisations")
    add_run_options(parser)


def options(args: argparse.Namespace) -> dict[str, Any]:
    grid = {"ensembles": args.ensembles, "beams": args.beams, "alphas": args.alphas}
    return run_options(args) | {"paper": args.paper, "grid": grid}
