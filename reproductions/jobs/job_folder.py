"""What a job's folder holds, its lock, and how a new result takes an old one's place."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reproductions.errors import UsageError

DONE = "done.json"
STARTED = "job.json"
LOCK = ".lock"
ABANDONED = ".abandoned"  # `rm` has removed a run that had stopped in this job
REDO = "redo"  # where a job runs while its earlier result is kept
CHECKPOINTS = "checkpoints"
DISCARD = "discard-when-done"  # a file in CHECKPOINTS
METRICS = "metrics.jsonl"
WANDB_ID = "wandb-id.txt"
NOT_OUTPUTS = {DONE, STARTED, REDO, CHECKPOINTS, "wandb", "logs", "log.txt"}


def log_path(folder: Path, rank: int = 0) -> Path:
    return folder / "logs" / f"rank-{rank}.txt" if rank else folder / "log.txt"


def outputs(folder: Path) -> Iterator[str]:
    for path in sorted(folder.rglob("*")):
        inner = path.relative_to(folder)
        hidden = any(part[0] == "." for part in inner.parts)
        if inner.parts[0] not in NOT_OUTPUTS and not hidden and path.is_file():
            yield inner.as_posix()


def lock(path: Path, *, shared: bool = False, wait: bool = False) -> int | None:
    """A descriptor that holds the lock until its last copy is closed, or None if another holds it."""
    import fcntl

    access = os.O_RDONLY if shared else os.O_RDWR
    descriptor = os.open(path, access | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError | PermissionError):
            return None
        raise UsageError(
            f"The file system of {path.parent} cannot lock files ({error.strerror}). Choose another --out."
        ) from error
    return descriptor


@contextmanager
def locked(path: Path, *, shared: bool = False) -> Iterator[None]:
    descriptor = lock(path, shared=shared, wait=True)
    if descriptor is None:
        raise UsageError(f"Cannot lock {path}.")
    try:
        yield
    finally:
        os.close(descriptor)


def is_locked(path: Path) -> bool:
    if not path.is_file() or path.is_symlink():
        return False
    if (descriptor := lock(path, shared=not os.access(path, os.W_OK))) is not None:
        os.close(descriptor)
    return descriptor is None


def clear(folder: Path) -> None:
    # STARTED goes first, or a kill would leave half a folder that seems resumable.
    for path in sorted(folder.iterdir(), key=lambda path: path.name != STARTED):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.name != LOCK:
            path.unlink()


def awaits_swap(folder: Path) -> bool:
    return (folder / REDO / DONE).is_file()


def swap_in(folder: Path) -> None:
    """Moves the old result out and the finished one in REDO up. The caller holds the lock.

    DONE moves last both times, so that after a kill its place tells which half remains to be done.
    """
    new, old = folder / REDO, folder / REDO / ".old"
    old.mkdir(exist_ok=True)
    for source, target in [(folder, old), (new, folder)]:
        if (source / DONE).exists():
            for path in sorted(source.iterdir(), key=lambda path: path.name == DONE):
                if path not in (folder / LOCK, new, old):
                    path.rename(target / path.name)
    shutil.rmtree(new, ignore_errors=True)


def complete_swap(folder: Path) -> None:
    """Finishes what a killed command left half moved."""
    if awaits_swap(folder) and os.access(folder, os.W_OK) and (held := lock(folder / LOCK)) is not None:
        try:
            if awaits_swap(folder):
                swap_in(folder)
        finally:
            os.close(held)
