"""Pairs from a CSV or TSV file: which rows are its header, and which columns its sentences."""

import re
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from datamodules.corpora.source import Part
from datamodules.errors import DataError
from datamodules.text.languages import UNKNOWN_LANGS, Langs, choose_sides, label_of, language_of
from datamodules.text.splits import split_named
from datamodules.text.tables import numbered_rows

_SAMPLE_ROWS = 2000
_MOST_TITLE_ROWS = 10
_PLAIN_NAMES = ("text", "sentence", "phrase")  # the source, beside a column called "translation"
_ATTRIBUTION = re.compile(r"(?i)\s*(cc[- ]?(by|0)\b|https?://)")
# A licence, an address, or a number, date or identifier.
_METADATA = re.compile(r"(?i)(cc[- ]?(by|0)\b.*|https?://\S+|[\W\d]+|[!-/:-~]*\d[!-~]*)")


def inspect_table(path: Path, split: str, langs: Langs | None) -> tuple[Part, Langs | None]:
    rows = [row for _, row in islice(numbered_rows(path), _SAMPLE_ROWS)]
    if not rows:
        raise DataError(f"{path} is empty.")
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if 2 * widths.total() < len(rows) and len(rows) > _MOST_TITLE_ROWS or not widths:
        raise DataError(
            f"{path} has only one column. Give two files that are aligned line by line, or one with the "
            "two languages separated by a tab, a comma or a semicolon."
        )
    width = max(widths, key=lambda width: (widths[width], -width))
    for skipped, row in enumerate(rows[:_MOST_TITLE_ROWS], 1):
        if labels := _header(row, rows[skipped:], langs):
            source, target, langs = choose_sides(labels, langs, f"The header of {path}")
            splits = split_field(_columns(rows[skipped:], len(row), (source, target)), row)
            return _part(path, split, (source, target, *splits), skipped, len(row)), langs
        if skipped > 3 and all(_filled(row) > 1 for row in rows[skipped - 4 : skipped]):
            break  # these are pairs, not a title
    titles = next((index for index, row in enumerate(rows) if len(row) > 1), 0)
    splits = split_field(_columns(rows[titles:], width, ())) if width > 2 else ()
    if splits and "split" in (cell.strip().lower() for cell in rows[titles]):
        titles += 1  # a header whose other names are not known
    columns = _text_columns(path, rows[titles:], width, splits)
    for column in columns:
        _require_sentences(path, column, [row[column] for row in rows[titles:] if column < len(row)])
    return _part(path, split, (*columns, *splits), titles, width), langs


def has_header(part: Part, langs: Langs | None) -> bool:
    """Whether the last of a table's skipped rows names its sides, and is not just a title."""
    skipped = list(islice(numbered_rows(part.paths[0]), part.header_rows))
    return bool(skipped and _header(skipped[-1][1], [], langs))


def split_field(columns: Mapping[str, Sequence[object]], header: Sequence[str] = ()) -> tuple[str, ...]:
    """The column that gives each row's split, if one does: by its name, or by what a sample of it holds."""
    for key, cells in columns.items():
        name = header[int(key)] if header else key
        if name.strip().lower() == "split" or 2 * sum(bool(split_named(str(c))) for c in cells) > len(cells):
            return (key,)
    return ()


def read_table(part: Part) -> Iterator[tuple[str, ...]]:
    path, fields, width = part.paths[0], list(map(int, part.fields)), part.width
    source, target = fields[:2]
    rows = numbered_rows(path)
    header = [row for _, row in islice(rows, part.header_rows)][-1:]
    previous = width
    for number, row in rows:
        if len(row) > width and not _harmless_surplus(row, width, max(source, target)):
            raise DataError(
                f"{path}, line {number}, has {len(row)} cells where the table has {width}. A sentence "
                "probably contains the separator: remove it, or put the sentence in quotation marks."
            )
        # Two short rows that add up to one, unless both merely leave out an optional last column.
        halves = max(previous, len(row)) < width and previous + len(row) == width + 1
        if halves and (min(previous, len(row)) <= max(source, target) or _is_metadata(row[-1])):
            raise DataError(f"{path}, line {number}, continues the row above it. Join the two lines.")
        previous = len(row)
        if [row] != header:  # files that were joined repeat it
            row += [""] * (width - len(row))
            yield tuple([row[field] for field in fields])


