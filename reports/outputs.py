"""The files that results.json points to: test items, outputs, alignments and photographs."""

import base64
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from datamodules.errors import DataError
from datamodules.tokens import EOS, SPECIAL_TOKENS, UNK
from reports.files import stored_path
from reports.schema import Alignment, AlignmentFigure, Figure, Results, Row
from reports.words import safe_text

MOST_PHOTOGRAPHS = 200  # on a page
_UNKNOWN, _END = SPECIAL_TOKENS[UNK], SPECIAL_TOKENS[EOS]
_PART = re.compile(r"\w+|\S")

Record = TypeVar("Record", bound=BaseModel)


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


def records(folder: Path, relative: str, schema: type[Record]) -> Iterator[Record]:
    try:
        yield from map(schema.model_validate_json, stored_lines(folder, relative))
    except ValidationError as error:
        raise DataError(f"{relative} is damaged: {error.errors()[0]['msg']}") from None


def read_items(results: Results, folder: Path) -> list[Item]:
    return list(records(folder, results.test.items, Item)) if results.test else []


def read_outputs(row: Row, folder: Path, expected: int) -> list[str]:
    lines = list(stored_lines(folder, row.hypotheses or ""))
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


def readable(alignment: Alignment, sentence: str = "") -> Alignment:
    """An unknown token becomes UNK, after its word where the source `sentence` shows which that was."""
    words = _unknown_words(alignment.source, sentence) if _UNKNOWN in alignment.source else {}
    source = [
        f"{words[at]} ({_UNKNOWN})" if at in words else token for at, token in enumerate(alignment.source)
    ]
    sides = {"source": source, "target": alignment.target}
    return alignment.model_copy(
        update={side: [token.replace(_UNKNOWN, "UNK") for token in tokens] for side, tokens in sides.items()}
    )


def readable_figures(results: Results, folder: Path) -> list[Figure]:
    """The stored figures, less those with nothing to draw. A panel's sentence is found through the rows."""
    panels = [
        panel for figure in results.figures if isinstance(figure, AlignmentFigure) for panel in figure.panels
    ]
    sentences: dict[int, str] = {}
    if wanted := [panel for panel in panels if _UNKNOWN in panel.source]:
        for name in (row.alignments for row in results.rows if row.alignments):
            with suppress(DataError):  # the page says which file is missing
                alignments = records(folder, name, Alignment)
                for item, stored in zip(read_items(results, folder), alignments, strict=False):
                    sentences |= {id(panel): item.source for panel in wanted if panel == stored}
    figures: list[Figure] = []
    for figure in results.figures:
        if not isinstance(figure, AlignmentFigure):
            figures.append(figure)
            continue
        filled = [panel for panel in figure.panels if panel.source and panel.target]
        if filled:
            shown = [readable(panel, sentences.get(id(panel), "")) for panel in filled]
            figures.append(figure.model_copy(update={"panels": shown}))
    return figures


def _unknown_words(tokens: list[str], sentence: str) -> dict[int, str]:
    """By position in `tokens`: the text that lies between an unknown token's known neighbours."""
    parts = [
        (at, part)
        for at, token in enumerate(tokens)
        if token != _END
        for part in (
            [token] if token == _UNKNOWN else _PART.findall(token.replace("▁", "").replace("’", "'").lower())
        )
    ]
    written = list(_PART.finditer(sentence.replace("’", "'")))
    matcher = SequenceMatcher(
        None, [part for _, part in parts], [match[0].lower() for match in written], autojunk=False
    )
    words: dict[int, str] = {}
    for change, start, end, first, last in matcher.get_opcodes():
        if change == "replace" and all(part == _UNKNOWN for _, part in parts[start:end]):
            gap = sentence[written[first].start() : written[last - 1].end()]
            for candidates in (gap.split(), _PART.findall(gap)):
                if len(candidates) == end - start:
                    words.update(zip((at for at, _ in parts[start:end]), candidates, strict=True))
    return words
