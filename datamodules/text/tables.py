"""Users' rows and records, whatever they hold: CSV, TSV, JSON, JSON Lines, Parquet and Arrow."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from datamodules.errors import DataError
from datamodules.storage.stored import file_sha256
from datamodules.text.lines import open_binary, plain_name, read_lines, read_text, read_whole

_MAX_JSON_CHARACTERS = 500_000_000  # Karpathy and Fei-Fei's file for COCO has 144 million

_SAMPLE_LINES = 500
_SPACED_BARS = " ||| "  # as word aligners write it
_HINT = re.compile(r'"?sep=(.)"?')  # Excel's first line

NumberedRow = tuple[int, list[str]]


def read_rows(path: str | Path) -> Iterator[list[str]]:
    """The cells of every row that is not blank, header and title included."""
    return (row for _, row in numbered_rows(path))


def numbered_rows(path: str | Path) -> Iterator[NumberedRow]:
    """Like read_rows, with the line on which each row begins."""
    sample = list(islice(_lines(path), _SAMPLE_LINES))
    hint = _HINT.fullmatch(sample[0].strip()) if sample else None
    separator = hint[1] if hint else _separator(sample, plain_name(path).lower().endswith(".csv"))
    if _quotes_enclose_cells(path, separator, file_sha256(path)):
        rows = _quoted_rows(path, separator)
    else:
        rows = ((number, line.split(separator)) for number, line in enumerate(_lines(path), 1))
    for number, row in rows:
        if any(map(str.strip, row)) and not (hint and number == 1):
            yield number, row


def _lines(path: str | Path) -> Iterator[str]:
    return (line.replace("\r", " ") for line in read_lines(path))  # csv would end a row at a stray CR


def _quoted_rows(path: str | Path, separator: str) -> Iterator[NumberedRow]:
    lines, number = (line + "\n" for line in _lines(path)), 1
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=separator != "\t")
    try:
        for row in reader:
            yield number, row
            number = reader.line_num + 1
    except csv.Error:
        raise DataError(
            f"{path}, line {number}, has a quotation mark that does not enclose a whole cell. "
            'Close it, or quote the cell and double the marks inside it ("").'
        ) from None


def _separator(sample: list[str], named_csv: bool) -> str:
    """Not csv.Sniffer, which takes the commas of news text for the separator of one table in four."""
    filled = [line for line in sample if line.strip()]
    for separator in ("\t", _SPACED_BARS):  # prose has neither
        if 2 * sum(separator in line.strip() for line in filled) > len(filled):
            return separator

    def fit(separator: str) -> tuple[float, int]:
        rows: list[list[str]] = []
        with suppress(csv.Error):  # an unclosed quotation mark makes a cell that is too long
            rows += csv.reader(filled, delimiter=separator, skipinitialspace=separator != "\t")
        widths = Counter(len(row) for row in rows if len(row) > 1)
        # Punctuation is followed by a space and a separator seldom is, which settles a tie.
        # Kaggle's caption files do put one after an image's name.
        spaced = re.compile(rf"(?<!\.jpg)(?<!\.jpeg)(?<!\.png)[{separator}] ", re.IGNORECASE)
        unspaced = sum(line.count(separator) - len(spaced.findall(line)) for line in filled)
        return max(widths.values(), default=0) / max(1, len(rows)), unspaced

    fits = {separator: fit(separator) for separator in "\t,;|"}
    top = max(share for share, _ in fits.values())
    best = max((mark for mark in fits if fits[mark][0] >= 0.75 * top), key=lambda mark: fits[mark][::-1])
    if top > 0 and (named_csv or 2 * fits[best][1] >= len(filled)):
        return best
    return "," if named_csv else "\t"


@lru_cache  # it reads the whole file, which is opened many times
def _quotes_enclose_cells(path: str | Path, separator: str, _content: str) -> bool:
    """Whether the whole file follows CSV's quoting. If not, its quotation marks are the sentences' own."""
    if separator == _SPACED_BARS or not any('"' in line for line in _lines(path)):
        return False
    if separator == "\t" and not _written_with_quoting(path):
        return False
    if separator != "\t" and len({line.count(separator) for line in _lines(path)} - {0}) != 1:
        return True  # only quoting can explain the extra separators
    try:
        cells = (cell for _, row in _quoted_rows(path, separator) for cell in row)
        return not any("\n" in cell and separator in cell for cell in cells)  # it would swallow rows
    except DataError:
        return False


def _written_with_quoting(path: str | Path) -> bool:
    """Most TSV is unquoted, so "Hello." in a cell is a quotation unless the file shows otherwise."""
    seen: Counter[str] = Counter()
    for line in _lines(path):
        cells = line.split("\t")
        for cell in cells:
            if '"' not in cell:
                seen["bare"] += any(map(str.isalpha, cell))
                seen["bare with a comma"] += "," in cell
            elif '"' in cell.strip('"').replace('""', ""):
                return False  # no CSV writer leaves a single mark inside a cell
            elif '""' in cell and cell != '""' or cell.count('"') % 2:
                seen["escaped or continued"] += 1
            else:
                seen["quoted"] += 1
                seen["quoted without a comma"] += "," not in cell
    everything = seen["quoted"] > seen["bare"]
    like_excel = not seen["bare with a comma"] and not seen["quoted without a comma"]
    return bool(seen["escaped or continued"]) or everything or like_excel


def read_json(path: str | Path) -> Any:
    return _parsed(read_whole(path, _MAX_JSON_CHARACTERS, "Save it as JSON Lines."), str(path))


def json_records(path: str | Path, example: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """(Where it is, an object like `example`) for each line, or for each item of one array.

    A list counts as an object, with its positions as keys.
    """
    if re.match(r"\s*\[\s*[\[{\]]", next(read_text(path), "")):
        values = ((f"{path}, item {number},", item) for number, item in enumerate(read_json(path), 1))
    else:
        lines = ((f"{path}, line {number},", line) for number, line in enumerate(read_lines(path), 1))
        values = ((where, _parsed(line.lstrip("\ufeff"), where)) for where, line in lines if line.strip())
    for where, value in values:
        if not isinstance(value, dict | list):
            raise DataError(f"{where} must be a JSON object such as {example}.")
        yield where, value if isinstance(value, dict) else {str(n): item for n, item in enumerate(value)}


def is_parquet(path: str | Path) -> bool:
    with open_binary(path) as stream:
        return stream.read(4) == b"PAR1"


@contextmanager
def open_columnar(path: str | Path, rows: int) -> Iterator[tuple[Any, int | None, Iterator[Any]]]:
    """The schema, the number of rows if it is known, and batches. Read, not mapped, so memory stays flat."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pa.OSFile(str(path)) as stream:
            if is_parquet(path):
                file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
                yield file.schema_arrow, file.metadata.num_rows, file.iter_batches(rows)
            else:
                batches = pa.ipc.open_stream(stream)
                yield batches.schema, None, batches
    except (pa.ArrowException, OSError, UnicodeDecodeError, KeyError) as error:
        raise DataError(f"{path} is damaged or incomplete: {error}") from error


def _parsed(text: str, where: str) -> Any:
    try:
        return json.loads(text, strict=False)  # a raw control character in a sentence is for cleaning
    except json.JSONDecodeError as error:
        position = f"line {error.lineno}, " * (error.lineno > 1) + f"column {error.colno}"
        raise DataError(f"{where} is not valid JSON ({error.msg}: {position}).") from None
    except (ValueError, RecursionError):
        raise DataError(f"{where} holds JSON that is nested too deeply, or an enormous number.") from None
