"""`ls`: the store's runs, running jobs and models."""

import argparse
import json
from collections.abc import Callable, Sequence
from typing import Any

from rich.filesize import decimal

from reports.escape import safe_text
from reports.files import plain_json
from reproductions.cli.flags import add_json, add_out
from reproductions.store.listing import listing
from reproductions.store.store import Store

_SHOWN_DIFFERENCES = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_out(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    found = listing(Store(args.out).path)
    if args.json:
        print(json.dumps(plain_json(found), indent=1))
        return
    tables = [
        _table(["Run", "State", "Finished", "Models", "Size", "Data", "Claims"], found["runs"], _run_row),
        _table(["Running job", ""], found["running"], lambda job: [job["name"], job["label"]]),
        _table(
            ["Model", "Trained as", "Valid perplexity", "Valid BLEU", "Size", "Used by", "Differs in"],
            found["models"],
            _model_row,
        ),
    ]
    print("\n\n".join(filter(None, tables)) or safe_text(f"{args.out} holds no runs or models."))


def _run_row(run: dict[str, Any]) -> list[str]:
    claims = ", ".join(f"{verdict} {count}" for verdict, count in sorted(run["claims"].items()))
    day, count = (run["finished"] or "")[:10], str(len(run["models"]))
    size = decimal(run["bytes"])
    return [run["name"], run["state"], day, count, size, run["data"] or "", run["problem"] or claims]


def _model_row(model: dict[str, Any]) -> list[str]:
    scores = [model["scores"].get(key) for key in ("valid_perplexity", "valid_bleu")]
    runs, differences = len(model["runs"]), [f"{key}={value}" for key, value in model["differences"].items()]
    if len(differences) > _SHOWN_DIFFERENCES:
        differences[_SHOWN_DIFFERENCES:] = [f"and {len(differences) - _SHOWN_DIFFERENCES} more"]
    users = ["you"] * model["kept"] + [f"{runs} run{'s' * (runs > 1)}"] * bool(runs)
    return [
        model["name"],
        model["label"],
        *("" if score is None else f"{score:.2f}" for score in scores),
        decimal(model["bytes"]),
        ", ".join(users) or "nothing",
        " ".join(differences),
    ]


def _table(headings: list[str], items: Sequence[Any], row_of: Callable[[Any], list[str]]) -> str:
    """One unbroken line for each item, so that names can be copied and lines searched."""
    rows = [headings, *([*map(safe_text, row_of(item))] for item in items)] if items else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
