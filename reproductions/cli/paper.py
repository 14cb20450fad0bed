"""PAPER, `all` and `study`: train, decode and regenerate the tables."""

import argparse
from contextlib import suppress
from typing import Any

from lightning_modules.systems import all_systems
from reproductions.cli.flags import add_claim, add_run_options, bounded, run_options
from reproductions.cli.outputs import print_json, show_plan, show_results
from reproductions.design.config import load_settings, name_of, setting_names
from reproductions.design.papers import PAPERS, load_paper
from reproductions.design.request import Request
from reproductions.errors import RanksLent, UsageError, note
from reproductions.jobs.store import Store
from reproductions.run import reproduce
from reproductions.studies.vary import SEEDS


def add_paper_arguments(parser: argparse.ArgumentParser) -> None:
    add_claim(parser)
    parser.add_argument(
        "--add",
        nargs="+",
        action="extend",
        default=[],
        metavar="SYSTEM",
        help="give a system, such as a plugin's, a row, a curve and a claim",
    )
    add_run_options(parser)


def run_paper(args: argparse.Namespace) -> None:
    if args.command != "all":
        run_experiment(
            args, run_options(args) | {"paper": args.command, "claims": args.claim, "add": args.add}
        )
        return
    answer = _run_all(args)
    if args.json:
        print_json(answer)


def run_experiment(args: argparse.Namespace, options: dict[str, Any]) -> None:
    """`study` and `compare` end here too, each with its own options for `reproduce`."""
    answer = _run_one(args, **options)
    if args.json:
        print_json(answer)


def _run_one(args: argparse.Namespace, paper: str, **options: Any) -> dict[str, Any]:
    if args.dry_run:
        return show_plan(Request.of(paper, options), quiet=args.json)
    return show_results(reproduce(paper, **options), quiet=args.json)


def _run_all(args: argparse.Namespace) -> dict[str, Any]:
    """Each paper takes the settings that it has, and the data if that is of its kind."""
    from datamodules.captions import looks_like_captions

    if args.hours:
        raise UsageError("--hours is for one paper, since the papers share models. Run them one by one.")
    if args.claim or args.add:
        raise UsageError("--claim and --add are for one paper. Name it in place of `all`.")
    papers = [load_paper(name) for name in PAPERS]
    if args.data:
        task = "captioning" if looks_like_captions(args.data) else "translation"
        papers = [paper for paper in papers if paper.task == task]
        note(f"--data suits {', '.join(paper.name for paper in papers)}; the other papers are left out.")
    known = {name for paper in papers for name in setting_names(paper)}
    settings = {}
    for paper in papers:
        for_others = known - set(setting_names(paper))
        settings[paper.name] = [text for text in args.set if name_of(text) not in for_others]
        # A mistake must show before the first paper's hours.
        load_settings(paper, args.scale or "laptop", args.recipe or "modern", settings[paper.name])

    store = Store(args.out, args.redo)  # shared, so that a job of two papers is redone once
    answers = []
    for paper in papers:
        changes = {
            "settings": settings[paper.name],
            "with_baseline": args.with_baseline and paper.has_baseline,
            "out": store,
            "redo": [],
        }
        with suppress(RanksLent):
            answers.append(_run_one(args, paper.name, **run_options(args) | changes))
    if not answers:
        raise RanksLent
    index = None if args.dry_run else str(store.path / "index.html")
    if index:
        note(f"Index: {index}")
    return {"format": 1, "index": index, "papers": answers}


def add_study_arguments(parser: argparse.ArgumentParser) -> None:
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


def run_study(args: argparse.Namespace) -> None:
    settings = [*args.set, f"experiment.seeds={args.seeds}"] if args.seeds else args.set
    if not args.vary:
        raise UsageError("Say what to vary, such as --vary model.hidden=64,128.")
    asked = {"paper": args.system, "settings": settings, "vary": _axes(args.vary), "claims": args.claim}
    run_experiment(args, run_options(args) | asked)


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
