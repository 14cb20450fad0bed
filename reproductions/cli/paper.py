"""PAPER and `all`: train, decode and regenerate the tables."""

import argparse
from contextlib import suppress
from typing import Any

from reproductions.cli.flags import add_claim, add_run_options, run_options
from reproductions.cli.outputs import print_json, show_plan, show_results
from reproductions.design.config import load_settings, name_of, setting_names
from reproductions.design.papers import PAPERS, load_paper
from reproductions.design.request import Request
from reproductions.errors import RanksLent, UsageError, note
from reproductions.jobs.store import Store
from reproductions.run import reproduce


def add_arguments(parser: argparse.ArgumentParser) -> None:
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


def options(args: argparse.Namespace) -> dict[str, Any]:
    return run_options(args) | {"paper": args.command, "claims": args.claim, "add": args.add}


def run(args: argparse.Namespace) -> None:
    """`study` and `compare` run this too, each with its own `options`."""
    answer = _run_all(args) if args.command == "all" else _run_one(args, **args.module.options(args))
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
