"""PAPER and `all`: train, decode and regenerate the tables."""

import argparse
from typing import Any

from reproductions.cli.flags import add_run_options
from reproductions.cli.outputs import note, print_answer
from reproductions.cli.running import Request, carry_out
from reproductions.errors import UsageError
from reproductions.experiment.config import load_settings, name_of, setting_names
from reproductions.experiment.design import Paper
from reproductions.experiment.papers import PAPERS, load_paper
from reproductions.store.store import Store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.command == "all":
        print_answer(_run_all(args), args)
    else:
        run_paper(load_paper(args.command), args)


def run_paper(paper: Paper, args: argparse.Namespace) -> None:
    if args.recipe and "recipe" in paper.varies:
        raise UsageError(f"{paper.name} trains under both recipes, so it takes no --recipe.")
    if args.with_baseline and not paper.has_baseline:
        raise UsageError(
            f"{paper.name} has no phrase-based rows. --with-baseline is for sutskever2014 and cho2014."
        )
    print_answer(_run_one(paper, args), args)


def _run_one(paper: Paper, args: argparse.Namespace, store: Store | None = None) -> Any:
    for name in map(name_of, args.set):
        if name in paper.varies:
            raise UsageError(
                f"{paper.name} sets {name} itself, row by row. `train` and `compare` leave it to you."
            )
    return carry_out(Request(paper, paper.design), args, store)


def _run_all(args: argparse.Namespace) -> dict[str, Any] | None:
    """Each paper takes the settings that it has, and the data if that is of its kind."""
    from datamodules.captions import looks_like_captions

    if args.hours:
        raise UsageError("--hours is for one paper, since the papers share models. Run them one by one.")
    papers = [load_paper(name) for name in PAPERS]
    if args.data:
        task = "captioning" if looks_like_captions(args.data) else "translation"
        papers = [paper for paper in papers if paper.task == task]
        note(f"--data suits {', '.join(paper.name for paper in papers)}; the other papers are left out.")
    known = {paper.name: setting_names(paper) for paper in papers}
    nowhere = [text for text in args.set if all(name_of(text) not in names for names in known.values())]
    own = {
        name: [t for t in args.set if t in nowhere or name_of(t) in names] for name, names in known.items()
    }
    for paper in papers:  # a mistake shows before the first paper's hours
        load_settings(paper, args.scale or "laptop", args.recipe or "modern", own[paper.name])
    store = Store(args.out, args.redo)  # shared, so that a job of two papers is redone once
    answers = [
        _run_one(paper, argparse.Namespace(**vars(args) | {"set": own[paper.name]}), store)
        for paper in papers
    ]
    if None in answers:
        return None
    index = None if args.dry_run else str(store.path / "index.html")
    if index:
        note(f"Index: {index}")
    return {"format": 1, "index": index, "papers": answers}
