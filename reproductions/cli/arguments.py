"""The command line's grammar. Only the chosen command's module is imported, so --help needs no library."""

import argparse
import os
import re
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from reproductions.errors import UsageError, did_you_mean
from reproductions.experiment.papers import paper_summaries

# Each is a module here, with `add_arguments(parser)` and `run(args)`.
_COMMANDS = {
    "train": "train one model",
    "compare": "a grid of ensemble sizes and beam widths, from a paper's stored models",
    "study": "vary settings of one system, and compare the means over seeds",
    "evaluate": "score stored models on a test set",
    "inspect": "draw the search for one sentence",
    "translate": "translate standard input, line by line",
    "caption": "describe photographs",
    "rescore": "add a model's score to n-best lists in Moses format",
    "score": "BLEU and chrF of anyone's translations, and whether they differ",
    "data": "show what --data would read, without training",
    "report": "rebuild every report in the store, or publish them to W&B",
    "ls": "list the store's runs, running jobs and models",
    "rm": "remove runs from the store",
    "prune": "list or delete the jobs that no run uses",
}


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


def parse_arguments(argv: Sequence[str], prog: str) -> argparse.Namespace:
    argv = _without_plugins(argv)
    papers = paper_summaries() | {"all": "the seven papers from sutskever2014 to bottleneck"}
    if clash := papers.keys() & _COMMANDS.keys():
        raise UsageError(f"A plugin's paper cannot be called {min(clash)}, which is a command.")
    parser = _Parser(
        prog=prog,
        description="Reproduces the papers that began neural sequence-to-sequence learning.",
        epilog=f"Start with: {prog} sutskever2014. Every command has its own --help.",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", parser_class=_Parser)
    for name, summary in (papers | _COMMANDS).items():
        own = commands.add_parser(name, help=summary.replace("%", "%%"), description=f"{name}: {summary}.")
        if name in argv[:1]:
            module = import_module(f"reproductions.cli.{name if name in _COMMANDS else 'paper'}")
            module.add_arguments(own)
            own.add_argument(
                "--plugin", nargs="+", metavar="FILE", help="Python files with your own systems or papers"
            )
            own.set_defaults(run=module.run, parser=own)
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
    for value in vars(args).values():
        for path in value if isinstance(value, list) else [value]:
            if isinstance(path, Path) and os.path.expanduser(path).startswith("~") and not path.exists():  # noqa: PTH111
                raise UsageError(f"{path} starts with the home folder of a user who does not exist.")
    return args


def _without_plugins(argv: Sequence[str]) -> list[str]:
    """Runs the plugins first, since they add to the grammar. After the first, files must end in .py."""
    rest: list[str] = []
    words = [
        part for word in argv for part in (word.split("=", 1) if word.startswith("--plugin=") else [word])
    ]
    while words:
        if (word := words.pop(0)) != "--plugin":
            rest.append(word)
            continue
        if not words:
            raise UsageError("--plugin needs a file.")
        from lightning_modules.plugins import load_plugin

        load_plugin(words.pop(0))
        while words and words[0].endswith(".py"):
            load_plugin(words.pop(0))
    return rest
