"""Pairs from records with named fields: JSON Lines, a JSON array, Parquet, and the Arrow of `datasets`."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from datamodules.corpora.languages import choose_sides, label_of
from datamodules.corpora.source import Langs, Pair, Part
from datamodules.errors import DataError
from datamodules.text import MAX_LINE_CHARACTERS, read_blocks, read_lines

_SAMPLE_RECORDS = 100
_LONGEST_JSON_ARRAY = 50_000_000  # characters; it has to be parsed whole
_NESTED = "translation"  # Hugging Face keeps the languages under this key


def inspect_json(path: Path, split: str, langs: Langs | None) -> tuple[Part, Langs | None]:
    sample = [record for _, record in islice(_json_records(str(path)), _SAMPLE_RECORDS)]
    if not sample:
        raise DataError(f"{path} is empty.")
    keys = list(
        dict.fromkeys(key for record in sample for key, value in record.items() if isinstance(value, str))
    )
    if keys == ["0", "1"]:
        return Part(split, "jsonl", (str(path),), ("0", "1")), langs
    fields, langs = _choose(keys, langs, path)
    return Part(split, "jsonl", (str(path),), fields), langs


def read_json(part: Part) -> Iterator[Pair]:
    for where, record in _json_records(part.paths[0]):
        source, target = (_sentence(record.get(key), key, where) for key in part.fields)
        yield source, target


def inspect_parquet(path: Path, split: str, langs: Langs | None) -> tuple[Part, Langs | None]:
    import pyarrow.parquet as pq

    with _arrow_errors(path), pq.ParquetFile(path) as file:
        columns = _flat_columns(file.schema_arrow.empty_table())
        size = file.metadata.num_rows
    fields, langs = _choose(
        [name for name, values in columns.items() if "string" in str(values.type)], langs, path
    )
    return Part(split, "parquet", (str(path),), fields, pairs=size), langs


def read_columnar(part: Part, crawled: bool = False) -> Iterator[Pair]:
    """Parquet or an Arrow stream, a batch at a time. Read, not mapped, so that memory stays flat."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    path, row = part.paths[0], 0
    with _arrow_errors(path), pa.OSFile(path) as stream:
        if part.form == "parquet":
            batches = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False).iter_batches(4096)
        else:
            batches = pa.ipc.open_stream(stream)
        for batch in batches:
            columns = _flat_columns(pa.Table.from_batches([batch]))
            for source, target in zip(*(columns[key].to_pylist() for key in part.fields), strict=True):
                row += 1
                source, target = source or "", target or ""
                if not crawled and max(len(source), len(target)) > MAX_LINE_CHARACTERS:
                    raise DataError(
                        f"{path}, row {row}, is longer than the limit of {MAX_LINE_CHARACTERS:,} characters."
                    )
                yield source, target


def _choose(keys: Sequence[str], langs: Langs | None, path: Path) -> tuple[tuple[str, str], Langs]:
    labels = [label_of(key, langs) for key in keys]
    if sum(map(bool, labels)) < 2:
        raise DataError(
            f"{path} has the text fields {list(keys[:10])!r}. Name two of them after their languages, "
            "such as en and fr, or source and target; or give their names with --langs."
        )
    source, target, langs = choose_sides(labels, langs, str(path))
    return (keys[source], keys[target]), langs


def _flat_columns(table: Any) -> dict[str, Any]:
    table = table.flatten()
    return {name.removeprefix(f"{_NESTED}."): table.column(i) for i, name in enumerate(table.column_names)}


@contextmanager
def _arrow_errors(path: str | Path) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError, KeyError) as error:
        raise DataError(f"Cannot read {path}, which may be damaged or incomplete: {error}") from error


def _json_records(path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """(Where it is, the record with lower-case keys). A list's keys are its positions."""
    if re.match(rb"\s*\[\s*[\[{\]]", next(read_blocks(path), b"")):
        values = _array_items(path)
    else:
        lines = ((f"{path}, line {number},", line) for number, line in enumerate(read_lines(path), 1))
        values = ((where, _loads(line.lstrip("\ufeff"), where)) for where, line in lines if line.strip())
    for where, value in values:
        if isinstance(value, list):
            value = dict(enumerate(value))
        if not isinstance(value, dict):
            raise DataError(f'{where} must be an object such as {{"en": "...", "fr": "..."}}.')
        record = {str(key).strip().lower(): field for key, field in value.items()}
        if isinstance(record.get(_NESTED), dict):
            record = {key.strip().lower(): field for key, field in record[_NESTED].items()}
        yield where, record


def _array_items(path: str) -> Iterator[tuple[str, Any]]:
    lines, characters = [], 0
    for line in read_lines(path, limit=_LONGEST_JSON_ARRAY):
        lines.append(line)
        characters += len(line)
        if characters > _LONGEST_JSON_ARRAY:
            raise DataError(
                f"{path} is one JSON array of more than {_LONGEST_JSON_ARRAY:,} characters. "
                "Save it as JSON Lines."
            )
    for number, item in enumerate(_loads("\n".join(lines), path), 1):
        yield f"{path}, item {number},", item


def _loads(text: str, where: str) -> Any:
    try:
        return json.loads(text, strict=False)  # a raw control character in a sentence is for cleaning
    except json.JSONDecodeError as error:
        position = f"line {error.lineno}, " * (error.lineno > 1) + f"column {error.colno}"
        raise DataError(f"{where} is not a complete JSON record ({error.msg}: {position}).") from None
    except (ValueError, RecursionError):
        raise DataError(f"{where} holds JSON that is nested too deeply, or an enormous number.") from None


def _sentence(value: Any, key: str, where: str) -> str:
    if value is None or value != value:  # pandas writes an empty cell as NaN
        return ""
    if isinstance(value, bool | list | dict):
        raise DataError(f"{where} has a {type(value).__name__} under {key!r}, where a sentence should be.")
    if len(text := str(value)) > MAX_LINE_CHARACTERS:
        raise DataError(f"{where} is longer than the limit of {MAX_LINE_CHARACTERS:,} characters.")
    return text
