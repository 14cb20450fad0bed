"""The command line's grammar. It imports nothing heavy, so that --help answers at once."""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from reproductions.errors import UsageError, did_you_mean
from reproductions.experiment.papers import PAPER_OF_SYSTEM, PAPERS


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would stop working when a flag is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        if choice := re.search(
            r"argument (\S+): invalid choice: '?(.*?)'? \(choose from (.*)\)", message, re.S
        ):
            what, word, known = choice[1].lower(), choice[2], choice[3].replace("'", "").split(", ")
            what = "paper or command" if what == "command" else what
            raise UsageError(
                f"Unknown {what} {word!r}.{did_you_mean(word, known)} Choose from {', '.join(known)}."
            )
        raise UsageError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def _bounded(kind: type, low: float, high: float) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            if low <= (value := kind(text)) <= high:
                return value
        except ValueError:
            pass
        what = "a whole number" if kind is int else "a number"
        raise argparse.ArgumentTypeError(f"{text!r} is not {what} from {low:,} to {high:,}")

    return convert


_COUNT, _BEAM, _ALPHA = _bounded(int, 1, 10**9), _bounded(int, 1, 10_000), _bounded(float, 0, 10)


def parse_arguments(argv: Sequence[str], prog: str) -> argparse.Namespace:
    parser = _Parser(
        prog=prog,
        description="Reproduces the papers that began neural sequence-to-sequence learning.",
        epilog=f"Start with: {prog} sutskever2014. Every command has its own --help.",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", parser_class=_Parser)

    def command(name: str, summary: str, module: str | None = None) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=summary, description=f"{name}: {summary}.")
        own.set_defaults(module=module or name, parser=own)
        return own

    for name, summary in (PAPERS | {"all": "every paper above"}).items():
        _add_run_options(command(name, summary, "paper"))
    _add_training_commands(command)
    _add_model_commands(command)
    _add_file_commands(command)
    args, unknown = parser.parse_known_args(argv)
    if unknown:
        flags = getattr(args, "parser", parser)._option_string_actions
        hint = did_you_mean(unknown[0].partition("=")[0], flags) if unknown[0].startswith("-") else ""
        raise UsageError(
            f"Unknown argument {unknown[0]!r}.{hint} See {getattr(args, 'parser', parser).prog} --help."
        )
    if args.command is None:
        parser.print_help()
        raise SystemExit(2)
    return args


def _add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")


def _add_langs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--langs", nargs=2, metavar=("SOURCE", "TARGET"), help="language codes, such as en fr"
    )


def _add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path("runs"), metavar="DIR", help="the store (default: runs)"
    )


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--scale",
        choices=["demo", "laptop", "paper"],
        help="default: laptop, or demo if its data cannot be had",
    )
    add(
        "--data",
        type=Path,
        nargs="+",
        metavar="PATH",
        help="your own corpus or photographs, for the scale's model",
    )
    _add_langs(parser)
    _add_out(parser)
    add(
        "--devices",
        type=_COUNT,
        metavar="N",
        help="DDP ranks on each node (default: all GPUs at paper scale)",
    )
    add("--nodes", type=_COUNT, default=1, metavar="N", help="nodes, under SLURM or torchrun")
    add("--jobs", type=_COUNT, metavar="N", help="jobs at once (default: as many as fit)")
    add(
        "--seed", type=_bounded(int, 0, 10**9), default=1, metavar="N", help="of the first model (default: 1)"
    )
    add(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a setting, such as model.hidden=256",
    )
    add(
        "--with-baseline", action="store_true", help="also train a phrase-based system, and rescore its lists"
    )
    add("--dry-run", action="store_true", help="print the plan and stop; needs no data")
    _add_json(parser)


