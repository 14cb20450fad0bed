"""Pairs from a table or from records: which rows are a header, and which columns or keys the sentences."""

import re
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from datamodules.corpora.source import Part
from datamodules.errors import DataError
from datamodules.text import names
from datamodules.text.names import UNKNOWN_LANGS, Langs, choose_sides, label_of, language_of, split_named
from datamodules.text.tables import json_records, numbered_rows, open_columnar

_SAMPLE_ROWS, _SAMPLE_RECORDS = 2000, 100
_MOST_TITLE_ROWS = 10
_NESTED = "translation"  # Hugging Face keeps the languages under this key
_PLAIN_NAMES = ("text", "sentence", "phrase")  # the source, beside a column called "translation"
_ATTRIBUTION = re.compile(r"(?i)\s*(cc[- ]?(by|0)\b|https?://)")
# Nothing, a licence, an address, or a number, date or identifier.
_METADATA = re.compile(r"(?i)(cc[- ]?(by|0)\b.*|https?://\S+|[\W\d_]*|[!-/:-~]*\d[!-~]*)")


class UnnamedColumnsError(DataError):
    """Nothing in the table says which column holds which language."""


def inspect_table(
    path: Path, split: str, langs: Langs | None, guess: bool = True
) -> tuple[Part, Langs | None]:
    """With `guess`, a table that names no sides has them in the order of its file's name, or source first."""
    rows = [row for _, row in islice(numbered_rows(path), _SAMPLE_ROWS)]
    if not rows:
        raise DataError(f"{path} is empty.")
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if 2 * widths.total() < len(rows) and len(rows) > _MOST_TITLE_ROWS or not widths:
        raise UnnamedColumnsError(
            f"{path} has only one column. Give two files that are aligned line by line, or one with the "
            "two languages separated by a tab, a comma or a semicolon."
        )
    width = max(widths, key=lambda width: (widths[width], -width))
    titles = next(index for index, row in enumerate(rows) if len(row) > 1)
    codes = _language_columns(path, rows[titles:], width, langs)
    for skipped, row in enumerate([] if codes else rows[:_MOST_TITLE_ROWS], 1):
        if labels := _header(row, rows[skipped:], langs):
            source, target, langs = choose_sides(labels, langs, f"The header of {path}")
            splits = _split_field(_columns(rows[skipped:], len(row), (source, target)), row)
            fields = str(source), str(target), *splits
            return Part(split, "table", (str(path),), fields, skipped, len(row)), langs
        if skipped > 3 and all(sum(bool(c.strip()) for c in row) > 1 for row in rows[skipped - 4 : skipped]):
            break  # these are pairs, not a title
    if not codes and not guess:
        raise UnnamedColumnsError(f"{path} does not name its columns.")
    splits = _split_field(_columns(rows[titles:], width, ())) if width > 2 else ()
    if splits and "split" in (cell.strip().lower() for cell in rows[titles]):
        titles += 1  # a header whose other names are not known
    columns = _text_columns(path, rows[titles:], width, (*codes, *splits))
    if codes:
        source, target, langs = choose_sides(list(codes.values()), langs, str(path))
    else:
        pairs = [[row[column] for column in columns] for row in rows[titles:] if len(row) > columns[1]]
        source, target, langs = _order_in_name(path, pairs, langs)
    fields = str(columns[source]), str(columns[target]), *splits
    return Part(split, "table", (str(path),), fields, titles, width), langs


def _language_columns(path: Path, rows: list[list[str]], width: int, langs: Langs | None) -> dict[str, str]:
    """Two columns that give the language of each row's two sentences, as in the Tatoeba Challenge."""
    found = {}
    for key, cells in _columns(rows, width, ()).items() if width > 3 and len(rows) > 1 else ():
        if all(label_of(cell, langs) for cell in dict.fromkeys(cells)):
            found[key] = sorted({language_of(label_of(cell, langs) or "") for cell in set(cells)})
    if len(found) != 2:
        return {}
    if mixed := next((held for held in found.values() if len(held) > 1), None):
        raise DataError(f"{path} mixes several languages in one column ({', '.join(mixed)}). Keep one pair.")
    return {key: held[0] for key, held in found.items()}


