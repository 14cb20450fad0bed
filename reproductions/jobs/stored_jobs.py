"""A store's jobs as its folders tell of them, with no plan at hand."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from datamodules.storage.checksums import file_sha256
from reproductions.jobs.job_folder import ABANDONED, DONE, LOCK, METRICS, REDO, STARTED, WANDB_ID, is_locked
from reproductions.jobs.records import MODEL_CARD, Done, Started, read_if_sound

JOB_NAME = re.compile(r"[a-z][a-z_-]*-[0-9a-f]{16}")
# What the runner leaves beside a job's outputs.
_BOOKKEEPING = re.compile(
    rf"{DONE}|{STARTED}|{LOCK}|{ABANDONED}|log\.txt|logs/(rank|node)-\d+\.txt|wandb/.*|(.*/)?\.\w+\.partial"
    r"|\.location\.json|\.overlap\.json|\.preparing\.lock"
)
# What a stopped job leaves, although no record lists it.
_PROGRESS = re.compile(
    rf"checkpoints/(step-\d+\.ckpt|damaged|discard-when-done)|{METRICS}|{WANDB_ID}|{REDO}/.*"
)


@dataclass
class StoredJob:
    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def kind(self) -> str:
        return self.name.rpartition("-")[0]

    @cached_property
    def done(self) -> Done | None:
        return read_if_sound(self.folder / DONE, Done)

    @cached_property
    def started(self) -> Started | None:
        return read_if_sound(self.folder / STARTED, Started)

    @property
    def label(self) -> str:
        return self.started.label if self.started else self.kind

    @property
    def settings(self) -> dict[str, Any]:
        return self.started.settings if self.started else {}

    @property
    def input_stamps(self) -> set[str]:
        records = self.done, self.started, read_if_sound(self.folder / REDO / STARTED, Started)
        return {stamp for record in records if record for stamp in record.inputs.values()}

    @property
    def is_running(self) -> bool:
        return is_locked(self.folder / LOCK)

    @property
    def can_resume(self) -> bool:
        if (self.folder / REDO / STARTED).exists() or (self.folder / REDO / DONE).exists():
            return True
        if (self.folder / DONE).exists() or not (self.folder / STARTED).exists():
            return False
        return not all(_BOOKKEEPING.fullmatch(name) for name in files_in(self.folder))

    @property
    def is_abandoned(self) -> bool:
        return (self.folder / ABANDONED).exists()

    @property
    def is_model_of_unknown_origin(self) -> bool:
        """Stores whose records have no seal do not tell whether `train` or a paper made a model."""
        return self.kind == "train" and (self.folder / DONE).exists() and not (self.done and self.done.seal)

    def written_files(self) -> list[Path]:
        """What the store wrote here, its records last."""
        outputs = set(self.done.files if self.done else ())
        card, checksums = self.folder / MODEL_CARD, (self.done and self.done.checksums) or {}
        if card.is_file() and file_sha256(card) != checksums.get(MODEL_CARD):
            outputs.discard(MODEL_CARD)
        names = [
            name
            for name in files_in(self.folder)
            if name in outputs or _BOOKKEEPING.fullmatch(name) or _PROGRESS.fullmatch(name)
        ]
        return [self.folder / name for name in sorted(names, key=lambda name: name in (DONE, LOCK))]


def stored_jobs(store: Path, pattern: str = "*") -> dict[str, StoredJob]:
    folders = sorted((store / "jobs").glob(pattern))
    return {
        folder.name: StoredJob(folder)
        for folder in folders
        if JOB_NAME.fullmatch(folder.name) and folder.is_dir()
    }


def files_in(folder: Path) -> Iterator[str]:
    """Relative names. A link counts as a file, and is not followed."""
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        yield from (Path(parent, name).relative_to(folder).as_posix() for name in files + links)