def _add_training_commands(command: Callable[..., argparse.ArgumentParser]) -> None:
    train = command("train", "train one model")
    train.add_argument("system", choices=list(PAPER_OF_SYSTEM))
    train.add_argument(
        "--steps", type=_COUNT, metavar="N", help="optimiser steps, instead of the scale's epochs"
    )
    train.add_argument("--test", action="store_true", help="also decode and score the test set")
    _add_run_options(train)

    compare = command("compare", "a grid of ensemble sizes and beam widths, from a paper's stored models")
    compare.add_argument("paper", choices=[name for name in PAPERS if name != "bottleneck"])
    compare.add_argument(
        "--ensembles", type=_bounded(int, 1, 100), nargs="+", metavar="N", help="default: up to the paper's"
    )
    compare.add_argument(
        "--beams", type=_BEAM, nargs="+", default=[1, 2, 12], metavar="K", help="default: 1 2 12"
    )
    compare.add_argument(
        "--alphas", type=_ALPHA, nargs="+", default=[], metavar="A", help="length normalisations"
    )
    _add_run_options(compare)


def _add_model_commands(command: Callable[..., argparse.ArgumentParser]) -> None:
    several = "a model folder; several are an ensemble"
    translate = command("translate", "translate standard input, line by line")
    add = translate.add_argument
    add("models", type=Path, nargs="+", metavar="MODEL", help=several)
    add("--beam", type=_BEAM, metavar="K", help="default: 12, or --nbest if that is larger")
    add("--alpha", type=_ALPHA, default=1.0, metavar="A", help="length normalisation (default: 1)")
    add("--penalty", choices=["power", "gnmt"], default="power", help="divide by T^A, or by ((5 + T) / 6)^A")
    add("--nbest", type=_BEAM, metavar="N", help="write the N best of each line, in Moses format")
    add("--alignment", type=Path, metavar="FILE", help="draw the first lines' attention as PNG, PDF or SVG")

    caption = command("caption", "describe photographs")
    add = caption.add_argument
    add("--model", type=Path, nargs="+", required=True, metavar="MODEL", help=several)
    add("--images", type=Path, nargs="+", required=True, metavar="FILE")
    add("--beam", type=_BEAM, default=3, metavar="K", help="default: 3")
    _add_json(caption)

    rescore = command("rescore", "add a model's score to n-best lists in Moses format")
    add = rescore.add_argument
    add("models", type=Path, nargs="+", metavar="MODEL", help=several)
    add("--source", type=Path, required=True, metavar="FILE", help="the source sentences, one a line")
    add("--nbest", type=Path, required=True, metavar="FILE")
    add(
        "--weight",
        type=_bounded(float, 0, 1),
        default=0.5,
        metavar="W",
        help="the model's share of the total (default: 0.5)",
    )
    add("--best", action="store_true", help="write only each sentence's best translation")


def _add_file_commands(command: Callable[..., argparse.ArgumentParser]) -> None:
    score = command("score", "BLEU and chrF of anyone's translations, and whether they differ")
    add = score.add_argument
    add(
        "--hyp",
        type=Path,
        nargs="+",
        action="extend",
        required=True,
        metavar="FILE",
        help="later ones are tested against the first",
    )
    add("--ref", type=Path, nargs="+", action="extend", required=True, metavar="FILE")
    add("--lang", metavar="CODE", help="the target language (default: guessed)")
    add("--tokenize", choices=["13a", "intl", "zh", "char", "none"], help="default: what suits the language")
    add("--smooth", choices=["exp", "none", "floor", "add-k"], help="default: exp")
    _add_json(score)

    data = command("data", "show what --data would read, without training")
    data.add_argument("paths", type=Path, nargs="+", metavar="PATH")
    _add_langs(data)
    _add_json(data)

    report = command("report", "rebuild every report in the store, or publish them to W&B")
    _add_out(report)
    report.add_argument(
        "--publish", action="store_true", help="upload to W&B, and build one Report per paper"
    )
    report.add_argument(
        "--export", type=Path, metavar="DIR", help="write summaries without any corpus text there"
    )
    _add_json(report)
