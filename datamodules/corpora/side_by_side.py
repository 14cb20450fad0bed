"""Test sentences, references and systems' outputs, from any form in which a corpus is read."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import fmean

from datamodules.corpora.aligned import untagged_lines
from datamodules.corpora.columns import has_header
from datamodules.corpora.forms import form_of
from datamodules.corpora.readers import inspect_file, read_rows
from datamodules.corpora.segments import MAX_TEST_CHARACTERS, Segments, in_order_of, read_segments
from datamodules.corpora.words import plain_words
from datamodules.errors import DataError
from datamodules.text.languages import Langs, checked_langs, label_of, language_of
from datamodules.text.lines import (
    clean_line,
    code_page_note,
    code_page_of,
    plain_name,
    read_lines,
    rereadable,
)
from datamodules.text.records import is_parquet, json_values
from datamodules.text.tables import read_rows as table_rows

MAX_TEST_SENTENCES = 1_000_000

_MOST_REFERENCES = 100
_SAMPLE_LINES = 200
_SHARED_WORDS = 0.3  # two references share over half their words, a source and its translation very few
_REFERENCE_HEADER = re.compile(r"(?i)\s*(ref|reference|translation|target)[\s_.-]*\w?\s*")
_CAPTIONS_WARNING = (
    "The references are captions, and are scored here as translations, with their case and punctuation. "
    "A captioning run's own scores follow COCO's conventions, and differ."
)

Versions = list[list[str]]  # one list of sentences for each reference, or just one


def read_test_set(
    source: str | Path, references: Sequence[str | Path], langs: Sequence[str] | None = None
) -> tuple[list[str], Versions]:
    """The source sentences, and one list for each set of references."""
    files = [(Path(source), "src"), *((Path(path), "ref") for path in references)]
    (sources,), *found = read_side_by_side(files, checked_langs(langs) if langs else None)
    return sources, [lines for versions in found for lines in versions]


def read_side_by_side(
    files: Sequence[tuple[Path, str]], langs: Langs | None = None, target: str | None = None
) -> list[Versions]:
    """Each (path, "src", "ref" or "hyp") as lists in which item N belongs to the same sentence.

    `target` is the references' language, for a caller who does not know both.
    """
    with rereadable([path for path, _ in files], MAX_TEST_CHARACTERS) as readable:
        found = _read([(readable[path], role) for path, role in files], langs, target)
        for path, file in readable.items():
            if not is_parquet(file) and (code_page := code_page_of(file)):
                print(f"note: {code_page_note(clean_line(str(path)), code_page)}", file=sys.stderr)
    _equalise([path for path, _ in files], found)
    return found


def _read(files: Sequence[tuple[Path, str]], langs: Langs | None, target: str | None) -> list[Versions]:
    found: list[Versions] = []
    first: Segments = {}
    for path, role in files:
        lang = langs[0 if role == "src" else 1] if langs else target
        form = form_of(path)
        rows: Iterable[Sequence[str]]
        if form == "segments":
            segments = read_segments(path, role, lang)
            rows, first = in_order_of(first, segments), first or segments
        elif form == "tagged":
            rows = ([line] for line in untagged_lines(path))
        elif form == "lines" and not _is_table(path):
            rows = ([line] for line in read_lines(path))
        elif form == "jsonl" and _is_items_file(path):
            rows = _from_items(path, role)
        else:
            rows = _from_pairs(path, role, form, langs, lang)
        found.append(_bounded(path, rows))
        if role != "ref" and len(found[-1]) > 1:
            raise DataError(
                f"{path} holds {len(found[-1])} texts of each sentence. Put each in its own file."
            )
    return found


def _is_items_file(path: Path) -> bool:
    _, first = next(json_values(path), ("", None))
    return isinstance(first, dict) and isinstance(first.get("references"), list)


def _from_items(path: Path, role: str) -> Iterator[list[str]]:
    """A run's items.jsonl, whose lines are {"source": ..., "references": [...]}."""
    if role == "hyp":
        raise DataError(f"{path} holds a test set's sources and references, and no system's translations.")
    if "image" in next(json_values(path))[1]:
        if role == "src":
            raise DataError(f"{path} holds images with their captions, and no sentences to translate.")
        print(f"warning: {_CAPTIONS_WARNING}", file=sys.stderr)
    for where, item in json_values(path):
        match item:
            case {"source": str(source), "references": [*texts]} if all(isinstance(t, str) for t in texts):
                yield [source] if role == "src" else texts
            case _:
                raise DataError(
                    f'{where} must be an object such as {{"source": "...", "references": ["..."]}}.'
                )


