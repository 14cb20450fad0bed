"""A reader for each form of caption set: Karpathy's, COCO's, tables, Hugging Face's, text beside images."""

import ast
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import Any

from datamodules.captions.images import IMAGE_SUFFIXES, ImageFinder, path_from, sidecars
from datamodules.captions.source import CaptionSource, Listing, choose_subset
from datamodules.captions.synthetic import read_synthetic
from datamodules.errors import DataError
from datamodules.text.lines import plain_name, read_lines
from datamodules.text.names import split_named, splits_in
from datamodules.text.tables import json_records, open_columnar, read_json, read_rows
from datamodules.text.tokenizers import Marks

_SAMPLE_ROWS, _SAMPLE_LISTINGS = 50, 300
# Flickr8k numbers each caption after the image's name, and one of its names has a stray ".1" too.
# Flickr8k-CN puts the caption's kind in between, as in #enc#0.
_NUMBER = r"(?:\.\d+)?(?:#[a-z]+)?#\d+"
_CAPTION_NUMBER = re.compile(_NUMBER + "$")
_NAME = r"[^\t|,;\"]+?\.(?:{})".format("|".join(sorted(s[1:] for s in IMAGE_SUFFIXES)))
_NUMBERED_LINE = re.compile(rf"\s*({_NAME}{_NUMBER}) +(?![ \t,;|])(.*)", re.IGNORECASE)
_BARRED_LINE = re.compile(rf"\s*({_NAME}(?:{_NUMBER})?)\s*\|\s*(?:\d+\s*\||\d+\s{{2,}})?(.*)", re.IGNORECASE)
_FLICKR_SPLITS = {"train": "trainImages", "valid": "devImages", "test": "testImages"}
_IMAGE = "(image|img|photo|picture|file)(file)?(name|path|id)?|path|name|jpg|png"
# In order of preference: a set with `sentences_raw` has its tokens under `sentences`.
_CAPTIONS = "sentencesraw captions? sentences? descriptions? comments? texts?|txt raw|alttext"


def read_listings(source: CaptionSource) -> tuple[Iterator[Listing], Marks]:
    """The listings with plain captions, and what was undone to make them so, such as <start> and <end>."""
    listings = read_synthetic(source.images) if source.synthetic else _as_written(source)
    sample = list(islice(listings, _SAMPLE_LISTINGS))
    marks, listings = Marks.of([text for one in sample for text in one.captions]), chain(sample, listings)
    plain = (replace(one, captions=[marks.undo(text, "en") for text in one.captions]) for one in listings)
    return plain if marks else listings, marks


def _as_written(source: CaptionSource) -> Iterator[Listing]:
    finder, files = ImageFinder(Path(source.root)), map(Path, source.files)
    if source.kind == "karpathy":  # whose subset is chosen before any image is looked for
        listed = (one for file in files for one in karpathy_listings(file, source.limit))
        return (replace(one, image=finder.find(one.name, "", "images")) for one in listed)
    readers = {"coco": _read_coco, "table": _read_table, "huggingface": _read_shard, "sidecar": _read_beside}
    listings = (listing for file in files for listing in readers[source.kind](file, finder))
    return listings if source.limit is None else iter(choose_subset(list(listings), source.limit))


