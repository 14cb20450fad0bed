"""What the commands that run a stored model share."""

import argparse
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reproductions.cli.flags import ALPHA
from reproductions.store.models import find_model


def add_normalisation(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--alpha", type=ALPHA, default=1.0, metavar="A", help="length normalisation (default: 1)")
    add("--penalty", choices=["power", "gnmt"], default="power", help="divide by T^A, or by ((5 + T) / 6)^A")


def named_models(args: argparse.Namespace) -> list[str | Path]:
    """The MODEL arguments, with the names that `ls` shows turned into folders."""
    return [find_model(name, args.out) for name in args.models]


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Prints each warning as one line, without Python's file name and source line."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield
    for warning in caught:
        print(f"warning: {warning.message}", file=sys.stderr)
