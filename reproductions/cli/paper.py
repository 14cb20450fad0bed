"""PAPER, `all`, `study` and `train`: the commands that train."""

import argparse
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from datamodules.captions import looks_like_captions
from datamodules.text.names import language_of
from lightning_modules.stored.description import describe_model, locate_model
from lightning_modules.systems import all_systems, system_named
from reports.words import metric_name
from reproductions.cli.flags import COUNT, add_claim, add_run_options, answer, bounded, run_options
from reproductions.cli.outputs import show_plan, show_results
from reproductions.design.config import load_settings, name_of, setting_names
from reproductions.design.papers import PAPERS, load_paper
from reproductions.design.request import ModelRequest, Request
from reproductions.errors import RanksLent, UsageError, note
from reproductions.jobs.records import find_model
from reproductions.jobs.store import Store
from reproductions.run import reproduce, train_model
from reproductions.studies.vary import SEEDS
from reproductions.tasks.translation.presentation import memorisation_lines

_SHOWN = ("bleu", "bleu_tokenized", "chrf", "bleu4", "cider")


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
    if args.command == "all":
        answer(args, _run_all(args))
    else:
        answer(args, experiment(args, args.command, claims=args.claim, add=args.add))


def experiment(args: argparse.Namespace, paper: str, **changes: Any) -> dict[str, Any]:
    """Runs and shows one, or only its plan. `changes` are options of `reproduce`, beside the shared flags."""
    options = run_options(args) | changes
    if args.dry_run:
        return show_plan(Request.of(paper, options), quiet=args.json)
    return show_results(reproduce(paper, **options), quiet=args.json)


def _run_all(args: argparse.Namespace) -> dict[str, Any]:
    """Each paper takes the settings that it has, and the data if that is of its kind."""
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
        own = {"settings": settings[paper.name], "with_baseline": args.with_baseline and paper.has_baseline}
        with suppress(RanksLent):
            answers.append(experiment(args, paper.name, out=store, redo=[], **own))
    if not answers:
        raise RanksLent
    index = None if args.dry_run else str(store.path / "index.html")
    if index:
        note(f"Index: {index}")
    return {"index": index, "papers": answers}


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
    answer(args, experiment(args, args.system, settings=settings, vary=_axes(args.vary), claims=args.claim))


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


def add_train_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("system", choices=[system.name for system in all_systems() if system.task != "reverse-copy"])
    add("--steps", type=COUNT, metavar="N", help="optimiser steps, instead of the scale's epochs")
    add("--test", action="store_true", help="also decode and score the test set")
    add("--from", dest="start", metavar="MODEL", help="go on from this translator's weights and vocabularies")
    add_run_options(parser)


def run_train(args: argparse.Namespace) -> None:
    if args.with_baseline:
        raise UsageError("train makes one neural model, so it takes no --with-baseline.")
    options = run_options(args) | {"test": args.test}
    if args.start:
        options |= _options_of_stored_model(args)
    if args.steps:
        options["settings"] = [*options["settings"], f"training.steps={args.steps}"]
    if args.dry_run:
        return answer(args, show_plan(ModelRequest.of(args.system, options), quiet=args.json))
    facts = train_model(args.system, **options)
    return answer(args, facts, _model_lines(facts))


def _options_of_stored_model(args: argparse.Namespace) -> dict[str, Any]:
    """Going on from a model keeps its shape and its languages."""
    folder = locate_model(find_model(args.start, args.out))
    model = describe_model(folder)
    if model.system != args.system:
        raise UsageError(
            f"{args.start} is a {model.system} model. Write `train {model.system}` to go on from it."
        )
    if system_named(model.system).task != "translation":
        raise UsageError("--from takes a translator. For a captioner, see training.finetune_steps.")
    fixed = {"data.vocabulary", "data.source_size", "data.target_size"}
    for name in (name_of(text) for text in args.set):
        if name in fixed or (name.startswith("model.") and name != "model.dropout"):
            raise UsageError(f"With --from, {name} is the stored model's own, and cannot be set.")
    asked = [language_of(tag) for tag in args.langs or ()]
    if asked and model.langs and asked != [language_of(tag) for tag in model.langs]:
        raise UsageError(
            f"{args.start} translates {' to '.join(model.langs)}, not {' to '.join(args.langs)}."
        )
    shape = [f"model.{key}={value}" for key, value in asdict(model.settings).items()]
    return {"start_from": folder, "langs": args.langs or model.langs or None, "settings": [*shape, *args.set]}


def _model_lines(facts: dict[str, Any]) -> Iterator[str]:
    yield (
        "Trained {parameters:,} parameters for {steps:,} steps on {data[name]}, at {tokens_per_second:,.0f} "
        "target tokens a second with {padding_waste:.1%} padding."
    ).format(**facts)
    yield "Validation: perplexity {valid_perplexity:.2f}, greedy BLEU {valid_bleu:.2f}.".format(**facts)
    if test := facts["test"]:
        shown = (f"{metric_name(key)} {test['scores'][key]:.2f}" for key in _SHOWN if key in test["scores"])
        yield f"Scores on the {test['split']} set: {', '.join(shown)}."
        yield f"Output: {test['hypotheses']}"
    if facts["memorisation"]:
        yield from memorisation_lines(facts["memorisation"])
    yield f"Model: {facts['model']}"
