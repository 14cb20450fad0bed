"""Reader for Hugging Face caption sets on disk: Parquet shards, or the Arrow files of `save_to_disk`."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from datamodules.captions.coco_files import whole_number
from datamodules.captions.finder import ImageFinder
from datamodules.captions.source import Listing
from datamodules.captions.tables import (
    caption_columns,
    caption_texts,
    image_columns,
    is_flagged,
    split_in_name,
)
from datamodules.errors import DataError
from datamodules.text.records import open_columnar
from datamodules.text.splits import split_named

SHARD_SUFFIXES = frozenset({".parquet", ".arrow"})


def is_caption_shard(path: Path) -> bool:
    try:
        with open_columnar(path, 1) as (schema, _, _):
            names = schema.names
    except DataError:
        return False
    return bool(image_columns(names) and caption_columns(names))


def read_huggingface(path: Path, finder: ImageFinder) -> Iterator[Listing]:
    """A row holds one image with one caption or several; rows of the same image share an id or its bytes."""
    file_split = split_in_name(path)
    for row in _records(path):
        names, values = list(row), list(row.values())
        if not (image_columns(names) and caption_columns(names)):
            raise DataError(f"{path} needs an image column and a caption column, but has {', '.join(names)}")
        captions = [text for column in caption_columns(names) for text in caption_texts(values[column])]
        name, image = _image([values[column] for column in image_columns(names)], path, finder)
        image_id = whole_number(row.get("cocoid", row.get("image_id", row.get("img_id"))))
        if isinstance(image, bytes):
            # Stored file names need not be unique, and are often missing.
            name = f"{hashlib.sha256(image).hexdigest()[:12]}-{image_id if image_id is not None else 'image'}"
        split = split_named(str(row.get("split"))) or file_split
        listing = Listing(name, image, [], split, image_id)
        listing.add(captions, is_flagged(row))
        yield listing


def _image(cells: list[Any], path: Path, finder: ImageFinder) -> tuple[str, Path | bytes | None]:
    for cell in cells:
        content = cell.get("bytes") if isinstance(cell, dict) else cell
        if isinstance(content, bytes):
            return "", content
    given = [cell.get("path") if isinstance(cell, dict) else cell for cell in cells]
    names = [name for name in given if isinstance(name, str) and name]
    for name in names:
        if found := finder.find(name, path.parent):
            return finder.name_of(found), found
    return (names[0] if names else f"an image of {path.name}"), None


def _records(path: Path) -> Iterator[dict[str, Any]]:
    with open_columnar(path, 64) as (_, _, batches):
        for batch in batches:
            yield from batch.to_pylist()
