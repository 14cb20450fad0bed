"""The files that results.json points to: test items, outputs and photographs."""

import base64
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel, ValidationError

from datamodules.errors import DataError
from reports.escape import safe_text
from reports.files import stored_path
from reports.schema import Results, Row


class Item(BaseModel):
    source: str = ""
    references: list[str | None] = []
    image: str | None = None


class Copy(BaseModel):
    """The training pair whose target a system wrote for the test item with this index."""

    item: int
    source: str
    target: str


def stored_lines(folder: Path, relative: str) -> Iterator[str]:
    path = stored_path(folder, relative)
    try:
        with path.open("rb") as file:  # as bytes, so that only LF ends a line
            for line in file:
                yield line.decode("utf-8", "replace").rstrip("\r\n")
    except OSError as error:
        raise DataError(f"cannot read {relative}: {error.strerror}") from None
    except ValueError as error:
        raise DataError(f"cannot read {relative}: {error}") from None


def read_items(results: Results, folder: Path) -> list[Item]:
    if results.test is None:
        return []
    try:
        return [Item.model_validate_json(line) for line in stored_lines(folder, results.test.items)]
    except ValidationError as error:
        raise DataError(f"{results.test.items} is damaged: {error.errors()[0]['msg']}") from None


def read_outputs(row: Row, folder: Path, expected: int) -> list[str]:
    lines = list(stored_lines(folder, row.hypotheses or ""))
    if len(lines) != expected:
        raise DataError(f"{row.hypotheses} has {len(lines):,} lines for {expected:,} test items")
    return lines


def read_copies(row: Row, folder: Path) -> list[Copy]:
    try:
        return [Copy.model_validate_json(line) for line in stored_lines(folder, row.copies or "")]
    except ValidationError:
        raise DataError(f"{row.copies} is damaged") from None


def thumbnails(items: list[Item], folder: Path, most: int, side: int) -> dict[int, bytes]:
    """Small JPEGs by item index, for the first `most` photographs that are to be had.

    One that is out of reach, as after a store has moved, is taken from the run's present page.
    """
    found: dict[int, bytes] = {}
    on_page = _photographs_on_page(folder / "report.html")
    for index, item in enumerate(items):
        if len(found) == most:
            break
        if not item.image:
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
