"""What the commands that run a stored model share."""

import argparse
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reports.escape import safe_text
from reproductions.cli.flags import ALPHA, bounded
from reproductions.errors import UsageError
from reproductions.jobs.models import find_model
from reproductions.jobs.resources import usable_gpus
from reproductions.jobs.system import keep_freed_memory


def add_accelerator(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--accelerator", choices=["auto", "cpu", "cuda"], default="auto", help="default: a GPU if one works"
    )


def prepared_device(accelerator: str = "auto") -> str:
    """A GPU is chosen only if a test on it passes, as for the commands that train."""
    keep_freed_memory()
    if accelerator == "cpu":
        return "cpu"
    gpus, why_not = usable_gpus(os.environ.get("CUDA_VISIBLE_DEVICES"))
    if gpus:
        return "cuda"
    if accelerator == "cuda":
        raise UsageError(f"No GPU is usable. {why_not or 'Check CUDA_VISIBLE_DEVICES and the driver.'}")
    if why_not:
        print(f"warning: {why_not}", file=sys.stderr)
    return "cpu"


def add_normalisation(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--alpha", type=ALPHA, default=1.0, metavar="A", help="length normalisation (default: 1)")
    add("--penalty", choices=["power", "gnmt"], default="power", help="divide by T^A, or by ((5 + T) / 6)^A")
    add_max_length(parser)


def add_max_length(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max-length",
        type=bounded(int, 1, 10_000),
        metavar="N",
        help="the most tokens of an output (default: from the source and the model's training data)",
    )


def named_models(args: argparse.Namespace) -> list[str | Path]:
    """The MODEL arguments, with the names that `ls` shows turned into folders."""
    return [find_model(name, args.out) for name in args.models]


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Prints each UserWarning as one line, without Python's file name and source line."""

    def show(message: Warning | str, category: type[Warning], *origin: object, **more: object) -> None:
        if issubclass(category, UserWarning):
            print(f"warning: {safe_text(str(message))}", file=sys.stderr)

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = show
        yield
