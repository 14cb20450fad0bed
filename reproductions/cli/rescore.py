"""`rescore`: adds a model's log-probability to n-best lists, and sorts them by the new total."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from datamodules.corpora.side_by_side import read_test_set, undo_marks
from datamodules.text.lines import clean_line
from reproductions.cli.decoding import add_accelerator, named_models, plain_warnings, prepared_device
from reproductions.cli.flags import MODELS_HELP, add_out, bounded
from reproductions.tasks.phrase_based.nbest import (
    Weights,
    combined_scores,
    detokenize_lists,
    format_nbest,
    read_nbest,
    with_feature,
)

_FEATURE = "Seq2Seq"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help=MODELS_HELP)
    add("--source", type=Path, required=True, metavar="FILE", help="the source sentences, one a line")
    add("--nbest", type=Path, required=True, metavar="FILE")
    add(
        "--weight",
        type=bounded(float, 0, 1),
        default=0.5,
        metavar="W",
        help="the model's share of the total (default: 0.5)",
    )
    add("--best", action="store_true", help="write only each sentence's best translation")
    add("--as-is", action="store_true", help="score the text as it stands, with any subword marks")
    add_accelerator(parser)
    add_out(parser)


@plain_warnings()
def run(args: argparse.Namespace) -> None:
    from lightning_modules.stored.pipelines import Translator  # here, so that --help needs no torch

    sources = read_test_set(args.source, [], as_is=True)[0]
    lists = read_nbest(args.nbest, len(sources))
    translator = Translator(*named_models(args), device=prepared_device(args.accelerator))
    tokenized = getattr(translator.target, "tokenizer", None) == "whitespace"
    if not (args.as_is or tokenized):
        undo_marks(args.source, [sources], translator.langs[0], "if marked")
    plain = lists if args.as_is else detokenize_lists(lists, translator.langs[1], tokenized=tokenized)
    scores = translator.score(sources, [[candidate.text for candidate in listed] for listed in plain])
    totals = combined_scores(lists, scores, Weights(1 - args.weight, args.weight))
    rescored = []
    for sentence in zip(plain if args.best else lists, scores, totals, strict=True):
        candidates = [
            replace(with_feature(candidate, _FEATURE, score), score=round(float(total), 6))
            for candidate, score, total in zip(*sentence, strict=True)
        ]
        rescored.append(sorted(candidates, key=lambda candidate: -candidate.score))
    lines = (clean_line(listed[0].text) for listed in rescored) if args.best else format_nbest(rescored)
    sys.stdout.buffer.writelines(f"{line}\n".encode() for line in lines)
