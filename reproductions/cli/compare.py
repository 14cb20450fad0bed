"""`compare`: the grid of ensemble sizes and beam widths. It trains only the members that the store lacks."""

import argparse

from reproductions.cli.flags import (
    ALPHA,
    BEAM,
    add_run_options,
    bounded,
)
from reproductions.cli.outputs import print_answer
from reproductions.cli.running import Request, carry_out, run_name
from reproductions.experiment.design import Design
from reproductions.experiment.grid import grid
from reproductions.experiment.lab import Lab
from reproductions.experiment.papers import STUDIES, load_paper, paper_summaries


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paper", choices=[name for name in paper_summaries() if name not in ("bottleneck", *STUDIES)]
    )
    parser.add_argument(
        "--ensembles", type=bounded(int, 1, 100), nargs="+", metavar="N", help="default: up to the paper's"
    )
    parser.add_argument(
        "--beams", type=BEAM, nargs="+", default=[1, 2, 12], metavar="K", help="default: 1 2 12"
    )
    parser.add_argument(
        "--alphas", type=ALPHA, nargs="+", default=[], metavar="A", help="length normalisations"
    )
    add_run_options(parser)


def run(args: argparse.Namespace) -> None:
    paper = load_paper(args.paper)
    beams, alphas = sorted(set(args.beams)), sorted(set(args.alphas))

    def design(lab: Lab) -> Design:
        seeds = len(lab.seeds)
        sizes = sorted(set(args.ensembles or (1, min(2, seeds), seeds)))
        rows, table = grid(
            lab, [paper.member(lab, index) for index in range(sizes[-1])], sizes, beams, alphas
        )
        return Design(rows, [table], departures=paper.design(lab).departures)

    def name(lab: Lab, design: Design) -> str:
        return run_name(lab, "-compare", [args.ensembles, beams, alphas])

    print_answer(carry_out(Request(paper, design, name), args), args)
