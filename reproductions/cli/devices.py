"""Where the commands that load a model run it."""

import argparse
import sys

from reproductions.runner import detect_resources
from reproductions.runner.system import keep_freed_memory


def add_accelerator(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--accelerator", choices=["auto", "cpu", "cuda"], default="auto", help="default: a GPU if one works"
    )


def prepared_device(accelerator: str = "auto") -> str:
    """A GPU is chosen only if a test on it passes, as for the commands that train."""
    keep_freed_memory()
    resources = detect_resources(accelerator=accelerator)
    if resources.unused_gpus and not resources.gpus:
        print(f"warning: {resources.unused_gpus}", file=sys.stderr)
    return resources.accelerator
