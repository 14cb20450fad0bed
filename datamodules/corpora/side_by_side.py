"""Test sentences, references and systems' outputs, from any form in which a corpus is read."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple

from datamodules.corpora.columns import UnnamedColumnsError, inspect_table
from datamodules.corpora.markup import MAX_TEST_CHARACTERS, Segments, in_order_of, read_segments
from datamodules.corpora.readers import form_of, inspect_file, read_rows, untagged_lines
from datamodules.errors import DataError
from datamodules.text import names, tables
from datamodules.text.lines import (
    clean_line,
    code_page_note,
    code_page_of,
    plain_name,
    read_lines,
    read_text,
    rereadable,
)
from datamodules.text.marks import Marks
from datamodules.text.names import Langs, language_of
from datamodules.text.tokenizers import plain_words

MAX_TEST_SENTENCES = 1_000_000

_MOST_REFERENCES = 100
_SAMPLE_LINES = 200
_SHARED_WORDS = 0.3  # two references share over half their words, a source and its translation very few
_REFERENCE_HEADER = re.compile(r"(?i)\s*(ref|reference|translation|target)[\s_.-]*\w?\s*")
_COCO_ANNOTATIONS = re.compile(r'"(images|annotations)"\s*:\s*\[')

Versions = list[list[str]]  # one list of sentences for each reference, or just one
Files = Sequence[tuple[Path, str]]  # each with its role: "src", "ref" or "hyp"


class Texts(NamedTuple):
    files: list[Versions]  # item N of every list belongs to the same sentence or image
    captions: bool


def read_test_set(
    source: str | Path,
    references: Sequence[str | Path],
    langs: Sequence[str] | None = None,
    as_is: bool = False,
) -> tuple[list[str], Versions]:
    """The source sentences, and one list for each set of references. Unless `as_is`, as plain text."""
    files = [(Path(source), "src"), *((Path(path), "ref") for path in references)]
    pair = names.checked_langs(langs) if langs else None
    found, captions = read_side_by_side(files, pair)
    if captions:
        raise DataError(f"{source} is given with images' captions, and not with sentences to translate.")
    if not as_is:
        for (path, role), versions in zip(files, found, strict=True):
            undo_marks(path, versions, pair[role == "ref"] if pair else None, "if marked")
    sources, *targets = (lines for versions in found for lines in versions)
    if pair and targets and names.reads_swapped(list(zip(sources, targets[0], strict=True)), pair):
        raise DataError(f"The test set reads like {pair[1]} to {pair[0]}. Give the file in {pair[0]} first.")
    return sources, targets


def undo_marks(
    path: Path, versions: Versions, lang: str | None, join_tokens: Literal["always", "never", "if marked"]
) -> None:
    """Turns a file's lines into plain text in place, with a note if they were not."""
    for lines in versions:
        if marks := Marks.of(lines, join_tokens):
            language = lang or names.language_of_text(lines) or "en"
            lines[:] = [marks.undo(line, language) for line in lines]
            print(f"note: {marks.note(clean_line(str(path)))}", file=sys.stderr)


def read_side_by_side(files: Files, langs: Langs | None = None, target: str | None = None) -> Texts:
    """`target` is the references' language, for a caller who does not know both."""
    with rereadable([path for path, _ in files], MAX_TEST_CHARACTERS) as readable:
        copies = [(readable[path], role) for path, role in files]
        coco = any(_is_coco(path) for path, _ in copies)
        texts = Texts(_read_coco(copies), True) if coco else _read(copies, langs, target)
        for path, file in readable.items():
            if not tables.is_parquet(file) and (code_page := code_page_of(file)):
                print(f"note: {code_page_note(clean_line(str(path)), code_page)}", file=sys.stderr)
    for (path, role), versions in zip(files, texts.files, strict=True):
        if role != "ref" and len(versions) > 1:
            raise DataError(f"{path} holds {len(versions)} texts of each sentence. Put each in its own file.")
    _equalise([path for path, _ in files], texts.files)
    return texts


