"""PAPER and `all`: train, decode and regenerate the tables."""

import argparse
from typing import Any

from reproductions.cli.flags import add_run_options
from reproductions.cli.running import carry_out, note, print_json, report
from reproductions.errors import UsageError
from reproductions.experiment.config import load_settings, setting_names
from reproductions.experiment.design import Paper
from reproductions.experiment.papers import PAPERS, load_paper


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)


def run(args: argparse.Namespace) -> None:
    answer = _run_all(args) if args.command == "all" else _run_one(_with_known_options(args), args)
    if args.json and answer is not None:
        print_json(answer)


def _with_known_options(args: argparse.Namespace) -> Paper:
    paper = load_paper(args.command)
    if args.with_baseline and not paper.has_baseline:
        raise UsageError(
            f"{paper.name} has no phrase-based rows. --with-baseline is for sutskever2014 and cho2014."
        )
    return paper


def _name_of(override: str) -> str:
    return override.partition("=")[0].strip()


def _run_one(paper: Paper, args: argparse.Namespace) -> dict[str, Any] | None:
    for name in map(_name_of, args.set):
        if name in paper.varies:
            raise UsageError(
                f"{paper.name} sets {name} itself, row by row. `train` and `compare` leave it to you."
            )
    return carry_out(paper, args, paper.design, lambda finished: report(finished, args))


def _run_all(args: argparse.Namespace) -> dict[str, Any] | None:
    """Each paper takes the settings that it has, and the data if that is of its kind."""
    from datamodules.captions import looks_like_captions

    papers = [load_paper(name) for name in PAPERS]
    if args.data:
        task = "captioning" if looks_like_captions(args.data) else "translation"
        papers = [paper for paper in papers if paper.task == task]
        note(f"--data suits {', '.join(paper.name for paper in papers)}; the other papers are left out.")
    names = {text: _name_of(text) for text in args.set}
    nowhere = [text for text in args.set if all(names[text] not in setting_names(paper) for paper in papers)]
    own = {
        paper.name: [t for t in args.set if t in nowhere or names[t] in setting_names(paper)]
        for paper in papers
    }
    for paper in papers:  # a mistake shows before the first paper's hours
        load_settings(paper, args.scale or "laptop", own[paper.name])
    answers = [
        _run_one(paper, argparse.Namespace(**vars(args) | {"set": own[paper.name]})) for paper in papers
    ]
    if None in answers:
        return None
    index = None if args.dry_run else str(args.out.absolute() / "index.html")
    if index:
        note(f"Index: {index}")
    return {"format": 1, "index": index, "papers": answers}
