"""`train`: one model, with the settings of its paper at the chosen scale."""

import argparse
from dataclasses import asdict
from typing import Any

from datamodules.text.names import language_of
from lightning_modules.stored.description import describe_model, locate_model
from lightning_modules.systems import all_systems, system_named
from reports.words import metric_name, safe_text
from reproductions.cli.flags import COUNT, add_run_options, run_options
from reproductions.cli.outputs import print_json, show_plan
from reproductions.design.config import name_of
from reproductions.design.request import ModelRequest
from reproductions.errors import UsageError
from reproductions.jobs.records import find_model
from reproductions.run import train_model
from reproductions.tasks.translation.presentation import memorisation_lines

_SHOWN = ("bleu", "bleu_tokenized", "chrf", "bleu4", "cider")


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
        answer = show_plan(ModelRequest.of(args.system, options), quiet=args.json)
    else:
        answer = train_model(args.system, **options)
    if args.json:
        print_json(answer)
    elif not args.dry_run:
        _print(answer)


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


def _print(answer: dict[str, Any]) -> None:
    print(
        f"Trained {answer['parameters']:,} parameters for {answer['steps']:,} steps on "
        f"{safe_text(answer['data']['name'])}, at {answer['tokens_per_second']:,.0f} target tokens a second "
        f"with {answer['padding_waste']:.1%} padding.\n"
        f"Validation: perplexity {answer['valid_perplexity']:.2f}, greedy BLEU {answer['valid_bleu']:.2f}."
    )
    if test := answer["test"]:
        shown = (f"{metric_name(key)} {test['scores'][key]:.2f}" for key in _SHOWN if key in test["scores"])
        print(
            f"Scores on the {test['split']} set: {', '.join(shown)}.\nOutput: {safe_text(test['hypotheses'])}"
        )
    if answer["memorisation"]:
        for line in memorisation_lines(answer["memorisation"]):
            print(safe_text(line))
    print(f"Model: {safe_text(answer['model'])}")
