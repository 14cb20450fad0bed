"""What seqrepro stores: files that appear whole or not at all, and JSON records with a format number."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from datamodules.errors import DataError

Record = TypeVar("Record", bound=BaseModel)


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
