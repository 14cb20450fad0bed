"""Reader for tables of image names and captions: CSV, TSV, JSON records, Flickr8k's and Flickr30k's files."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from datamodules.captions.images import IMAGE_SUFFIXES, ImageFinder, path_from
from datamodules.captions.source import Listing
from datamodules.errors import DataError
from datamodules.text.lines import plain_name, read_lines
from datamodules.text.names import split_named, splits_in
from datamodules.text.tables import json_records, read_rows

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".tab", ".txt", ".token", ".jsonl"})

_SAMPLE_ROWS = 50
# Flickr8k numbers each caption after the image's name, and one of its names has a stray ".1" too.
# Flickr8k-CN puts the caption's kind in between, as in #enc#0.
_NUMBER = r"(?:\.\d+)?(?:#[a-z]+)?#\d+"
_CAPTION_NUMBER = re.compile(_NUMBER + "$")
_NAME = r"[^\t|,;\"]+?\.(?:{})".format("|".join(sorted(s[1:] for s in IMAGE_SUFFIXES)))
_NUMBERED_LINE = re.compile(rf"\s*({_NAME}{_NUMBER}) +(?![ \t,;|])(.*)", re.IGNORECASE)
_BARRED_LINE = re.compile(rf"\s*({_NAME}(?:{_NUMBER})?)\s*\|\s*(?:\d+\s*\||\d+\s{{2,}})?(.*)", re.IGNORECASE)
_SURELY_IMAGE = re.compile("image|img|photo|picture|caption", re.IGNORECASE)
_FLICKR_SPLIT_FILES = {"train": "trainImages", "valid": "devImages", "test": "testImages"}
_IMAGE = re.compile(r"(image|img|photo|picture|file)(file)?(name|path|id)?|path|name|jpg|png")
# In order of preference: a set with `sentences_raw` has its tokens under `sentences`.
_CAPTIONS = "sentencesraw captions? sentences? descriptions? comments? texts?|txt raw|alttext"


class _Layout(NamedTuple):
    first_row: int
    width: int
    image: int
    captions: list[int]
    split: int | None = None


def is_caption_table(path: Path) -> bool:
    """Whether the file's first rows pair image names with something else."""
    try:
        sample = list(islice(_rows(path), _SAMPLE_ROWS))
    except DataError:
        return False
    filled = [row for row in sample if sum(map(bool, row)) > 1]
    naming = sum(any(map(_names_image, row)) for row in filled)
    # Parallel text may have columns called "name" and "text" too.
    headed = any(is_header(row) and (naming or _SURELY_IMAGE.search(" ".join(row))) for row in filled)
    return headed or 2 * naming > len(filled)


def has_caption_header(path: Path) -> bool:
    return any(map(is_header, islice(_rows(path), _SAMPLE_ROWS)))


def read_table(path: Path, finder: ImageFinder) -> Iterator[Listing]:
    rows = _rows(path)
    sample = list(islice(rows, _SAMPLE_ROWS))
    layout = _layout(path, sample)
    header = sample[layout.first_row - 1] if layout.first_row else None
    file_split, lists = split_in_name(path), split_lists(path.parent)
    listed = {name.strip(): split for file, split in lists.items() for name in read_lines(file)}
    for number, row in enumerate(chain(sample, rows), 1):
        if number <= layout.first_row or not any(row) or row == header:
            continue
        row = _fitted(row, layout, f"{path}, row {number}")
        name = _CAPTION_NUMBER.sub("", row[layout.image])
        stated = "" if layout.split is None else row[layout.split]
        split = split_named(stated) if stated else listed.get(name, file_split)
        if stated and not split:
            raise DataError(f"{path}, row {number}: unknown split {stated!r}; use train, valid or test")
        captions = [text for column in layout.captions for text in caption_texts(row[column])]
        found = finder.find(name, path.parent) if name else None
        listing = Listing(path_from(finder.root, found) if found else name, found, [], split)
        yield listing.add(captions, dict(zip(header or (), row, strict=False)))


def _names_image(cell: str) -> bool:
    return PurePosixPath(_CAPTION_NUMBER.sub("", cell)).suffix.lower() in IMAGE_SUFFIXES


def is_header(row: Sequence[str]) -> bool:
    return bool(image_columns(row) and caption_columns(row))


def _rows(path: Path) -> Iterator[list[str]]:
    """Rows of stripped cells. Flickr's spaced and barred files are not CSV: they quote nothing."""
    if plain_name(path).lower().endswith((".jsonl", ".json")):
        return _json_rows(path)
    sample = [line for line in islice(read_lines(path), _SAMPLE_ROWS) if line.strip()]
    for form in (_NUMBERED_LINE, _BARRED_LINE):
        matches = [match for line in sample if (match := form.fullmatch(line))]
        simple = not any(re.search(r"\S\t+\S|\|", match[2]) for match in matches)
        if simple and 2 * len(matches) > len(sample):
            lines = ((line, form.fullmatch(line)) for line in read_lines(path))
            return ([found[1], found[2].strip()] if found else [line.strip()] for line, found in lines)
    return ([cell.strip() for cell in row] for row in read_rows(path))


