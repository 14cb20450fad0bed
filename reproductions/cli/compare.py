"""`compare`: which ensemble size and beam width are worth their cost, for a paper or for stored models."""

import argparse
from functools import partial
from pathlib import Path

from datamodules.text.lines import clean_line
from reproductions.cli.evaluate import LENGTH, SET_HELP, chosen_test_set, report_on
from reproductions.cli.flags import ALPHA, BEAM, add_run_options, bounded, run_options
from reproductions.cli.paper import run_paper
from reproductions.design.design import Design
from reproductions.design.papers import STUDIES, paper_summaries
from reproductions.design.request import Grid
from reproductions.errors import UsageError, did_you_mean
from reproductions.jobs.store import Store
from reproductions.tasks.grid import Decode, add_grid
from reproductions.tasks.translation.given import HeldOut, Model, check_alike, given_set, own_split

_FOR_MODELS = ["test", "valid", "max_length"]
_FOR_PAPERS = [
    *("scale", "data", "recipe", "langs", "hours", "seed", "set", "with_baseline", "dry_run"),
    *("devices", "gpus", "gpu", "nodes"),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="PAPER|MODEL", help=f"stored translators, or {', '.join(_papers())}")
    add("--ensembles", type=bounded(int, 1, 100), nargs="+", metavar="N", help="default: 1, 2 and all")
    add("--beams", type=BEAM, nargs="+", default=[1, 2, 12], metavar="K", help="default: 1 2 12")
    alphas = "length penalties (default: the paper's, or 1)"
    add("--alphas", type=ALPHA, nargs="+", default=[], metavar="A", help=alphas)
    ways, averaged = ["probability", "log-probability"], "what an ensemble averages (default: probability)"
    add("--combine", choices=ways, nargs="+", default=ways[:1], help=averaged)
    add("--test", nargs="+", metavar="FILE", help=f"{SET_HELP} (default: the first model's own)")
    add("--valid", nargs="+", metavar="FILE", help="the same, to make the choice on")
    add("--max-length", type=LENGTH, metavar="N", help="the most tokens of an output")
    add_run_options(parser)


def run(args: argparse.Namespace) -> None:
    first, *others = args.models
    if first in _papers() and not others:
        _refuse(args, _FOR_MODELS, "stored models, and not for a paper")
        return run_paper(args, run_options(args) | {"paper": first, "grid": _axes(args)})
    if not Path(first).exists() and (first in paper_summaries() or did_you_mean(first, _papers())):
        raise UsageError(f"`compare` takes stored models, or else one of {', '.join(_papers())} alone.")
    _refuse(args, _FOR_PAPERS, "a paper, and not for stored models")
    store, args.alphas = Store(args.out, args.redo), args.alphas or [1.0]
    models = [Model(name, store) for name in args.models]
    check_alike(models, as_ensemble=max(args.ensembles or [len(models)]) > 1)
    test = chosen_test_set(args.test, "test", models, store)
    decode = partial(test.decode, max_length=args.max_length)
    validation = _validation(args, models, store, test)
    design = add_grid(Design([], []), "translation", models, _axes(args), decode, validation)
    return report_on(args, design, store, models, test)


def _validation(args: argparse.Namespace, models: list[Model], store: Store, test: HeldOut) -> Decode | str:
    """Or else the reason that there is none."""
    valid = given_set(args.valid, models) if args.valid else own_split("valid", models, store)
    if valid is None:
        return "There is no validation data, and the best test score would be partly luck. Add --valid."
    if args.test or args.valid:
        valid = valid.without(set(map(clean_line, test.items.sources)))
    if not valid.items.sources:
        return "Every validation sentence is also a test sentence, and no choice is made on those."
    return partial(valid.decode, max_length=args.max_length)


def _papers() -> list[str]:
    return [name for name in paper_summaries() if name not in ("bottleneck", *STUDIES)]


def _axes(args: argparse.Namespace) -> Grid:
    return Grid(ensembles=args.ensembles, beams=args.beams, alphas=args.alphas, combine=args.combine)


def _refuse(args: argparse.Namespace, names: list[str], purpose: str) -> None:
    for name in names:
        if getattr(args, name) != args.parser.get_default(name):
            raise UsageError(f"--{name.replace('_', '-')} is for {purpose}.")
