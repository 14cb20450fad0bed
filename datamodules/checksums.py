"""File checksums, remembered for large files so that naming a 7 GB corpus stays quick."""

import hashlib
import re
import time
from contextlib import suppress
from pathlib import Path

import platformdirs

from datamodules.errors import DataError

_REMEMBER_FROM_BYTES = 8 << 20
# A file could be rewritten within one tick of a coarse file-system clock.
_SETTLED_SECONDS = 2.0


def file_sha256(path: str | Path) -> str:
    path = Path(path)
    try:
        note = _note_for(path)
        if note is not None:
            with suppress(OSError, ValueError):
                if re.fullmatch("[0-9a-f]{64}", remembered := note.read_text("ascii")):
                    return remembered
        with path.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    if note is not None:
        with suppress(OSError):  # a read-only cache only costs time, and a torn note is ignored above
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(digest, "ascii")
    return digest


def _note_for(path: Path) -> Path | None:
    """Where this state of the file has its checksum remembered, which is never in a data folder."""
    status = path.stat()
    if status.st_size < _REMEMBER_FROM_BYTES or time.time() - status.st_mtime < _SETTLED_SECONDS:
        return None
    state = ("v1", str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    name = hashlib.sha256(ascii(state).encode()).hexdigest()
    return platformdirs.user_cache_path("seqrepro-checksums") / name
