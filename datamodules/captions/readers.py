"""A reader for each form of caption set, and the fingerprint of what they yield."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from datamodules.captions.images import ImageFinder, path_from, sidecars
from datamodules.captions.ptb import beyond_official
from datamodules.captions.source import CaptionSource, Listing, choose_subset
from datamodules.captions.synthetic import read_synthetic
from datamodules.captions.tables import (
    caption_columns,
    caption_texts,
    image_columns,
    read_table,
    split_in_name,
)
from datamodules.errors import DataError
from datamodules.storage.prepared import unchanged
from datamodules.text.lines import read_lines
from datamodules.text.marks import Marks
from datamodules.text.names import SPLITS, split_named
from datamodules.text.tables import open_columnar, read_json

_HASH_WHOLE_BYTES = 2**30
_SAMPLE_BYTES = 4096
_SAMPLE_LISTINGS = 300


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


def _read_karpathy(path: Path, finder: ImageFinder, limit: int | None = None) -> Iterator[Listing]:
    for listing in karpathy_listings(path, limit):
        listing.image = finder.find(listing.name, "", "images")
        yield listing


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


def _read_shard(path: Path, finder: ImageFinder) -> Iterator[Listing]:
    """Hugging Face's Parquet or Arrow. A row has an image and one caption or several."""
    file_split = split_in_name(path)
    with open_columnar(path, 64) as (schema, _, batches):
        images, texts = image_columns(schema.names), caption_columns(schema.names)
        if not (images and texts):
            raise DataError(f"{path} needs an image column and a caption column, but has {schema.names}")
        for row in (row for batch in batches for row in batch.to_pylist()):
            values = list(row.values())
            name, image = _shard_image([values[column] for column in images], path, finder)
            image_id = _whole_number(row.get("cocoid", row.get("image_id", row.get("img_id"))))
            if isinstance(image, bytes):  # Stored file names need not be unique, and are often missing.
                name = f"{hashlib.sha256(image).hexdigest()[:12]}-{'image' if image_id is None else image_id}"
            listing = Listing(name, image, [], split_named(str(row.get("split"))) or file_split, image_id)
            yield listing.add([text for column in texts for text in caption_texts(values[column])], row)


def _shard_image(cells: list[Any], path: Path, finder: ImageFinder) -> tuple[str, Path | bytes | None]:
    for cell in cells:
        content = cell.get("bytes") if isinstance(cell, dict) else cell
        if isinstance(content, bytes):
            return "", content
    given = [cell.get("path") if isinstance(cell, dict) else cell for cell in cells]
    names = [name for name in given if isinstance(name, str) and name]
    for name in names:
        if found := finder.find(name, path.parent):
            return path_from(finder.root, found), found
    return (names[0] if names else f"an image of {path.name}"), None


def _read_sidecars(folder: Path, finder: ImageFinder) -> Iterator[Listing]:
    """Each line of an image's own text file is a caption. A blank stands for none, so that it is counted."""
    for image, text in sidecars(folder).items():
        captions = [line for line in read_lines(text) if line.strip()] if text else []
        split = None if image.parent == folder else split_named(image.relative_to(folder).parts[0])
        yield Listing(path_from(finder.root, image), image, captions or [""], split)


_READERS = {"coco": _read_coco, "table": read_table, "huggingface": _read_shard, "sidecar": _read_sidecars}


def read_listings(source: CaptionSource) -> tuple[Iterator[Listing], Marks]:
    """The listings with plain captions, and what was undone to make them so, such as <start> and <end>."""
    listings = _as_written(source)
    sample = list(islice(listings, _SAMPLE_LISTINGS))
    marks, listings = Marks.of([text for one in sample for text in one.captions]), chain(sample, listings)
    plain = (replace(one, captions=[marks.undo(text, "en") for text in one.captions]) for one in listings)
    return plain if marks else listings, marks


def _as_written(source: CaptionSource) -> Iterator[Listing]:
    if source.kind == "synthetic":
        return read_synthetic(source.images)
    finder = ImageFinder(Path(source.root))
    if source.kind == "karpathy":  # A subset need not look for the other images.
        return (one for file in source.files for one in _read_karpathy(Path(file), finder, source.limit))
    listings = (listing for file in source.files for listing in _READERS[source.kind](Path(file), finder))
    return listings if source.limit is None else iter(choose_subset(list(listings), source.limit))


def identified(source: CaptionSource) -> CaptionSource:
    """The source with its images counted and its fingerprint taken."""
    digest = hashlib.sha256(source.kind.encode())
    names, found, budget = set(), set(), _HASH_WHOLE_BYTES
    contents: dict[str, set[bytes]] = {split: set() for split in SPLITS}
    listings, marks = read_listings(source)
    for listing in listings:
        image = listing.image
        place = path_from(source.root, image) if isinstance(image, Path) else image is None
        digest.update(
            ascii((listing.name, place, listing.split, listing.image_id, listing.captions)).encode()
        )
        if any(map(beyond_official, listing.captions)):
            digest.update(b"tokens 2")  # so that a store with the official tokens of such text is not reused
        names.add(listing.name)
        if image is None or listing.name in found:
            continue
        found.add(listing.name)
        # Every command takes the fingerprint, and reading all of COCO would cost minutes each time.
        content = image if isinstance(image, bytes) else _file_content(image, whole=budget > 0)
        budget -= len(content)
        digest.update(content_digest := hashlib.sha256(content).digest())
        contents[listing.split or "train"].add(content_digest)
    copies = contents["train"] & (contents["valid"] | contents["test"])
    if copies and all(contents.values()) and not source.as_published:
        digest.update(b"copies dropped")  # so that a store that trained on them is not reused
    if not names:
        raise DataError(f"{source.files[0]} lists no captioned images")
    if not found:
        raise DataError(
            f"no image that {source.files[0]} lists, such as {max(names)!r}, is under {source.root}: "
            "give the folder of images as a second path"
        )
    notes = (*source.notes, marks.note(source.name)) if marks else source.notes
    return replace(source, fingerprint=digest.hexdigest(), images=len(names), notes=notes)


def caption_files(source: CaptionSource) -> list[Path]:
    if source.kind != "sidecar":
        return [Path(file) for file in source.files]
    return [text for folder in source.files for text in sidecars(Path(folder)).values() if text]


def unchanged_captions(source: CaptionSource) -> AbstractContextManager[None]:
    """Refuses the block's work unless the captions and images that it read are those of the fingerprint."""
    images = (listing.image for listing in _as_written(source) if isinstance(listing.image, Path))
    return unchanged(
        source.name,
        [*caption_files(source), *dict.fromkeys(images if source.files else ())],
        lambda: source.synthetic or identified(source).fingerprint == source.fingerprint,
    )


def _file_content(path: Path, whole: bool) -> bytes:
    """The file, or just its size and its end."""
    try:
        with path.open("rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            if whole and size < _HASH_WHOLE_BYTES:
                return stream.read()
            stream.seek(max(size - _SAMPLE_BYTES, 0))
            return b"%d " % size + stream.read()
    except OSError:  # Preparation names and counts it.
        return b""
