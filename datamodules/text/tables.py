"""Rows of CSV and TSV files, with the separator and the meaning of quotation marks worked out."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from datamodules.errors import DataError
from datamodules.text.lines import plain_name, read_lines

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
    if _quotes_enclose_cells(path, separator):
        rows = _parse(_lines(path), separator)
    else:
        rows = ((number, line.split(separator)) for number, line in enumerate(_lines(path), 1))
    for number, row in rows:
        if any(map(str.strip, row)) and not (hint and number == 1):
            yield number, row


class _BadQuotes(Exception):
    """Carries the line on which the offending row begins."""


def _lines(path: str | Path) -> Iterator[str]:
    return (line.replace("\r", " ") for line in read_lines(path))  # csv would end a row at a stray CR


def _parse(lines: Iterable[str], separator: str, strict: bool = True) -> Iterator[NumberedRow]:
    terminated = (line + "\n" for line in lines)
    reader = csv.reader(terminated, delimiter=separator, strict=strict, skipinitialspace=separator != "\t")
    number = 1
    try:
        for row in reader:
            yield number, row
            number = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise _BadQuotes(number) from error


def _separator(sample: list[str], named_csv: bool) -> str:
    filled = [line for line in sample if line.strip()]
    for separator in ("\t", _SPACED_BARS):  # prose has neither
        if 2 * sum(separator in line.strip() for line in filled) > len(filled):
            return separator

    def fit(separator: str) -> tuple[float, int]:
        rows = [row for _, row in _parse(filled, separator, strict=False)]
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


def _quotes_enclose_cells(path: str | Path, separator: str) -> bool:
    """Whether the whole file follows CSV's quoting. If not, its quotation marks are the sentences' own."""
    if separator == _SPACED_BARS or not any('"' in line for line in _lines(path)):
        return False
    if separator == "\t" and not _written_with_quoting(path):
        return False
    try:
        for number, row in _parse(_lines(path), separator):
            if _swallowed_rows(row, separator) and (
                separator == "\t" or _even_without_quoting(path, separator)
            ):
                raise _BadQuotes(number)
    except _BadQuotes as fault:
        if separator == "\t" or _even_without_quoting(path, separator):
            return False
        raise DataError(
            f"{path}, line {fault.args[0]}, has a quotation mark that does not enclose a whole cell. "
            'Close it, or quote the cell and double the marks inside it ("").'
        ) from None
    return True


def _swallowed_rows(row: list[str], separator: str) -> bool:
    return any("\n" in cell and separator in cell for cell in row)


def _even_without_quoting(path: str | Path, separator: str) -> bool:
    return len({line.count(separator) for line in _lines(path) if separator in line}) == 1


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
