"""One file or two, whatever their form: how they are to be read, and their raw pairs."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from datamodules.corpora.aligned import read_aligned, refuse_shifted
from datamodules.corpora.columns import has_header, inspect_table, read_table
from datamodules.corpora.forms import form_of
from datamodules.corpora.records import inspect_json, inspect_parquet, read_columnar, read_json
from datamodules.corpora.segments import inspect_segments, read_segment_pairs
from datamodules.corpora.source import CorpusSource, Pair, Part
from datamodules.corpora.synthetic import read_synthetic
from datamodules.corpora.tatoeba import read_tatoeba
from datamodules.corpora.tmx import inspect_tmx, read_tmx
from datamodules.errors import DataError
from datamodules.text.languages import Langs, choose_sides, language_of_text, named_pair
from datamodules.text.splits import SPLITS, split_named
from datamodules.text.tokenizers import unescape

_INSPECTORS = {
    "parquet": inspect_parquet,
    "tmx": inspect_tmx,
    "segments": inspect_segments,
    "jsonl": inspect_json,
}
_READERS = {
    "table": read_table,
    "jsonl": read_json,
    "tmx": read_tmx,
    "segments": read_segment_pairs,
    "synthetic": read_synthetic,
    "tatoeba": read_tatoeba,
}


def inspect_file(path: Path, split: str, langs: Langs | None) -> tuple[list[Part], Langs | None]:
    """A file of pairs: one part, or one for each value of a training file's split column."""
    part, langs = _INSPECTORS.get(form_of(path), inspect_table)(path, split, langs)
    if part.fields[0].isdecimal() and not has_header(part, langs) and (order := named_pair(path.name, langs)):
        first, second = (language_of_text([row[n] for row in islice(read_rows(part), 200)]) for n in (0, 1))
        if first == order[1] or (second == order[0] and first != order[0]):
            order = order[::-1]  # the text is surer than the name
        source, target, langs = choose_sides(order, langs or order, str(path))
        part = replace(part, fields=(part.fields[source], part.fields[target], *part.fields[2:]))
    splits = (
        {_split_of(row, part) for row in read_rows(part)} if part.fields[2:] and split == "train" else set()
    )
    if len(splits) < 2:
        return [replace(part, fields=part.fields[:2])], langs
    if "train" not in splits:
        raise DataError(f"{path} has a split column, and none of its rows is for training.")
    return [replace(part, split=name, pairs=None) for name in SPLITS if name in splits], langs


def inspect_aligned(paths: list[Path], split: str) -> Part:
    plain = all(form_of(path) not in ("segments", "tagged") for path in paths)
    return Part(split, "aligned" if plain else "marked", tuple(map(str, paths)))


def read_part(part: Part, source: CorpusSource) -> Iterator[Pair]:
    pairs = read_rows(part, source.crawled and part.split == "train")
    if part.fields[2:]:
        pairs = (row[:2] for row in pairs if _split_of(row, part) == part.split)
    if len(part.paths) == 2 and source.kind == "own":
        pairs = refuse_shifted(pairs, part.paths)
    if source.tokenized:
        pairs = ((unescape(left), unescape(right)) for left, right in pairs)
    return pairs


def read_rows(part: Part, crawled: bool = False) -> Iterator[Any]:
    """(Source, target) and, where the part has such a field, the split."""
    if part.form in _READERS:
        return _READERS[part.form](part)
    return read_aligned(part.paths, crawled) if len(part.paths) == 2 else read_columnar(part, crawled)


def _split_of(row: tuple[str, ...], part: Part) -> str:
    if split := split_named(row[2].strip() or "train"):
        return split
    raise DataError(f"{part.paths[0]} has the unknown split {row[2][:40]!r}. Use train, valid or test.")
