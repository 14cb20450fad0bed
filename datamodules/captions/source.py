"""What names a caption set, the record that its readers yield, and how its images are divided."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from datamodules.errors import DataError
from datamodules.text.names import SPLITS

MAX_HELD_OUT = 5000  # images in validation, and in test: the size of Karpathy's splits
_FLAG = re.compile(r"is[\W_]*(rejected|pre[\W_]*canned)\W*", re.IGNORECASE)


@dataclass(frozen=True)
class CaptionSource:
    """Where a caption set is and how to read it. Cheap to pass to another process."""

    name: str
    kind: str  # synthetic, karpathy, coco, table, huggingface or sidecar
    synthetic: bool = False
    notes: tuple[str, ...] = ()  # departures from the paper, as sentences
    fingerprint: str = ""  # of the content, wherever it lies
    files: tuple[str, ...] = ()  # those that hold the captions; for sidecar, the folders
    root: str = ""  # the folder under which images are looked for
    images: int = 0  # how many are listed, readable or not
    limit: int | None = None  # read a fixed subset of this many images
    as_published: bool = False  # a named set, which keeps any held-out image's copies in training

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "CaptionSource":
        return cls(**{**stored, "notes": tuple(stored["notes"]), "files": tuple(stored["files"])})


@dataclass
class Listing:
    """An image as its data set lists it. Listings with the same name are the same image."""

    name: str
    image: Path | bytes | None  # a file, a file's content, or None if it was not found
    captions: list[str] = field(default_factory=list)
    split: str | None = None
    image_id: int | None = None
    flagged: int = 0  # captions that the data set marks as unusable, which are not among `captions`
    digest: str = ""  # of the image, once it is checked

    def add(self, captions: list[str], record: Mapping[str, Any]) -> Self:
        """VizWiz's records flag spam, and its stock text about unusable pictures."""
        if any(str(value).lower() in ("true", "1") and _FLAG.fullmatch(key) for key, value in record.items()):
            self.flagged += len(captions)
        else:
            self.captions += captions
        return self


def _shuffled(keys: Iterable[str], seed: int) -> list[str]:
    """An order that depends on neither the order given nor the Python release."""
    return sorted(set(keys), key=lambda key: hashlib.sha256(f"{seed} {key!a}".encode()).digest())


def _held_out(images: int) -> int:
    return min(max(images // 10, 1), MAX_HELD_OUT)


def choose_subset(listings: Sequence[Listing], images: int) -> list[Listing]:
    """At most `images` listings, a tenth each for validation and test. Larger subsets hold smaller ones."""
    if images >= len(listings):
        return list(listings)
    names = {split: _shuffled((one.name for one in listings if one.split == split), 0) for split in SPLITS}
    test = names["test"][: _held_out(images)]
    valid = names["valid"][: 2 * _held_out(images) - len(test)]
    chosen = {*test, *valid, *names["train"][: images - len(test) - len(valid)]}
    return [listing for listing in listings if listing.name in chosen]


def complete_splits(
    digests: Sequence[str], given: Sequence[str | None], seed: int
) -> tuple[list[str], list[str]]:
    """Each image's split, and notes on those drawn here. Copies of one file are drawn together."""
    splits = [split or "train" for split in given]
    if set(splits) == set(SPLITS):
        return splits, []
    held = _shuffled((one for one, split in zip(digests, splits, strict=True) if split != "train"), seed)
    if "train" in splits and len(held) >= 2:
        pool, count = held, min((len(held) + 1) // 2, MAX_HELD_OUT)
        origin = "the data's one held-out split"
    else:
        pool = _shuffled(digests, seed)
        count, origin = _held_out(len(pool)), "all the images"
        if len(pool) < len(SPLITS):
            raise DataError(f"only {len(pool)} different usable images: each of the three splits needs one")
    drawn = dict.fromkeys(pool[:count], "test") | dict.fromkeys(pool[count : 2 * count], "valid")
    splits = [drawn.get(digest, "train") for digest in digests]
    note = (
        f"The {splits.count('valid'):,} validation and {splits.count('test'):,} test images were drawn from "
        f"{origin} with seed {seed}; the rest are trained on."
    )
    return splits, [note]