def _is_table(path: Path) -> bool:
    lines = [line for line in islice(read_lines(path), _SAMPLE_LINES) if line.strip()]
    name = plain_name(path).lower()
    if lines and name.endswith(".csv"):
        return True
    if lines and name.endswith((".tsv", ".tab")):
        return any(len(row) > 1 for row in islice(table_rows(path), _SAMPLE_LINES))
    separated = [line for line in lines if "\t" in line or " ||| " in line]
    return 2 * len(separated) > len(lines) and any(re.search(r"\t|\|{3}", s.strip()) for s in separated)


def _from_pairs(
    path: Path, role: str, form: str, langs: Langs | None, lang: str | None
) -> Iterable[Sequence[str]]:
    """One side of a bilingual file, or every column of a table of references."""
    if form == "lines":
        sample = list(islice(table_rows(path), _SAMPLE_LINES))
        header = bool(sample) and all(map(_REFERENCE_HEADER.fullmatch, sample[0]))
        two_sides = bool(sample) and len({label_of(cell, langs) for cell in sample[0]} - {None}) > 1
        one_column = all(len(row) == 1 for row in sample)
        if one_column or role == "ref" and (header or not two_sides and _in_one_language(sample)):
            return islice(table_rows(path), header, None)
    unclear = DataError(
        f"{path} is a table whose columns are neither named nor all references. Give one sentence a line, "
        "or add a first row that names the columns: by language, as source and target, or as ref1 and ref2."
    )
    try:
        (part,), named = inspect_file(path, "test", langs)
    except DataError as error:
        raise unclear if form == "lines" and not two_sides else error from None
    if part.fields[0].isdecimal() and not has_header(part, langs):
        raise unclear
    side = 0 if role == "src" or named and lang and language_of(named[0]) == language_of(lang) else 1
    return (row[side : side + 1] for row in read_rows(part))


def _in_one_language(rows: list[list[str]]) -> bool:
    shares: dict[int, list[float]] = {}
    for first, *others in ([set(plain_words(cell)) for cell in row] for row in rows):
        for column, words in enumerate(others):
            if first and words:
                shares.setdefault(column, []).append(len(first & words) / max(len(first), len(words)))
    return bool(shares) and all(fmean(column) > _SHARED_WORDS for column in shares.values())


def _bounded(path: Path, rows: Iterable[Sequence[str]]) -> Versions:
    kept, characters = [], 0
    for row in rows:
        kept.append(row)
        characters += sum(map(len, row))
        if len(kept) > MAX_TEST_SENTENCES or characters > MAX_TEST_CHARACTERS or len(row) > _MOST_REFERENCES:
            raise DataError(
                f"{path} is larger than the limit for a test set: {MAX_TEST_SENTENCES:,} lines, "
                f"{MAX_TEST_CHARACTERS:,} characters and {_MOST_REFERENCES} references."
            )
    columns = [
        [row[n] if n < len(row) else "" for row in kept] for n in range(max(map(len, kept), default=1))
    ]
    return [column for column in columns if any(map(str.strip, column))] or columns[:1]


def _equalise(paths: list[Path], found: list[Versions]) -> None:
    """Requires equal lengths, once the blank lines that some files have beyond the others' end are gone."""
    counts = [len(versions[0]) for versions in found]
    columns = [lines for versions in found for lines in versions]
    if not any(map(str.strip, columns[0])):
        raise DataError(f"{paths[0]} is empty.")
    if any(line.strip() for lines in columns for line in lines[min(counts) :]):
        path, count = next(pair for pair in zip(paths, counts, strict=True) if pair[1] != counts[0])
        raise DataError(
            f"{path} has {count:,} lines, but {paths[0]} has {counts[0]:,}. "
            "Line N of every file must belong to the same sentence."
        )
    for lines in columns:
        del lines[min(counts) :]
