"""Stored files: they appear whole or not at all, have checksums, and as JSON records a format number."""

import hashlib
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import platformdirs
from pydantic import BaseModel, ValidationError

from datamodules.errors import DataError

Record = TypeVar("Record", bound=BaseModel)

_REMEMBER_FROM_BYTES = 1 << 20
# A file could be rewritten within one tick of a coarse file-system clock.
_SETTLED_SECONDS = 2.0


class DamagedError(DataError):
    """A stored file is absent, or is not what was written."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path beside `path`. The file or folder that is written there then takes its place."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex[:12]}.partial")
    try:
        yield partial
        if partial.is_file():
            with partial.open("r+b") as written:  # Windows flushes only a handle that may write
                os.fsync(written.fileno())
        partial.replace(path)
    finally:
        if partial.is_dir():
            shutil.rmtree(partial, ignore_errors=True)
        else:
            partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    try:
        with replacing(path) as partial:
            partial.write_bytes(content.encode("utf-8", "replace") if isinstance(content, str) else content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def read_record(path: Path, schema: type[Record]) -> Record:
    """The default of the schema's `format` field is the newest that this release reads."""
    try:
        stored = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise DamagedError(f"{path} is missing.") from None
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError):
        raise DamagedError(f"{path} is damaged: it is not JSON.") from None
    if not isinstance(stored, dict) or type(stored.get("format")) is not int or stored["format"] < 1:
        raise DamagedError(f"{path} is damaged: it has no format number.")
    if stored["format"] > (newest := schema.model_fields["format"].default):
        raise DataError(
            f"{path} has format {stored['format']}, and this version reads up to {newest}. Upgrade seqrepro."
        )
    try:
        return schema.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        fault = f"{field}: {first['msg']}" if field else first["msg"]
        raise DamagedError(f"{path} is damaged: {fault}.") from None


def file_sha256(path: str | Path) -> str:
    return files_sha256([Path(path)])[0]


def files_sha256(paths: Sequence[Path]) -> tuple[str, ...]:
    """Remembered in one note for all the files, so that naming a 7 GB corpus or a store stays quick."""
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
