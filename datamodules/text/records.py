"""Users' files of records, whatever they hold: JSON, JSON Lines, Parquet and the Arrow of `datasets`."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from datamodules.errors import DataError
from datamodules.text.lines import open_binary, read_lines, read_text, read_whole

MAX_JSON_CHARACTERS = 500_000_000  # Karpathy and Fei-Fei's file for COCO has 144 million


def read_json(path: str | Path, limit: int = MAX_JSON_CHARACTERS) -> Any:
    return _parsed(read_whole(path, limit, "Save it as JSON Lines."), str(path))


def json_values(path: str | Path, limit: int = MAX_JSON_CHARACTERS) -> Iterator[tuple[str, Any]]:
    """(Where it is, the value) for each line, or for each item of one array of at most `limit` characters."""
    if re.match(r"\s*\[\s*[\[{\]]", next(read_text(path), "")):
        yield from ((f"{path}, item {n},", item) for n, item in enumerate(read_json(path, limit), 1))
        return
    for number, line in enumerate(read_lines(path), 1):
        if line.strip():
            where = f"{path}, line {number},"
            yield where, _parsed(line.lstrip("\ufeff"), where)


def json_records(
    path: str | Path, example: str, limit: int = MAX_JSON_CHARACTERS
) -> Iterator[tuple[str, dict[str, Any]]]:
    """`json_values` that must be objects like `example`. A list counts as one, with its positions as keys."""
    for where, value in json_values(path, limit):
        if isinstance(value, list):
            value = {str(position): item for position, item in enumerate(value)}
        if not isinstance(value, dict):
            raise DataError(f"{where} must be a JSON object such as {example}.")
        yield where, value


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
        position = f"column {error.colno}"
        if error.lineno > 1:
            position = f"line {error.lineno}, {position}"
        raise DataError(f"{where} is not valid JSON ({error.msg}: {position}).") from None
    except (ValueError, RecursionError):
        raise DataError(f"{where} holds JSON that is nested too deeply, or an enormous number.") from None
