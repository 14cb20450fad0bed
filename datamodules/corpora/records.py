"""Pairs from records with named fields: JSON Lines, a JSON array, Parquet, and the Arrow of `datasets`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from datamodules.corpora.columns import split_field
from datamodules.corpora.source import Part
from datamodules.errors import DataError
from datamodules.text.languages import Langs, choose_sides, label_of
from datamodules.text.lines import MAX_LINE_CHARACTERS
from datamodules.text.records import json_records, open_columnar

_SAMPLE_RECORDS = 100
_LONGEST_JSON_ARRAY = 50_000_000  # characters; it has to be parsed whole
_NESTED = "translation"  # Hugging Face keeps the languages under this key


def inspect_json(path: Path, split: str, langs: Langs | None) -> tuple[Part, Langs | None]:
    sample = [record for _, record in islice(_json_records(str(path)), _SAMPLE_RECORDS)]
    if not sample:
        raise DataError(f"{path} is empty.")
    keys = dict.fromkeys(key for record in sample for key, value in record.items() if isinstance(value, str))
    if list(keys) == ["0", "1"]:
        return Part(split, "jsonl", (str(path),), ("0", "1")), langs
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


def read_columnar(part: Part, crawled: bool = False) -> Iterator[tuple[str, ...]]:
    path, number = part.paths[0], 0
    with open_columnar(path, 4096) as (_, _, batches):
        for batch in batches:
            columns = _flat_columns(batch)
            cells = ([cell or "" for cell in columns[key].to_pylist()] for key in part.fields)
            for row in zip(*cells, strict=True):
                number += 1
                if not crawled and max(map(len, row)) > MAX_LINE_CHARACTERS:
                    raise DataError(
                        f"{path}, row {number}, is longer than the limit of "
                        f"{MAX_LINE_CHARACTERS:,} characters."
                    )
                yield row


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
    return sides + split_field({key: sample[key] for key in keys if key not in sides}), langs


def _flat_columns(batch: Any) -> dict[str, Any]:
    import pyarrow as pa

    table = pa.table(batch).flatten()
    return {name.removeprefix(f"{_NESTED}."): table.column(i) for i, name in enumerate(table.column_names)}


def _json_records(path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """(Where it is, the record with lower-case keys and its languages at the top)."""
    for where, value in json_records(path, '{"en": "...", "fr": "..."}', _LONGEST_JSON_ARRAY):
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
    if len(text := str(value)) > MAX_LINE_CHARACTERS:
        raise DataError(f"{where} is longer than the limit of {MAX_LINE_CHARACTERS:,} characters.")
    return text
