"""Where the commands that load a model run it."""

import argparse
import os
import sys

from reproductions.errors import UsageError
from reproductions.runner.resources import usable_gpus
from reproductions.runner.system import keep_freed_memory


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
