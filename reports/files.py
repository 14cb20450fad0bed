"""Reading and writing stored results."""

import json
import math
import os
import re
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reports.escape import safe_text
from reports.schema import RESULTS_FORMAT, Results

RESULTS_NAME = "results.json"


class ReportError(Exception):
    """Stored results cannot be read, rendered or published. The message is meant for the user."""


# Told the folder's name and the problem, when one unusable run must not hide the others.
Skip = Callable[[str, str], None]


def say_skipped(name: str, problem: str) -> None:
    print(safe_text(f"Skipped {name}: {problem}"), file=sys.stderr)


def write_atomically(path: str | Path, content: str | bytes) -> None:
    """Write beside `path` and rename, so that a reader or a full disk never leaves half a file."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    data = content.encode("utf-8", "replace") if isinstance(content, str) else content
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def plain_json(value: Any) -> Any:
    """JSON has no NaN or infinity. As strings they are valid JSON, and pydantic reads them back."""
    if isinstance(value, dict):
        return {key: plain_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value


def save_results(results: Results, folder: str | Path) -> Path:
    path = Path(folder) / RESULTS_NAME
    text = json.dumps(plain_json(results.model_dump()), ensure_ascii=False, indent=1, default=str)
    write_atomically(path, text + "\n")
    return path


def load_results(folder_or_file: str | Path) -> Results:
    path = Path(folder_or_file)
    if path.is_dir():
        path /= RESULTS_NAME
    stored = read_versioned(path, RESULTS_FORMAT)
    try:
        results = Results.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        raise ReportError(f"{path} is damaged: {field}: {first['msg']}") from None
    known = {row.id for row in results.rows}
    for table in results.tables:
        if unknown := [row for row in table.rows if row not in known]:
            raise ReportError(f"{path} is damaged: table {table.id!r} names no stored row: {unknown[0]!r}")
    return results


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """A JSON object whose `format` is one that this version understands."""
    try:
        stored = json.loads(path.read_bytes())
    except OSError as error:
        raise ReportError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ReportError(f"{path} is damaged: it is not JSON ({error})") from None
    if not isinstance(stored, dict) or type(stored.get("format")) is not int:
        raise ReportError(f"{path} is damaged: it has no format number")
    if stored["format"] > newest:
        raise ReportError(
            f"{path} has format {stored['format']}, and this version reads up to {newest}: upgrade seqrepro"
        )
    return stored


def run_folders(store: str | Path) -> list[Path]:
    return sorted(path.parent for path in Path(store).glob(f"*/{RESULTS_NAME}"))


def stored_path(folder: Path, relative: str) -> Path:
    """A path named by results.json. Results get passed around, so they may name nothing outside the store."""
    folder = folder.resolve()
    path = Path(os.path.normpath(folder / relative))
    if not path.is_relative_to(folder.parent):
        raise ReportError(f"{relative} lies outside the store")
    return path


def file_stem(identifier: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", identifier).strip(".-")[:100] or "unnamed"
