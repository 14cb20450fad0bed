"""Readers for COCO's annotation files and for Karpathy and Fei-Fei's split file."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from datamodules.captions.finder import ImageFinder
from datamodules.captions.source import Listing, choose_subset
from datamodules.captions.tables import is_flagged
from datamodules.errors import DataError
from datamodules.text.records import read_json
from datamodules.text.splits import split_named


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


def whole_number(value: Any) -> int | None:
    """An image's id, where it is one that COCO's tools would accept."""
    digits = re.fullmatch(r"([0-9]{1,18})(\.0+)?", str(value))  # pandas writes 42 as 42.0
    return int(digits[1]) if digits else None


def _key(image_id: Any) -> str:
    return str(image_id).removesuffix(".0")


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
            image_id = whole_number(image.get("cocoid", image.get("imgid")))
            listings.append(Listing(name, None, captions, split, image_id))
    return listings if limit is None else choose_subset(listings, limit)


def read_karpathy(path: Path, finder: ImageFinder, limit: int | None = None) -> Iterator[Listing]:
    for listing in karpathy_listings(path, limit):
        listing.image = finder.find(listing.name, "", "images")
        yield listing


def read_coco(path: Path, finder: ImageFinder) -> Iterator[Listing]:
    """One annotation file. Its name, such as captions_val2017.json, gives the split and the image folder."""
    named = re.search(r"(?<![a-z])(train|valid|val|test)(\d{4})?(?![a-z])", path.name.lower())
    folder, split = (named[0], split_named(named[1])) if named else ("", None)
    listings: dict[str, Listing] = {}
    with _expecting(path, "a COCO captions file"):
        content = read_json(path)
        for image in content["images"]:
            name = _text(image["file_name"])
            found = finder.find(name, folder, Path("images", folder))
            listing = Listing(
                f"{folder}/{name}" if folder else name, found, [], split, whole_number(image["id"])
            )
            if listings.setdefault(_key(image["id"]), listing).name != listing.name:
                raise DataError(f"{path} gives the id {image['id']!r} to two images; one is {name!r}")
        for annotation in content["annotations"]:
            key = _key(annotation["image_id"])
            unlisted = Listing(f"image {key} of {path.name}", None, [], split)
            listings.setdefault(key, unlisted).add([_text(annotation["caption"])], is_flagged(annotation))
    yield from listings.values()