def _order_in_name(
    path: Path, pairs: Sequence[Sequence[str]], langs: Langs | None
) -> tuple[int, int, Langs | None]:
    """Which of two unnamed columns is the source, by a name such as news.de-en.tsv. The text is surer."""
    if not (order := names.named_pair(path.name, langs)):
        return 0, 1, langs
    order = order[::-1] if names.reads_swapped(pairs, order) else order
    return choose_sides(order, langs or order, str(path))


def _split_field(columns: Mapping[str, Sequence[object]], header: Sequence[str] = ()) -> tuple[str, ...]:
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
        lacks_a_side = min(previous, len(row)) <= max(source, target)
        if halves and (lacks_a_side or row[-1].strip() and _is_metadata(row[-1])):
            raise DataError(f"{path}, line {number}, continues the row above it. Join the two lines.")
        previous = len(row)
        if [row] != header:  # files that were joined repeat it
            row += [""] * (width - len(row))
            yield tuple([row[field] for field in fields])


def _columns(rows: list[list[str]], width: int, without: tuple[int, ...]) -> dict[str, list[str]]:
    return {str(i): [row[i] for row in rows if i < len(row)] for i in range(width) if i not in without}


def _header(row: list[str], below: list[list[str]], langs: Langs | None) -> list[str | None] | None:
    """The row's labels if it names two sides. "French<TAB>Français" names one, and is a pair."""
    labels = [label_of(cell, langs) for cell in row]
    for column, label in enumerate(labels):
        # "source" may say where a pair came from, and "id" may number it even in an Indonesian corpus.
        numbers = [bool(re.fullmatch(r"[\W_]*\d[\W\d_]*", row[column])) for row in below if row[column:]]
        if label and numbers and sum(map(bool, labels)) > 2 and sum(numbers) >= 0.9 * len(numbers):
            labels[column] = None
    if "tgt" in labels and not set(labels) - {None, "tgt"}:
        labels = [
            label or ("src" if cell.strip().lower() in _PLAIN_NAMES else None)
            for label, cell in zip(labels, row, strict=True)
        ]
    named = {label for label in labels if label}
    two_variants = len(named) > 1 and named >= set(langs or UNKNOWN_LANGS)
    return labels if two_variants or len(set(map(language_of, named))) > 1 else None


def _text_columns(path: Path, rows: list[list[str]], width: int, others: tuple[str, ...]) -> list[int]:
    """The two columns of a table without a header that hold sentences."""
    columns = _columns([row for row in rows if len(row) >= width], width, ())
    if width == 2:  # as one language has too, beside its row numbers, splits or attributions
        for number, cells in enumerate(columns.values(), 1):
            wordless = [c for c in cells if c.strip().isdecimal() or _ATTRIBUTION.match(c) or split_named(c)]
            if len(cells) > 2 and len(wordless) > 0.8 * len(cells):
                raise DataError(
                    f"Column {number} of {path} holds numbers, splits or attributions, not sentences. If it "
                    "is one side of the pairs all the same, add a first row: source and target."
                )
        return [0, 1]
    text = [k for k, v in columns.items() if k not in others and 2 * sum(map(_is_metadata, v)) <= len(v)]
    if len(text) > 2:  # such as a domain or notes, beside a pair
        text = [key for key in text if not _repetitive(columns[key])]
        paired = [_translates(columns[text[0]], columns[key]) for key in text[1:]]
        text = text[:2] if any(paired[:1]) and not any(paired[1:]) else text
    if len(text) != 2:
        raise DataError(
            f"{path} has {len(text)} columns of text and no header. Add a first row that names the "
            "languages of the two that make a pair, such as en and fr."
        )
    return list(map(int, text))