def _read(files: Files, langs: Langs | None, target: str | None) -> Texts:
    found, captions = [], False
    first: Segments = {}
    for path, role in files:
        lang = langs[0 if role == "src" else 1] if langs else target
        form = form_of(path)
        _, record = next(tables.json_values(path), ("", None)) if form == "jsonl" else ("", None)
        rows: Iterable[Sequence[str]]
        if form == "segments":
            segments = read_segments(path, role, lang)
            rows, first = in_order_of(first, segments), first or segments
        elif form == "tagged":
            rows = ([line] for line in untagged_lines(path))
        elif form == "lines" and not _is_table(path):
            rows = ([line] for line in read_lines(path))
        elif isinstance(record, dict) and isinstance(record.get("references"), list):
            rows, captions = _from_items(path, role), captions or "image" in record
        else:
            rows = _from_pairs(path, role, form, langs, lang)
        found.append(_bounded(path, rows))
    return Texts(found, captions)


def _is_coco(path: Path) -> bool:
    head = next(read_text(path), "") if form_of(path) == "jsonl" else ""
    return bool(_COCO_ANNOTATIONS.search(head)) or '"image_id"' in head and '"caption"' in head


def _read_coco(files: Files) -> list[Versions]:
    """As COCO's own scorer does, it takes the images that the first system's results name."""
    found: list[dict[str, list[str]]] = []
    for path, _ in files:
        records = None
        if _COCO_ANNOTATIONS.search(next(read_text(path), "")):
            whole = tables.read_json(path)
            records = whole.get("annotations") if isinstance(whole, dict) else None
        elif _is_coco(path):
            records = [record for _, record in tables.json_values(path)]
        found.append({})
        for record in records if isinstance(records, list) and records else [None]:
            match record:
                case {"image_id": int(image) | str(image), "caption": str(caption)}:
                    found[-1].setdefault(str(image), []).append(caption)
                case _:
                    raise DataError(
                        f'{path} must be in COCO\'s form, with an "image_id" and a "caption" in each entry.'
                    )
    images = next((held for held, (_, role) in zip(found, files, strict=True) if role == "hyp"), found[0])
    for held, (path, role) in zip(found, files, strict=True):
        if odd := (images.keys() - held.keys() if role == "ref" else images.keys() ^ held.keys()):
            raise DataError(
                f"{path} and the first system's results differ in {len(odd):,} images, such as {min(odd)}."
            )
    return [
        _bounded(path, map(held.__getitem__, images)) for held, (path, _) in zip(found, files, strict=True)
    ]


def _from_items(path: Path, role: str) -> Iterator[list[str]]:
    """A run's items.jsonl, whose lines are {"source": ..., "references": [...]}."""
    if role == "hyp":
        raise DataError(f"{path} holds a test set's sources and references, and no system's translations.")
    for where, item in tables.json_values(path):
        match item:
            case {"source": str(source), "references": [*texts]} if all(
                isinstance(t, str | None) for t in texts
            ):
                yield [source] if role == "src" else [text or "" for text in texts]
            case _:
                raise DataError(f'{where} must be an object with a "source" and a list of "references".')


def _is_table(path: Path) -> bool:
    lines = [line for line in islice(read_lines(path), _SAMPLE_LINES) if line.strip()]
    name = plain_name(path).lower()
    if lines and name.endswith(".csv"):
        return True
    if lines and name.endswith((".tsv", ".tab")):
        return any(len(row) > 1 for row in islice(tables.read_rows(path), _SAMPLE_LINES))
    separated = [line for line in lines if "\t" in line or " ||| " in line]
    return 2 * len(separated) > len(lines) and any(re.search(r"\t|\|{3}", s.strip()) for s in separated)


def _from_pairs(
    path: Path, role: str, form: str, langs: Langs | None, lang: str | None
) -> Iterable[Sequence[str]]:
    """One side of a bilingual file, or every column of a table of references."""
    if form == "lines":
        sample = list(islice(tables.read_rows(path), _SAMPLE_LINES))
        header = bool(sample) and all(map(_REFERENCE_HEADER.fullmatch, sample[0]))
        two_sides = bool(sample) and len({names.label_of(cell, langs) for cell in sample[0]} - {None}) > 1
        one_column = all(len(row) == 1 for row in sample)
        if one_column or role == "ref" and (header or not two_sides and _in_one_language(sample)):
            return islice(tables.read_rows(path), header, None)
    try:
        if form == "lines":
            part, named = inspect_table(path, "test", langs, guess=False)
        else:
            (part,), named = inspect_file(path, "test", langs)
            if part.fields[0].isdecimal():  # lists in JSON
                raise UnnamedColumnsError
    except UnnamedColumnsError:
        raise DataError(
            f"{path} is a table whose columns are neither named nor all references. Give one sentence a "
            "line, or name the columns in a first row: by language, as source and target, or as ref1, ref2."
        ) from None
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
