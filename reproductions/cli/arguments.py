"""The command line's grammar. Only the chosen command's module is imported, so --help needs no library."""

import argparse
import os
import re
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from reproductions.design.papers import paper_summaries
from reproductions.errors import UsageError, did_you_mean

# Each command's summary, and the module here that has its `add_NAME_arguments` and `run_NAME`.
_COMMANDS = {
    "train": ("paper", "train one model"),
    "compare": ("compare", "which ensemble size and beam width are worth their cost"),
    "study": ("paper", "vary settings of one system, and compare the means over seeds"),
    "evaluate": ("compare", "score stored models on a test set"),
    "inspect": ("decoding", "draw the search for one sentence"),
    "translate": ("decoding", "translate standard input, line by line"),
    "caption": ("decoding", "describe photographs"),
    "rescore": ("text", "add a model's score to n-best lists in Moses format"),
    "score": ("text", "BLEU and chrF of anyone's translations, and whether they differ"),
    "data": ("text", "show what --data would read, without training"),
    "report": ("report", "rebuild every report in the store, or publish them to W&B"),
    "verify": ("verify", "recompute a run's scores and verdicts from its stored outputs"),
    "rerun": ("verify", "repeat the experiment behind a results.json, and list what differs"),
    "ls": ("store", "list the store's runs, running jobs and models"),
    "rm": ("store", "remove runs from the store"),
    "prune": ("store", "list or delete the jobs that no run uses"),
}
_SETTING = re.compile(r"\w+\.\w+=")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would stop working when a flag is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        choice = re.search(r"argument (\S+): invalid choice: '?(.*?)'? \(choose from (.*)\)", message, re.S)
        if not choice:
            raise UsageError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")
        what = "paper or command" if choice[1] == "COMMAND" else choice[1].lower()
        word, known = choice[2], choice[3].replace("'", "").split(", ")
        hint = did_you_mean(word, known)
        raise UsageError(f"Unknown {what} {word!r}.{hint} Choose from {', '.join(known)}.")


def split_plugins(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """The other words, and the plugins' files. Files after a flag's first must end in .py."""
    words: list[str] = []
    for word in argv:
        words += word.split("=", 1) if word.startswith("--plugin=") else [word]
    others, plugins = [], []
    while words:
        word = words.pop(0)
        if word != "--plugin":
            others.append(word)
            continue
        if not words:
            raise UsageError("--plugin needs a file.")
        plugins.append(words.pop(0))
        while words and words[0].endswith(".py"):
            plugins.append(words.pop(0))
    return others, plugins


def parse_arguments(argv: Sequence[str], prog: str) -> argparse.Namespace:
    """`run` in the answer is the command's. Plugins add to the grammar, so they must be loaded first."""
    papers = paper_summaries() | {"all": "the seven papers from sutskever2014 to bottleneck"}
    if clash := papers.keys() & _COMMANDS.keys():
        raise UsageError(f"A plugin's paper cannot be called {min(clash)}, which is a command.")
    parser = _Parser(
        prog=prog,
        description="Reproduces the papers that began neural sequence-to-sequence learning.",
        epilog=f"Start with: {prog} sutskever2014. Every command has its own --help.",
    )
    parser.add_argument("--version", action="store_true", help="print the version and stop")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", parser_class=_Parser)
    chosen: argparse.ArgumentParser = parser
    known = {name: ("paper", summary) for name, summary in papers.items()} | _COMMANDS
    for name, (module_name, summary) in known.items():
        command = commands.add_parser(
            name, help=summary.replace("%", "%%"), description=f"{name}: {summary}."
        )
        if name in argv[:1]:
            module = import_module(f"reproductions.cli.{module_name}")
            kind = "paper" if name in papers else name
            getattr(module, f"add_{kind}_arguments")(command)
            command.add_argument(
                "--plugin", nargs="+", metavar="FILE", help="Python files with your own systems or papers"
            )
            command.set_defaults(run=getattr(module, f"run_{kind}"), parser=command)
            chosen = command
    args, unknown = parser.parse_known_args(_one_flag_for_each_setting(argv))
    if unknown:
        flag = unknown[0].partition("=")[0]
        hint = did_you_mean(flag, chosen._option_string_actions) if flag.startswith("-") else ""
        raise UsageError(f"Unknown argument {unknown[0]!r}.{hint} See {chosen.prog} --help.")
    if args.version:
        from reproductions.verdicts.provenance import release

        print(release())
        raise SystemExit(0)
    if args.command is None:
        parser.print_help()
        raise SystemExit(2)
    _check_home_folders(args)
    return args


def _one_flag_for_each_setting(argv: Sequence[str]) -> list[str]:
    """--set takes several settings. Left to argparse, it would also take a system's name that follows."""
    words: list[str] = []
    for word in argv:
        if words[-2:-1] == ["--set"] and _SETTING.match(word):
            words.append("--set")
        words.append(word)
    return words


def _check_home_folders(args: argparse.Namespace) -> None:
    for value in vars(args).values():
        for path in value if isinstance(value, list) else [value]:
            if isinstance(path, Path) and os.path.expanduser(path).startswith("~") and not path.exists():  # noqa: PTH111
                raise UsageError(f"{path} starts with the home folder of a user who does not exist.")