def _repetitive(cells: list[str]) -> bool:
    """A few labels over and over, such as a domain or "page 12"."""
    return len(cells) > 2 and len({re.sub(r"\d+", "0", cell) for cell in cells}) <= max(1, len(cells) // 10)


def _translates(sources: list[str], targets: list[str]) -> bool:
    """Long sentences have long translations. Too few rows, or too even ones, cannot rule it out."""
    lengths = [len(cell) for cell in sources], [len(cell) for cell in targets]
    even = any(len(set(side)) < 2 for side in lengths)
    return len(sources) < 10 or even or statistics.correlation(*lengths) > 0.3


def _is_metadata(cell: str) -> bool:
    return bool(_METADATA.fullmatch(cell.strip()))


def _harmless_surplus(row: list[str], width: int, last_used: int) -> bool:
    """Separators left at the end of a line, or an attribution that only some rows have."""
    surplus = [cell for cell in row[width:] if cell.strip()]
    if last_used == width - 1:
        return all(map(_ATTRIBUTION.match, surplus))
    return not surplus and _is_metadata(row[width - 1])


def inspect_json(path: Path, split: str, langs: Langs | None) -> tuple[Part, Langs | None]:
    sample = [record for _, record in islice(_json_records(str(path)), _SAMPLE_RECORDS)]
    if not sample:
        raise DataError(f"{path} is empty.")
    keys = dict.fromkeys(key for record in sample for key, value in record.items() if isinstance(value, str))
    if list(keys) == ["0", "1"]:
        pairs = [[str(record.get(key, "")) for key in keys] for record in sample]
        source, target, langs = _order_in_name(path, pairs, langs)
        return Part(split, "jsonl", (str(path),), (str(source), str(target))), langs
    fields, langs = _choose({key: [record.get(key) for record in sample] for key in keys}, langs, path)
    return Part(split, "jsonl", (str(path),), fields), langs


def read_json(part: Part) -> Iterator[tuple[str, ...]]:
    for where, record in _json_records(part.paths[0]):
        yield tuple([_sentence(record.get(key), key, where) for key in part.fields])


def inspect_parquet(path: Path, split: str, langs: Langs | None) -> tuple[Part, Langs | None]:
    with open_columnar(path, _SAMPLE_RECORDS) as (schema, size, batches):
        columns = _flat_columns(next(batches, schema.empty_table()))
        texts = {name: values.to_pylist() for name, values in columns.items() if "string" in str(values.type)}
    fields, langs = _choose(texts, langs, path)
    return Part(split, "parquet", (str(path),), fields, pairs=size), langs


def read_columnar(part: Part) -> Iterator[tuple[str, ...]]:
    with open_columnar(part.paths[0], 4096) as (_, _, batches):
        for columns in map(_flat_columns, batches):
            sides = ([cell or "" for cell in columns[key].to_pylist()] for key in part.fields)
            yield from zip(*sides, strict=True)


def _choose(
    sample: Mapping[str, Sequence[object]], langs: Langs | None, path: Path
) -> tuple[tuple[str, ...], Langs]:
    keys = list(sample)
    labels = [label_of(key, langs) for key in keys]
    if sum(map(bool, labels)) < 2:
        raise DataError(
            f"{path} has the text fields {keys[:10]!r}. Name two of them after their languages, "
            "such as en and fr, or source and target; or give their names with --langs."
        )
    source, target, langs = choose_sides(labels, langs, str(path))
    sides = keys[source], keys[target]
    return sides + _split_field({key: sample[key] for key in keys if key not in sides}), langs


def _flat_columns(batch: Any) -> dict[str, Any]:
    import pyarrow as pa

    table = pa.table(batch).flatten()
    return {name.removeprefix(f"{_NESTED}."): table.column(i) for i, name in enumerate(table.column_names)}


def _json_records(path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """(Where it is, the record with lower-case keys and its languages at the top)."""
    for where, value in json_records(path, '{"en": "...", "fr": "..."}'):
        record = {key.strip().lower(): field for key, field in value.items()}
        if isinstance(record.get(_NESTED), dict):
            beside = {key: record[key] for key in ("split", "set", "subset") if key in record}
            record = beside | {key.strip().lower(): field for key, field in record[_NESTED].items()}
        yield where, record


def _sentence(value: Any, key: str, where: str) -> str:
    if value is None or value != value:  # pandas writes an empty cell as NaN
        return ""
    if isinstance(value, bool | list | dict):
        raise DataError(f"{where} has a {type(value).__name__} under {key!r}, where a sentence should be.")
    return str(value)
