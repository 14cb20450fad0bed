"""The files in a job's checkpoints/ folder. They exist only to resume from."""

import sys
import zipfile
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from datamodules.storage.stored import replacing
from reproductions.errors import UsageError
from reproductions.jobs.job import JobContext
from reproductions.jobs.job_folder import CHECKPOINTS, DISCARD

FORMAT = 1
_FORMAT_KEY = "seqrepro_format"
_KEPT = 2  # the older one stands in if the newer is damaged


class CheckpointFiles(TorchCheckpointIO):
    """Writes a checkpoint whole or not at all, and then removes all but the newest few."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        # Resuming does not need them, and a Path or a dataclass among them would make the file unloadable.
        for name in ("hyper_parameters", "datamodule_hyper_parameters"):
            checkpoint.pop(name, None)
        with replacing(Path(path)) as partial, partial.open("wb") as stream:
            torch.save(checkpoint | {_FORMAT_KEY: FORMAT}, stream)
        for old in _newest_first(self._folder)[_KEPT:]:
            old.unlink()


def checkpoint_path(folder: Path, step: int) -> Path:
    return folder / CHECKPOINTS / f"step-{step:09d}.ckpt"


def checkpoint_to_resume(context: JobContext) -> Path | None:
    """Rank 0 chooses, so that all ranks resume from the same step."""
    path = _newest_sound_checkpoint(context.folder) if context.rank == 0 else None
    names = [path.name if path else None]
    if context.world_size > 1:
        torch.distributed.broadcast_object_list(names, src=0)
    return context.folder / CHECKPOINTS / names[0] if names[0] else None


def _newest_sound_checkpoint(folder: Path) -> Path | None:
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


def discard_when_done(folder: Path) -> None:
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