@contextmanager
def _expecting(path: Path, form: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise DataError(f"{path} is not {form}: an entry lacks {error}") from None
    except (TypeError, AttributeError) as error:
        raise DataError(f"{path} is not {form}: {error}") from None


def _text(value: Any) -> str:
    if value is not None and not isinstance(value, str):
        raise TypeError(f"expected text, found {value!r:.60}")
    return value or ""


def _whole_number(value: Any) -> int | None:
    """An image's id, where it is one that COCO's tools would accept."""
    digits = re.fullmatch(r"([0-9]{1,18})(\.0+)?", str(value))  # pandas writes 42 as 42.0
    return int(digits[1]) if digits else None


def _sentence(entry: dict[str, Any]) -> str:
    return " ".join(entry["tokens"]) if "tokens" in entry and "raw" not in entry else _text(entry["raw"])


def karpathy_listings(path: Path, limit: int | None = None) -> list[Listing]:
    """The file's entries, each named by its path from COCO's root and not yet looked for."""
    listings = []
    with _expecting(path, "a Karpathy split file"):
        for image in read_json(path)["images"]:
            split = split_named(image["split"])
            if split is None:
                raise DataError(f"{path}: unknown split {image['split']!r}; use train, restval, val or test")
            parts = _text(image.get("filepath")), _text(image["filename"])
            name = "/".join(part for part in parts if part)
            captions = [_sentence(sentence) for sentence in image["sentences"]]
            image_id = _whole_number(image.get("cocoid", image.get("imgid")))
            listings.append(Listing(name, None, captions, split, image_id))
    return listings if limit is None else choose_subset(listings, limit)


def _read_coco(path: Path, finder: ImageFinder) -> Iterator[Listing]:
    """One annotation file. Its name, such as captions_val2017.json, gives the split and the image folder."""
    named = re.search(r"(?<![a-z])(train|valid|val|test)(\d{4})?(?![a-z])", path.name.lower())
    folder, split = (named[0], split_named(named[1])) if named else ("", None)
    listings: dict[str, Listing] = {}
    with _expecting(path, "a COCO captions file"):
        content = read_json(path)
        for image in content["images"]:
            name = _text(image["file_name"])
            found, image_id = finder.find(name, folder, Path("images", folder)), _whole_number(image["id"])
            listing = Listing(f"{folder}/{name}" if folder else name, found, [], split, image_id)
            if listings.setdefault(str(image["id"]).removesuffix(".0"), listing).name != listing.name:
                raise DataError(f"{path} gives the id {image['id']!r} to two images; one is {name!r}")
        for annotation in content["annotations"]:
            key = str(annotation["image_id"]).removesuffix(".0")
            unlisted = Listing(f"image {key} of {path.name}", None, [], split)
            listings.setdefault(key, unlisted).add([_text(annotation["caption"])], annotation)
    yield from listings.values()


def _read_beside(folder: Path, finder: ImageFinder) -> Iterator[Listing]:
    """Each line of an image's own text file is a caption. A blank stands for none, so that it is counted."""
    for image, text in sidecars(folder).items():
        captions = [line for line in read_lines(text) if line.strip()] if text else []
        split = None if image.parent == folder else split_named(image.relative_to(folder).parts[0])
        yield Listing(path_from(finder.root, image), image, captions or [""], split)


def _read_shard(path: Path, finder: ImageFinder) -> Iterator[Listing]:
    """Hugging Face's Parquet or Arrow. A row has an image and one caption or several."""
    with open_columnar(path, 64) as (schema, _, batches):
        images, texts, file_split = *_columns(schema.names), split_in_name(path)
        if not (images and texts):
            raise DataError(f"{path} needs an image column and a caption column, but has {schema.names}")
        for record in (record for batch in batches for record in batch.to_pylist()):
            row = list(record.values())
            image_id = _whole_number(record.get("cocoid", record.get("image_id", record.get("img_id"))))
            cells = [row[column] for column in images]
            cells = [one.get("bytes") or one.get("path") if isinstance(one, dict) else one for one in cells]
            if content := next((cell for cell in cells if isinstance(cell, bytes)), None):
                # Stored file names need not be unique, and are often missing.
                digest = hashlib.sha256(content).hexdigest()[:12]
                listing = Listing(f"{digest}-{'image' if image_id is None else image_id}", content)
            else:
                listing = _listing(_image_name(cells), path, finder)
            listing.split, listing.image_id = split_named(str(record.get("split"))) or file_split, image_id
            yield listing.add([text for column in texts for text in _captions_in(row[column])], record)


def _image_name(cells: list[Any]) -> str:
    """Of a row's cells that may name its image, one with an extension does, and else the first."""
    names = (cell for cell in cells if cell and isinstance(cell, str))
    return _CAPTION_NUMBER.sub("", max(names, key=names_image, default=""))


def _listing(name: str, table: Path, finder: ImageFinder) -> Listing:
    found = finder.find(name, table.parent) if name else None
    return Listing(path_from(finder.root, found) if found else name, found)


def _read_table(path: Path, finder: ImageFinder) -> Iterator[Listing]:
    first_row, header = _header(path)
    (images, texts), file_split = _columns(header), split_in_name(path)
    listed = {name.strip(): s for file, s in split_lists(path.parent).items() for name in read_lines(file)}
    for number, row in enumerate(islice(_rows(path), first_row, None), first_row + 1):
        if not any(row) or row == header:
            continue
        if extra := list(filter(None, row[len(header) :])):  # a last caption whose commas were not quoted
            if texts != [len(header) - 1]:
                raise DataError(
                    f"{path}, row {number} has {len(row)} cells where {len(header)} are expected: "
                    "put quotation marks around captions that contain the separator"
                )
            row[texts[0]] = ", ".join([row[texts[0]], *extra])
        row += [""] * (len(header) - len(row))
        record = dict(zip(map(str.lower, header), row, strict=False))
        name, stated = _image_name([row[column] for column in images]), record.get("split")
        listing = _listing(name, path, finder)
        listing.split = split_named(stated) if stated else listed.get(name, file_split)
        if stated and not listing.split:
            raise DataError(f"{path}, row {number}: unknown split {stated!r}; use train, valid or test")
        yield listing.add([text for column in texts for text in _captions_in(row[column])], record)


def first_rows(path: Path) -> list[list[str]]:
    return list(islice(_rows(path), _SAMPLE_ROWS))


def _rows(path: Path) -> Iterator[list[str]]:
    """Rows of stripped cells. Flickr's spaced and barred files are not CSV: they quote nothing."""
    if plain_name(path).lower().endswith((".jsonl", ".json")):
        records = (record for _, record in json_records(path, '{"image": "dog.jpg", "caption": "A dog."}'))
        first = list(islice(records, _SAMPLE_ROWS))
        keys = list(dict.fromkeys(chain.from_iterable(first)))
        return chain([keys], ([_cell(record.get(key)) for key in keys] for record in chain(first, records)))
    sample = [line for line in islice(read_lines(path), _SAMPLE_ROWS) if line.strip()]
    for form in (_NUMBERED_LINE, _BARRED_LINE):
        matches = [match for line in sample if (match := form.fullmatch(line))]
        simple = not any(re.search(r"\S\t+\S|\|", match[2]) for match in matches)
        if simple and 2 * len(matches) > len(sample):
            lines = ((line, form.fullmatch(line)) for line in read_lines(path))
            return ([found[1], found[2].strip()] if found else [line.strip()] for line, found in lines)
    return ([cell.strip() for cell in row] for row in read_rows(path))


def _cell(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(_captions_in(value) or [""])
    return "" if value is None else str(value).strip()


def _header(path: Path) -> tuple[int, list[str]]:
    """How many rows come before the data, and the columns' names. Without names, their content tells them."""
    sample = first_rows(path)
    body = [row for row in sample if any(map(names_image, row)) and sum(map(bool, row)) > 1]
    first_row = sample.index(body[0]) if body else len(sample)
    for number, row in enumerate(sample[:first_row], 1):
        if is_header(row):
            return number, row
    header = [_column_name(list(filter(None, cells))) for cells in zip(*body, strict=False)]
    if "caption" not in header:
        header = ["caption" if name == "words" else name for name in header]
    if header.count("caption") != 1 or "image" not in header:
        raise DataError(
            f"cannot tell which columns of {path} hold the images' names and the captions: "
            'start it with a header that names them "image" and "caption"'
        )
    return first_row, header


def _column_name(cells: list[str]) -> str:
    if 2 * sum(map(names_image, cells)) > len(cells):
        return "image"
    if cells and all(map(split_named, cells)):
        return "split"
    if not any(any(map(str.isalpha, cell)) for cell in cells if cell.lower() not in ("true", "false")):
        return ""
    return "caption" if 2 * sum(" " in cell for cell in cells) > len(cells) else "words"


def names_image(cell: str) -> bool:
    return PurePosixPath(_CAPTION_NUMBER.sub("", cell)).suffix.lower() in IMAGE_SUFFIXES


def is_header(row: Sequence[str]) -> bool:
    return all(_columns(row))


def _columns(header: Sequence[str]) -> tuple[list[int], list[int]]:
    """The captions are in one column, or in a numbered family such as caption_0 to caption_4."""
    names = [re.sub(r"[\W_]", "", name.lower()) for name in header]

    def named(pattern: str) -> list[int]:
        return [column for column, name in enumerate(names) if re.fullmatch(pattern, name)]

    return named(_IMAGE), next(filter(None, (named(rf"({one})\d*") for one in _CAPTIONS.split())), [])


def _captions_in(cell: Any) -> list[str]:
    """A text, a list of them, or such a list as pandas writes it to CSV."""
    if isinstance(cell, str) and re.fullmatch(r"""\[\s*["'].*["']\s*\]""", cell, re.DOTALL):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return _captions_in(list(parse(cell)))
    if isinstance(cell, dict):
        return _captions_in(cell.get("raw", cell.get("caption")))
    if isinstance(cell, list):
        return [text for item in cell for text in _captions_in(item)]
    return [cell if isinstance(cell, str) else ""]


def split_lists(folder: Path) -> dict[Path, str]:
    """Flickr8k's lists of each split's images."""
    return {path: s for s, stem in _FLICKR_SPLITS.items() for path in folder.glob(f"Flickr*.{stem}.txt")}


def split_in_name(path: Path) -> str | None:
    """The split that a file's name, or else its folder's, stands for."""
    splits = set(splits_in(path.name))
    return splits.pop() if len(splits) == 1 else split_named(path.parent.name)