def _json_rows(path: Path) -> Iterator[list[str]]:
    records = (record for _, record in json_records(path, '{"image": "dog.jpg", "caption": "A dog."}'))
    sample = list(islice(records, _SAMPLE_ROWS))
    keys = list(dict.fromkeys(chain.from_iterable(sample)))
    yield keys
    for record in chain(sample, records):
        yield [_cell(record.get(key)) for key in keys]


def _cell(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(caption_texts(value) or [""])
    return "" if value is None else str(value).strip()


def _layout(path: Path, sample: list[list[str]]) -> _Layout:
    for number, row in enumerate(sample):
        if any(map(_names_image, row)) and sum(map(bool, row)) > 1:
            break
        if is_header(row):
            body = sample[number + 1 :]
            image = max(image_columns(row), key=lambda column: _count_names(body, column))
            names = [cell.lower() for cell in row]
            split = names.index("split") if "split" in names else None
            return _Layout(number + 1, len(row), image, caption_columns(row), split)
    return _layout_by_content(path, sample)


def _count_names(rows: list[list[str]], column: int) -> int:
    return sum(_names_image(row[column]) for row in rows if column < len(row))


def _layout_by_content(path: Path, sample: list[list[str]]) -> _Layout:
    """Without a header that we know, the columns must speak for themselves."""
    advice = 'start it with a header that names the columns "image" and "caption"'
    body = [row for row in sample if any(map(_names_image, row)) and sum(map(bool, row)) > 1]
    if not body:
        raise DataError(f"{path} has no rows with an image's file name and a caption: {advice}")
    width = min(map(len, body))
    image = max(range(width), key=lambda column: _count_names(body, column))
    cells = {c: [row[c] for row in body if row[c]] for c in range(width) if c != image}
    split = next((c for c, values in cells.items() if values and all(map(split_named, values))), None)
    texts = [column for column, values in cells.items() if column != split and _are_words(values)]
    if len(texts) > 1:
        texts = [c for c in texts if 2 * sum(" " in value for value in cells[c]) > len(cells[c])]
    if len(texts) != 1:
        raise DataError(f"cannot tell which column of {path} holds the captions: {advice}")
    return _Layout(sample.index(body[0]), width, image, texts, split)


def _are_words(cells: list[str]) -> bool:
    return any(map(str.isalpha, "".join(cell for cell in cells if cell.lower() not in ("true", "false"))))


def _fitted(row: list[str], layout: _Layout, place: str) -> list[str]:
    """The row at the table's width. Extra cells are a last-column caption whose commas were not quoted."""
    extra = [cell for cell in row[layout.width :] if cell]
    if not extra:
        return row + [""] * (layout.width - len(row))
    if layout.captions != [layout.width - 1]:
        raise DataError(
            f"{place} has {len(row)} cells where {layout.width} are expected: "
            "put quotation marks around captions that contain the separator"
        )
    return [*row[: layout.width - 1], ", ".join([row[layout.width - 1], *extra])]


def split_lists(folder: Path) -> dict[Path, str]:
    """Flickr8k's lists of each split's images."""
    return {path: s for s, stem in _FLICKR_SPLIT_FILES.items() for path in folder.glob(f"Flickr*.{stem}.txt")}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def image_columns(names: Sequence[str]) -> list[int]:
    return [column for column, name in enumerate(names) if _IMAGE.fullmatch(_plain(name))]


def caption_columns(names: Sequence[str]) -> list[int]:
    """One column, or a numbered family such as caption_0 to caption_4."""
    for pattern in _CAPTIONS.split():
        columns = [c for c, name in enumerate(names) if re.fullmatch(rf"(?:{pattern})\d*", _plain(name))]
        if columns:
            return columns
    return []


def caption_texts(value: Any) -> list[str]:
    """The captions in one cell: a text, a list of them, or such a list as pandas writes it to CSV."""
    if isinstance(value, str) and re.fullmatch(r"""\[\s*["'].*["']\s*\]""", value, re.DOTALL):
        for parse in (json.loads, ast.literal_eval):
            try:
                return caption_texts(list(parse(value)))
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    if isinstance(value, dict):
        return caption_texts(value.get("raw", value.get("caption")))
    if isinstance(value, list):
        return [text for item in value for text in caption_texts(item)]
    return [value if isinstance(value, str) else ""]


def split_in_name(path: Path) -> str | None:
    """The split that a file's name, or else its folder's, stands for."""
    splits = set(splits_in(path.name))
    return splits.pop() if len(splits) == 1 else split_named(path.parent.name)
