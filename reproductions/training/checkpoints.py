"""The files in a job's checkpoints/ folder. They exist only to resume from."""

import sys
import zipfile
from pathlib import Path
from typing import Any

import torch

from reproductions.errors import UsageError
from reproductions.runner.store import CHECKPOINTS, DISCARD, replacing

FORMAT = 1
_FORMAT_KEY = "seqrepro_format"


def save_checkpoint(state: dict[str, Any], folder: Path, step: int, keep: int) -> None:
    (folder / CHECKPOINTS).mkdir(exist_ok=True)
    with replacing(folder / CHECKPOINTS / f"step-{step:09d}.ckpt") as stream:
        torch.save(state | {_FORMAT_KEY: FORMAT}, stream)
    for path in _newest_first(folder)[max(keep, 1) :]:
        path.unlink()


def newest_sound_checkpoint(folder: Path) -> Path | None:
    for partial in (folder / CHECKPOINTS).glob(".*.partial"):
        partial.unlink()
    for path in _newest_first(folder):
        version = _format_of(path)
        if version is None:
            print(f"{path} is damaged; falling back to an earlier state.", file=sys.stderr)
            path.replace(path.with_name("damaged"))  # or it would outrank sound ones when pruning
        elif version > FORMAT:
            raise UsageError(
                f"{path} has format {version}, and this version of seqrepro reads up to {FORMAT}. "
                "Upgrade seqrepro or choose another --out."
            )
        else:
            return path
    return None


def remove_checkpoints(folder: Path) -> None:
    """Has the runner delete them once the job is marked done. A kill before then would cost the training."""
    if (folder / CHECKPOINTS).is_dir():
        (folder / CHECKPOINTS / DISCARD).touch()


def _newest_first(folder: Path) -> list[Path]:
    return sorted((folder / CHECKPOINTS).glob("step-*.ckpt"), reverse=True)


def _format_of(path: Path) -> int | None:
    """None for a damaged file. torch.load alone would not notice changed bytes inside a tensor."""
    with path.open("rb") as stream:  # a file that cannot be opened is an error, not damage
        try:
            if zipfile.ZipFile(stream).testzip() is not None:
                return None
            return int(torch.load(path, map_location="cpu", weights_only=True, mmap=True)[_FORMAT_KEY])
        except MemoryError:
            raise
        except Exception:
            return None
