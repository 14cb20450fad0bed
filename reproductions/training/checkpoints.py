"""The files in a job's checkpoints/ folder. They exist only to resume from."""

import sys
import zipfile
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from datamodules.storage.stored import replacing
from reproductions.errors import UsageError
from reproductions.jobs.files import CHECKPOINTS

FORMAT = 2
NAME = "step-{step:09d}"
_FORMAT_KEY = "seqrepro_format"


class CheckpointFiles(TorchCheckpointIO):
    """Writes a checkpoint whole or not at all, and keeps the one before in case it is damaged later."""

    def __init__(self, steps: int, validate_every: int, patience: int | None) -> None:
        super().__init__()
        self._steps, self._validate_every, self._patience = steps, validate_every, patience

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        path = Path(path)
        for left_by_a_kill in path.parent.glob(".*.partial"):
            left_by_a_kill.unlink()
        with replacing(path) as partial, partial.open("wb") as stream:
            torch.save(checkpoint | {_FORMAT_KEY: FORMAT}, stream)
        files = _newest_first(path.parent)
        for other in {*files} - {*files[files.index(path) :][:2]}:
            other.unlink()

    def load_checkpoint(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        checkpoint = super().load_checkpoint(*arguments, **options)
        if checkpoint[_FORMAT_KEY] == 1:
            checkpoint["callbacks"] = self._from_format_1(checkpoint["callbacks"]["Supervisor"])
        return checkpoint

    def _from_format_1(self, state: dict[str, Any]) -> dict[str, Any]:
        """One callback held every state. Each checkpoint was followed by its step's validation, if due."""
        step = state["step"]
        totals = {name: state[name] for name in ("step", "seconds", "train_seconds", "tokens")}
        due = step % self._validate_every == 0 or step == self._steps
        callbacks = {"History": totals | {"awaiting_validation": state["row"] if due else {}}}
        if weights := state.get("best_weights"):
            best_step, scores = state["lowest_at_step"], state["best_validation"]
            callbacks["KeepBest"] = {"step": best_step, "validation": scores, "weights": weights}
            callbacks["EarlyStopping{'monitor': 'valid/perplexity', 'mode': 'min'}"] = {
                "wait_count": (step - 1 - best_step) // self._validate_every,
                "best_score": torch.tensor(state["lowest_perplexity"]),
                "patience": self._patience,
                "stopped_epoch": 0,
            }
        return callbacks


def checkpoint_path(folder: str | Path, step: int) -> Path:
    return Path(folder, CHECKPOINTS, NAME.format(step=step) + ".ckpt")


def checkpoint_to_resume(folder: Path) -> Path | None:
    """The newest sound one. Nothing is changed, so every rank finds the same."""
    for path in _newest_first(folder / CHECKPOINTS):
        version = _format_of(path)
        if version is None:
            print(f"{path} is damaged; falling back to an earlier state.", file=sys.stderr)
        elif version > FORMAT:
            raise UsageError(
                f"{path} has format {version}, and this version of seqrepro reads up to {FORMAT}. "
                "Upgrade seqrepro or choose another --out."
            )
        else:
            return path
    return None


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.ckpt"), reverse=True)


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
