"""Reading and writing stored results."""

import json
import math
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from datamodules.errors import DataError
from datamodules.storage.stored import read_record, write_atomically
from reports.escape import safe_text
from reports.schema import Results

RESULTS_NAME = "results.json"

# Told the folder's name and the problem, when one unusable run must not hide the others.
Skip = Callable[[str, str], None]


def say_skipped(name: str, problem: str) -> None:
    print(safe_text(f"Skipped {name}: {problem}"), file=sys.stderr)


def plain_json(value: Any) -> Any:
    """JSON has no NaN or infinity. As strings they are valid JSON, and pydantic reads them back."""
    if isinstance(value, dict):
        return {key: plain_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value


def save_results(results: Results, folder: str | Path, indent: int | None = 1) -> None:
    _write_results(results.model_dump(), Path(folder), indent)


def _write_results(stored: dict[str, Any], folder: Path, indent: int | None = 1) -> None:
    text = json.dumps(plain_json(stored), ensure_ascii=False, indent=indent, default=str)
    write_atomically(folder / RESULTS_NAME, text + "\n")


def load_results(folder: str | Path) -> Results:
    path = Path(folder) / RESULTS_NAME
    results = read_record(path, Results)
    results.dir = str(Path(folder).absolute())
    known = {row.id for row in results.rows}
    for table in results.tables:
        if unknown := [row for row in table.rows if row not in known]:
            raise DataError(f"{path} is damaged: table {table.id!r} names no stored row: {unknown[0]!r}")
    return results


def record_move(folder: Path) -> None:
    """Corrects `dir` in sound results that were written elsewhere, and changes nothing else in them."""
    stored = json.loads((folder / RESULTS_NAME).read_bytes())
    if os.path.realpath(stored["dir"]) != os.path.realpath(folder):
        _write_results(stored | {"dir": str(folder.absolute())}, folder)


def run_folders(store: str | Path) -> list[Path]:
    return sorted(path.parent for path in Path(store).glob(f"*/{RESULTS_NAME}"))


def stored_path(folder: Path, relative: str) -> Path:
    """A path named by results.json. Results get passed around, so they may name nothing outside the store."""
    folder = folder.resolve()
    path = Path(os.path.normpath(folder / relative))
    if not path.is_relative_to(folder.parent):
        raise DataError(f"{relative} lies outside the store")
    return path


def file_stem(identifier: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", identifier).strip(".-")[:100] or "unnamed"