def _columns(rows: list[list[str]], width: int, without: tuple[int, ...]) -> dict[str, list[str]]:
    return {str(i): [row[i] for row in rows if i < len(row)] for i in range(width) if i not in without}


def _part(path: Path, split: str, columns: tuple[int | str, ...], header_rows: int, width: int) -> Part:
    return Part(split, "table", (str(path),), tuple(map(str, columns)), header_rows, width=width)


def _header(row: list[str], below: list[list[str]], langs: Langs | None) -> list[str | None] | None:
    """The row's labels if it names two sides. "French<TAB>Français" names one, and is a pair."""
    labels = [label_of(cell, langs) for cell in row]
    for column, label in enumerate(labels):
        # "source" may say where a pair came from, and "id" may number it even in an Indonesian corpus.
        cells = [cells[column] for cells in below if column < len(cells)]
        if label and cells and sum(map(bool, labels)) > 2 and _numeric(cells):
            labels[column] = None
    if "tgt" in labels and not set(labels) - {None, "tgt"}:
        labels = [
            label or ("src" if cell.strip().lower() in _PLAIN_NAMES else None)
            for label, cell in zip(labels, row, strict=True)
        ]
    named = {label for label in labels if label}
    if len({language_of(label) for label in named}) > 1 or (
        len(named) > 1 and named >= set(langs or UNKNOWN_LANGS)
    ):
        return labels
    return None


def _text_columns(path: Path, rows: list[list[str]], width: int, splits: tuple[str, ...]) -> tuple[int, int]:
    if width == 2:
        return 0, 1
    rows = [row for row in rows if len(row) >= width]
    columns = {
        index: [row[index].strip() for row in rows] for index in range(width) if str(index) not in splits
    }
    filled = [index for index, cells in columns.items() if any(cells) and not _numeric(cells)]
    worded = [index for index in filled if not _mostly_metadata(columns[index])]
    text = [index for index in worded if not _repetitive(columns[index])]
    if len(text) < 2:
        text = (worded if len(worded) >= 2 else filled)[:2]
    if len(text) < 2:
        raise DataError(f"{path} does not have two columns of text.")
    if len(text) > 2:
        first, second, *others = (columns[index] for index in text)
        if not _translates(first, second) or any(_translates(first, other) for other in others):
            raise DataError(
                f"{path} has {len(text)} columns of text and no header. Add a first row that names each "
                "column's language, such as en and fr, and choose two with --langs."
            )
    return text[0], text[1]


def _require_sentences(path: Path, column: int, cells: list[str]) -> None:
    """One language beside its row numbers, splits or attributions has two columns too."""
    others = sum(
        bool(cell.strip().isdecimal() or _ATTRIBUTION.match(cell) or split_named(cell)) for cell in cells
    )
    if len(cells) > 2 and others > 0.8 * len(cells):
        raise DataError(
            f"Column {column + 1} of {path} holds numbers, splits or attributions, not sentences. If it is "
            "one side of the pairs all the same, add a first row that names the columns source and target."
        )


def _numeric(cells: list[str]) -> bool:
    numbers = sum(bool(cell.strip()) and not any(map(str.isalpha, cell)) for cell in cells)
    return numbers >= 0.9 * len(cells)


def _is_metadata(cell: str) -> bool:
    return bool(_METADATA.fullmatch(cell.strip()))


def _mostly_metadata(cells: list[str]) -> bool:
    return 2 * sum(not cell or _is_metadata(cell) for cell in cells) > len(cells)


def _repetitive(cells: list[str]) -> bool:
    """A few labels over and over, such as a domain or "page 12"."""
    return len(cells) > 2 and len({re.sub(r"\d+", "0", cell) for cell in cells}) <= max(1, len(cells) // 10)


def _translates(sources: list[str], targets: list[str]) -> bool:
    """Long sentences have long translations. Too few rows, or too even ones, cannot rule it out."""
    lengths = [len(cell) for cell in sources], [len(cell) for cell in targets]
    if len(sources) < 10 or any(len(set(side)) < 2 for side in lengths):
        return True
    return statistics.correlation(*lengths) > 0.3


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _harmless_surplus(row: list[str], width: int, last_used: int) -> bool:
    """Separators left at the end of a line, or an attribution that only some rows have."""
    if any(cell.strip() and not _ATTRIBUTION.match(cell) for cell in row[width:]):
        return False
    if last_used == width - 1:
        return True
    return not _filled(row[width:]) and (not row[width - 1].strip() or _is_metadata(row[width - 1]))
