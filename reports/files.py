"""Reading stored results, and writing into a folder that a user may keep files in too.

Each folder lists the files that we wrote there, and no other is ever replaced or deleted.
"""

import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from datamodules.errors import DataError
from datamodules.storage.stored import read_record, write_atomically
from reports.schema import RESULTS_NAME as RESULTS_NAME
from reports.schema import Results
from reports.schema import file_stem as file_stem
from reports.upgrade import FRONT_PAGES, is_marked, unlisted_files, upgraded
from reports.words import safe_text

WRITTEN_NAME = ".seqrepro-files"
INDEX_FILES = ("index.html", "compare.html")
_WRITTEN_HEADER = "# format 1: the files that seqrepro wrote here, which it may replace or delete"
_RUN_FILES = (
    *(RESULTS_NAME, "items.jsonl", "evidence.json", "counts.npz.xz"),
    *("report.html", "report.md", "references.bib"),
)
_FILES_OF_AN_ID = (
    *("hypotheses/{}.txt", "copies/{}.jsonl", "submission/{}.json"),
    *("tables/{}.md", "tables/{}.tex", "tables/{}.csv", "figures/{}.png", "figures/{}.pdf"),
)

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
    write_files(folder, {RESULTS_NAME: text + "\n"})


def load_results(folder: str | Path) -> Results:
    path = Path(folder) / RESULTS_NAME
    results = read_record(path, Results)
    results.dir = str(Path(folder).absolute())
    known = {row.id for row in results.rows}
    for table in results.tables:
        if unknown := [row for row in table.rows if row not in known]:
            raise DataError(f"{path} is damaged: table {table.id!r} names no stored row: {unknown[0]!r}")
    return upgraded(results)


def record_move(folder: Path) -> None:
    """Corrects `dir` in sound results that were moved. A shared copy's names no folder, and stays so."""
    stored = json.loads((folder / RESULTS_NAME).read_bytes())
    if Path(stored["dir"]).is_absolute() and os.path.realpath(stored["dir"]) != os.path.realpath(folder):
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


def written_files(folder: Path) -> set[str]:
    """The names, relative to `folder`, of the files that are ours."""
    try:
        lines = (folder / WRITTEN_NAME).read_text("utf-8", "replace").splitlines()
    except (FileNotFoundError, NotADirectoryError):
        return unlisted_files(folder)
    # A user may since have put a page of their own under one of these common names.
    replaced = {name for name in FRONT_PAGES if (folder / name).exists() and not is_marked(folder, name)}
    return {WRITTEN_NAME, *lines} - {_WRITTEN_HEADER, *replaced}


def check_free(folder: Path, names: Iterable[str]) -> None:
    # A file is listed before it is written, so in this order another command's never looks like a user's.
    present = [name for name in names if os.path.lexists(folder / name)]
    if present and (theirs := sorted(set(present) - written_files(folder))):
        raise DataError(
            f"seqrepro did not write {folder / theirs[0]}, and will not replace it. "
            "Name another folder, or give that file another name."
        )


def check_run(folder: Path, ids: Iterable[str] = ()) -> None:
    """Refuses a run that would replace a user's file. `ids` are those of its rows, tables and figures."""
    check_free(folder.parent, INDEX_FILES)
    named = [pattern.format(file_stem(name)) for name in ids for pattern in _FILES_OF_AN_ID]
    check_free(folder, [*_RUN_FILES, *named])


def write_files(folder: Path, files: Mapping[str, str | bytes]) -> None:
    """Writes them in order, or none if one would replace a user's file."""
    changed = {}
    for name, content in files.items():
        encoded = content.encode("utf-8", "replace") if isinstance(content, str) else content
        if not (folder / name).is_file() or (folder / name).read_bytes() != encoded:
            changed[name] = encoded
    check_free(folder, changed)
    ours = written_files(folder)
    unlisted = set(files) - ours if WRITTEN_NAME in ours else {_WRITTEN_HEADER, *ours, *files}
    if changed and unlisted:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / WRITTEN_NAME).open("a", encoding="utf-8") as listed:  # others may be appending too
            listed.write("".join(f"{name}\n" for name in sorted(unlisted)))
    for name, content in changed.items():
        write_atomically(folder / name, content)
