"""Test sentences, references and systems' outputs, from any form in which a corpus is read."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

from datamodules.corpora.aligned import untagged_lines
from datamodules.corpora.columns import has_header
from datamodules.corpora.forms import form_of
from datamodules.corpora.readers import inspect_file, read_rows
from datamodules.corpora.segments import MAX_TEST_CHARACTERS, Segments, in_order_of, read_segments
from datamodules.corpora.words import plain_words
from datamodules.errors import DataError
from datamodules.languages import Langs, checked_langs, label_of, primary
from datamodules.tables import read_rows as table_rows
from datamodules.text import plain_name, read_lines

MAX_TEST_SENTENCES = 1_000_000

_MOST_REFERENCES = 100
_SAMPLE_LINES = 200
_SHARED_WORDS = 0.3  # two references share over half their words, a source and its translation very few
_REFERENCE_HEADER = re.compile(r"(?i)\s*(ref|reference|translation|target)[\s_.-]*\w?\s*")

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
    found: list[Versions] = []
    first: Segments = {}
    for path, role in files:
        lang = langs[role != "src"] if langs else target
        rows: Iterable[Sequence[str]]
        if (form := form_of(path)) == "segments":
            segments = read_segments(path, role, lang)
            rows, first = in_order_of(first, segments), first or segments
        elif form == "tagged" or form == "lines" and not _is_table(path):
            rows = zip(untagged_lines(path) if form == "tagged" else read_lines(path))
        else:
            rows = _from_pairs(path, role, form, langs, lang)
        found.append(_bounded(path, rows))
        if role != "ref" and len(found[-1]) > 1:
            raise DataError(
                f"{path} holds {len(found[-1])} texts of each sentence. Put each in its own file."
            )
    _equalise([path for path, _ in files], found)
    return found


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
    side = 0 if role == "src" or named and lang and primary(named[0]) == primary(lang) else 1
    return (row[side : side + 1] for row in read_rows(part))


def _in_one_language(rows: list[list[str]]) -> bool:
    shares: dict[int, list[float]] = {}
    for first, *others in ([set(plain_words(cell)) for cell in row] for row in rows):
        for column, words in enumerate(others):
            if first and words:
                shares.setdefault(column, []).append(len(first & words) / max(len(first), len(words)))
    return bool(shares) and all(sum(own) > _SHARED_WORDS * len(own) for own in shares.values())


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
