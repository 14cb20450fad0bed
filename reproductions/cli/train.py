"""`train`: one model, with the settings of its paper at the chosen scale."""

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning_modules.description import describe_model
from lightning_modules.locating import locate_model
from lightning_modules.systems import all_systems, system_named
from reports.escape import safe_text
from reports.measures import metric_name
from reproductions.cli.flags import COUNT, add_run_options
from reproductions.cli.outputs import print_answer
from reproductions.cli.running import Request, Run, carry_out
from reproductions.errors import UsageError
from reproductions.experiment.config import name_of
from reproductions.experiment.design import Design
from reproductions.experiment.lab import Lab
from reproductions.experiment.papers import paper_of_system
from reproductions.store.files import HYPOTHESES, MODEL
from reproductions.store.models import find_model

_FACTS = (
    "steps",
    "parameters",
    "valid_perplexity",
    "valid_bleu",
    "tokens_per_second",
    "padding_waste",
    "seconds",
)
_SHOWN = ("bleu", "bleu_tokenized", "chrf", "bleu4", "cider")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("system", choices=[system.name for system in all_systems() if system.task != "reverse-copy"])
    add("--steps", type=COUNT, metavar="N", help="optimiser steps, instead of the scale's epochs")
    add("--test", action="store_true", help="also decode and score the test set")
    add("--from", dest="start", metavar="MODEL", help="go on from this translator's weights and vocabularies")
    add_run_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.with_baseline:
        raise UsageError("train makes one neural model. --with-baseline is for sutskever2014 and cho2014.")
    if args.steps:
        args.set = [*args.set, f"training.steps={args.steps}"]

    def design(lab: Lab) -> Design:
        model = lab.train(args.system)
        return Design([], [], further_jobs=[model, lab.decode([model])] if args.test else [model])

    request = Request(
        paper_of_system(args.system),
        design,
        name=lambda lab, design: design.further_jobs[0].name,
        conclude=_describe,
        best_model=True,
        start_from=_adopt_model(args) if args.start else None,
    )
    print_answer(carry_out(request, args), args)


def _adopt_model(args: argparse.Namespace) -> Path:
    """Gives the command the stored model's shape and languages, and returns its folder."""
    folder = locate_model(find_model(args.start, args.out))
    model = describe_model(folder)
    if model.system != args.system:
        raise UsageError(
            f"{args.start} is a {model.system} model. Write `train {model.system}` to go on from it."
        )
    if system_named(model.system).task != "translation":
        raise UsageError("--from takes a translator. For a captioner, see training.finetune_steps.")
    fixed = {"data.vocabulary", "data.source_size", "data.target_size"}
    for name in map(name_of, args.set):
        if name in fixed or (name.startswith("model.") and name != "model.dropout"):
            raise UsageError(f"With --from, {name} is the stored model's own, and cannot be set.")
    if args.langs and model.langs and list(args.langs) != model.langs:
        raise UsageError(
            f"{args.start} translates {' to '.join(model.langs)}, not {' to '.join(args.langs)}."
        )
    args.langs = args.langs or model.langs or None
    shape = asdict(system_named(model.system).settings(**model.shape))
    args.set = [*(f"model.{key}={value}" for key, value in shape.items()), *args.set]
    return folder


def _describe(finished: Run, quiet: bool) -> dict[str, Any]:
    (job, *decoded), store, lab = finished.design.further_jobs, finished.command.store, finished.lab
    test = None
    if decoded:
        hypotheses = str(store.folder(decoded[0]) / HYPOTHESES)
        test = {"split": lab.settings.decoding.split, "hypotheses": hypotheses, **store.result(decoded[0])}
    result = store.result(job)
    answer = {
        "format": 1,
        "model": str(store.folder(job) / MODEL),
        "scale": lab.scale,
        "recipe": lab.recipe,
        "data": {"name": lab.corpus.name, "synthetic": lab.corpus.source.synthetic},
        **{name: result[name] for name in _FACTS},
        "test": test,
        "warnings": finished.warnings,
    }
    if not quiet:
        _print(answer)
    return answer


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
    print(f"Model: {safe_text(answer['model'])}")
