"""A run's folder: reading its results and the files that they name, and writing there.

A user may keep files there too, so each folder lists those that we wrote. No other is replaced or deleted.
"""

import base64
import io
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from datamodules.errors import DataError
from datamodules.storage.stored import read_record, write_atomically
from reports.schema import RESULTS_NAME as RESULTS_NAME
from reports.schema import Item, Results, Row
from reports.schema import file_stem as file_stem
from reports.upgrade import FRONT_PAGES, is_marked, unlisted_files, upgraded
from reports.words import safe_text

WRITTEN_NAME = ".seqrepro-files"
MOST_PHOTOGRAPHS = 200  # on a page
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

Record = TypeVar("Record", bound=BaseModel)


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
    text = json.dumps(plain_json(results.model_dump()), ensure_ascii=False, indent=indent, default=str)
    write_files(Path(folder), {RESULTS_NAME: text + "\n"})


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
        moved = json.dumps(stored | {"dir": str(folder.absolute())}, ensure_ascii=False, indent=1)
        write_files(folder, {RESULTS_NAME: moved + "\n"})


def run_folders(store: str | Path) -> list[Path]:
    return sorted(path.parent for path in Path(store).glob(f"*/{RESULTS_NAME}"))


def stored_path(folder: Path, relative: str) -> Path:
    """A path named by results.json. Results get passed around, so they may name nothing outside the store."""
    folder = folder.resolve()
    path = Path(os.path.normpath(folder / relative))
    if not path.is_relative_to(folder.parent):
        raise DataError(f"{relative} lies outside the store")
    return path


def _stored_lines(folder: Path, relative: str) -> Iterator[str]:
    path = stored_path(folder, relative)
    try:
        with path.open("rb") as file:  # as bytes, so that only LF ends a line
            for line in file:
                yield line.decode("utf-8", "replace").rstrip("\r\n")
    except OSError as error:
        raise DataError(f"cannot read {relative}: {error.strerror}") from None
    except ValueError as error:  # a name that no file can have
        raise DataError(f"cannot read {relative}: {error}") from None


def records(folder: Path, relative: str, schema: type[Record]) -> Iterator[Record]:
    try:
        yield from map(schema.model_validate_json, _stored_lines(folder, relative))
    except ValidationError as error:
        raise DataError(f"{relative} is damaged: {error.errors()[0]['msg']}") from None


def read_items(results: Results, folder: Path) -> list[Item]:
    return list(records(folder, results.test.items, Item)) if results.test else []


def read_outputs(row: Row, folder: Path, expected: int) -> list[str]:
    lines = list(_stored_lines(folder, row.hypotheses or ""))
    if len(lines) != expected:
        raise DataError(f"{row.hypotheses} has {len(lines):,} lines for {expected:,} test items")
    return lines


def thumbnails(items: list[Item], folder: Path, most: int, side: int) -> dict[int, bytes]:
    """Small JPEGs by item index, for the first `most` photographs that are to be had.

    One that is out of reach, as after a store has moved, is taken from the run's present page.
    """
    found: dict[int, bytes] = {}
    on_page = _photographs_on_page(folder / "report.html")
    for index, item in enumerate(items):
        if len(found) == most or not item.image:
            continue
        try:
            found[index] = _thumbnail(folder / item.image, side)
        except DataError:
            if kept := on_page.get((index, safe_text(item.source))):
                found[index] = kept
    return found


def _thumbnail(path: Path, side: int) -> bytes:
    from datamodules.captions.images import decode_image  # slow to import, and only captions need it

    image = decode_image(path, path.name, rough=True)  # enough for a camera's photograph, and far quicker
    if max(image.size) < side:
        image = decode_image(path, path.name)
    image.thumbnail((side, side))
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=72)
    return encoded.getvalue()


def _photographs_on_page(page: Path) -> dict[tuple[int, str], bytes]:
    """By the item's index and file name."""
    try:
        (embedded,) = re.findall('<script type="application/json" id="data">([^<]*)', page.read_text("utf-8"))
        browser = json.loads(embedded)["browser"]
        return {
            (int(at), browser["sources"][int(at)]): base64.b64decode(jpeg)
            for at, jpeg in browser["photographs"].items()
        }
    except (OSError, ValueError, LookupError, TypeError):
        return {}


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
