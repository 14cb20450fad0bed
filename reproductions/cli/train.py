"""`train`: one model, by the recipe of its paper at the chosen scale."""

import argparse
from typing import Any

from reports.terminal import safe_text
from reports.wording import metric_name
from reproductions.cli.flags import (
    COUNT,
    add_run_options,
)
from reproductions.cli.running import Run, carry_out, print_json
from reproductions.errors import UsageError
from reproductions.experiment.design import Design
from reproductions.experiment.files import HYPOTHESES, MODEL
from reproductions.experiment.lab import Lab
from reproductions.experiment.papers import PAPER_OF_SYSTEM, load_paper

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
    parser.add_argument("system", choices=list(PAPER_OF_SYSTEM))
    parser.add_argument(
        "--steps", type=COUNT, metavar="N", help="optimiser steps, instead of the scale's epochs"
    )
    parser.add_argument("--test", action="store_true", help="also decode and score the test set")
    add_run_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.with_baseline:
        raise UsageError("train makes one neural model. --with-baseline is for sutskever2014 and cho2014.")
    if args.steps:
        args.set = [*args.set, f"training.steps={args.steps}"]

    def design(lab: Lab) -> Design:
        model = lab.train(args.system)
        return Design([], [], further_jobs=[model, lab.decode([model])] if args.test else [model])

    answer = carry_out(load_paper(PAPER_OF_SYSTEM[args.system]), args, design, _describe)
    if answer is None or (args.dry_run and not args.json):
        return
    if args.json:
        print_json(answer)
        return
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


def _describe(finished: Run) -> dict[str, Any]:
    (job, *decoded), store, lab = finished.design.further_jobs, finished.store, finished.lab
    test = None
    if decoded:
        hypotheses = str(store.folder(decoded[0]) / HYPOTHESES)
        test = {"split": lab.settings.decoding.split, "hypotheses": hypotheses, **store.result(decoded[0])}
    result = store.result(job)
    return {
        "format": 1,
        "model": str(store.folder(job) / MODEL),
        "scale": lab.scale,
        "data": {"name": lab.corpus.name, "synthetic": lab.corpus.source.synthetic},
        **{name: result[name] for name in _FACTS},
        "test": test,
    }
