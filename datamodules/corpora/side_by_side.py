"""Test sentences, references and systems' outputs, from any form in which a corpus is read."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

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
from datamodules.text.names import Langs, language_of
from datamodules.text.tokenizers import JoinTokens, Marks, plain_words

_MOST_SENTENCES, _MOST_REFERENCES = 1_000_000, 100
_SAMPLE_LINES = 200
_SHARED_WORDS = 0.3  # two references share over half their words, a source and its translation very few
_REFERENCE_HEADER = re.compile(r"(?i)\s*(ref|reference|translation|target)[\s_.-]*\w?\s*")
_COCO_ANNOTATIONS = re.compile(r'"(images|annotations)"\s*:\s*\[')
_ITEM, _COCO_ENTRY = '{"source": "...", "references": ["..."]}', '{"image_id": 1, "caption": "..."}'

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
    found, captions = read_side_by_side(files, pair, join_tokens=None if as_is else "if marked")
    if captions:
        raise DataError(f"{source} is given with images' captions, and not with sentences to translate.")
    sources, *targets = (lines for versions in found for lines in versions)
    if pair and targets and names.reads_swapped(list(zip(sources, targets[0], strict=True)), pair):
        raise DataError(f"The test set reads like {pair[1]} to {pair[0]}. Give the file in {pair[0]} first.")
    return sources, targets


def read_side_by_side(
    files: Files, langs: Langs | None = None, target: str | None = None, join_tokens: JoinTokens | None = None
) -> Texts:
    """`target` is the references' language, for a caller who does not know both.

    With `join_tokens`, another toolkit's marks are undone. A note tells of that, and of any code page.
    """
    sides = {role: langs[role != "src"] if langs else target for _, role in files}
    with rereadable([path for path, _ in files], MAX_TEST_CHARACTERS) as readable:
        copies = [(readable[path], role) for path, role in files]
        coco = any(_is_coco(path) for path, _ in copies)
        texts = Texts(_read_coco(copies), True) if coco else _read(copies, langs, sides)
        pages = {path: code_page_of(file) for path, file in readable.items() if not tables.is_parquet(file)}
    notes = [code_page_note(path, page) for path, page in pages.items() if page]
    _equalise([path for path, _ in files], texts.files)
    for (path, role), versions in zip(files, texts.files, strict=True):
        if role != "ref" and len(versions) > 1:
            raise DataError(f"{path} holds {len(versions)} texts of each sentence. Put each in its own file.")
        for lines in versions:
            if join_tokens and (marks := Marks.of(lines, "never" if texts.captions else join_tokens)):
                lang = sides[role] or names.language_of_text(lines) or "en"
                lines[:] = [marks.undo(line, lang) for line in lines]
                notes.append(marks.note(path))
    for note in dict.fromkeys(notes):
        print(f"note: {clean_line(note)}", file=sys.stderr)
    return texts


def _read(files: Files, langs: Langs | None, sides: dict[str, str | None]) -> Texts:
    found, captions = [], False
    first: Segments = {}
    for path, role in files:
        form = form_of(path)
        record = next(tables.json_records(path, _ITEM), ("", {}))[1] if form == "jsonl" else {}
        rows: Iterable[Sequence[str]]
        if form == "segments":
            segments = read_segments(path, role, sides[role])
            rows, first = in_order_of(first, segments), first or segments
        elif form == "tagged" or form == "lines" and not _is_table(path):
            rows = ([line] for line in (untagged_lines if form == "tagged" else read_lines)(path))
        elif isinstance(record.get("references"), list):
            rows, captions = _from_items(path, role), captions or "image" in record
        else:
            rows = _from_pairs(path, role, form, langs, sides[role])
        found.append(_versions(path, rows))
    return Texts(found, captions)


def _is_coco(path: Path) -> bool:
    head = next(read_text(path), "") if form_of(path) == "jsonl" else ""
    return bool(_COCO_ANNOTATIONS.search(head)) or '"image_id"' in head and '"caption"' in head


def _read_coco(files: Files) -> list[Versions]:
    """As COCO's own scorer does, it takes the images that the first system's results name."""
    found = [_coco_captions(path) for path, _ in files]
    images = next((held for held, (_, role) in zip(found, files, strict=True) if role == "hyp"), found[0])
    versions = []
    for held, (path, role) in zip(found, files, strict=True):
        if odd := (images.keys() - held.keys() if role == "ref" else images.keys() ^ held.keys()):
            raise DataError(f"{path} and the first results differ in {len(odd)} images, such as {min(odd)}.")
        versions.append(_versions(path, map(held.__getitem__, images)))
    return versions


def _coco_captions(path: Path) -> dict[str, list[str]]:
    whole = tables.read_json(path) if _is_coco(path) else None
    entries = whole.get("annotations") if isinstance(whole, dict) else whole
    captions: dict[str, list[str]] = {}
    for entry in entries if isinstance(entries, list) and entries else [None]:
        match entry:
            case {"image_id": int(image) | str(image), "caption": str(caption)}:
                captions.setdefault(str(image), []).append(caption)
            case _:
                raise DataError(f"{path} must be in COCO's form, with entries such as {_COCO_ENTRY}.")
    return captions


def _from_items(path: Path, role: str) -> Iterator[list[str]]:
    """A run's items.jsonl."""
    if role == "hyp":
        raise DataError(f"{path} holds a test set's sources and references, and no system's translations.")
    for where, item in tables.json_records(path, _ITEM):
        source, texts = item.get("source"), item.get("references")
        if not isinstance(texts, list) or not all(isinstance(t or "", str) for t in [source, *texts]):
            raise DataError(f"{where} must be an object such as {_ITEM}.")
        yield [text or "" for text in ([source] if role == "src" else texts)]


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


def _versions(path: Path, rows: Iterable[Sequence[str]]) -> Versions:
    """The rows' columns, less the blank ones."""
    kept, characters = [], 0
    for row in rows:
        kept.append(row)
        characters += sum(map(len, row))
        if len(kept) > _MOST_SENTENCES or characters > MAX_TEST_CHARACTERS or len(row) > _MOST_REFERENCES:
            raise DataError(
                f"{path} is larger than the limit for a test set: {_MOST_SENTENCES:,} lines, "
                f"{MAX_TEST_CHARACTERS:,} characters and {_MOST_REFERENCES} references."
            )
    columns = map(list, zip_longest(*kept, fillvalue=""))
    return [column for column in columns if any(map(str.strip, column))] or [[""] * len(kept)]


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
