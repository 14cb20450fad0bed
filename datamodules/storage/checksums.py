"""File checksums, remembered for large files so that naming a 7 GB corpus or checking a store stays quick."""

import hashlib
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import platformdirs

from datamodules.errors import DataError

_REMEMBER_FROM_BYTES = 1 << 20
# A file could be rewritten within one tick of a coarse file-system clock.
_SETTLED_SECONDS = 2.0


def file_sha256(path: str | Path) -> str:
    return files_sha256([Path(path)])[0]


def files_sha256(paths: Sequence[Path]) -> tuple[str, ...]:
    """Remembered together, so that a folder of many small files costs one note."""
    try:
        note = _note_for(paths)
        return _remembered(note, tuple(paths)) if note else _read(paths)
    except OSError as error:
        raise DataError(f"Cannot read {error.filename or paths[0]}: {error.strerror}.") from error


def _read(paths: Sequence[Path]) -> tuple[str, ...]:
    digests = []
    for path in paths:
        with path.open("rb") as stream:
            digests.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return tuple(digests)


@lru_cache(maxsize=1024)
def _remembered(note: Path, paths: tuple[Path, ...]) -> tuple[str, ...]:
    with suppress(OSError, ValueError):
        if len(noted := re.findall("[0-9a-f]{64}", note.read_text("ascii"))) == len(paths):
            return tuple(noted)
    digests = _read(paths)
    with suppress(OSError):  # a read-only cache only costs time, and a torn note is ignored above
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text("\n".join(digests), "ascii")
    return digests


def _note_for(paths: Sequence[Path]) -> Path | None:
    """Where this state of the files has its checksums remembered, which is never beside them."""
    found = [path.stat() for path in paths]
    if sum(status.st_size for status in found) < _REMEMBER_FROM_BYTES:
        return None
    # Any program can set the modification time back, but not the change time.
    if time.time() - max(status.st_ctime for status in found) < _SETTLED_SECONDS:
        return None
    state = [
        (str(path.absolute()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        for path, status in zip(paths, found, strict=True)
    ]
    name = hashlib.sha256(ascii(("v2", state)).encode()).hexdigest()
    return platformdirs.user_cache_path("seqrepro-checksums") / name
