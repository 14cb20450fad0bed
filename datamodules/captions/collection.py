"""Gathering a source's listings into checked images, each with its captions and its split."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from datamodules.captions.images import decode_image
from datamodules.captions.ptb import ptb_tokenize
from datamodules.captions.reading import read_listings
from datamodules.captions.source import CaptionSource, Listing
from datamodules.captions.splits import complete_splits
from datamodules.checksums import file_sha256
from datamodules.errors import DataError
from datamodules.progress import progress
from datamodules.splits import SPLITS
from datamodules.text import clean_line

MAX_SKIPPED_SHARE = 0.05
ALWAYS_SKIPPABLE = 5  # images, so that one bad file does not stop a small collection

_MAGIC_SUFFIXES = {b"\xff\xd8": ".jpg", b"\x89P": ".png", b"RI": ".webp", b"GI": ".gif"}


@dataclass
class Photograph:
    name: str
    path: Path | None
    split: str | None
    image_id: int | None
    captions: list[str] = field(default_factory=list)
    tokens: list[list[str]] = field(default_factory=list)
    digest: str = ""


@dataclass
class Collection:
    photographs: list[Photograph]
    dropped: Counter[str]  # captions, by reason
    skipped: list[str]  # a sentence on each image that could not be used
    notes: list[str]

    def sha256(self) -> str:
        """Of the images' bytes and their captions, whatever their names, order or form of file."""
        pairs = sorted(f"{one.digest}\t{caption}\n" for one in self.photographs for caption in one.captions)
        return hashlib.sha256("".join(pairs).encode()).hexdigest()


def collect(source: CaptionSource, seed: int, image_folder: Path, workers: int) -> Collection:
    """Images that come inside another file, or are drawn, are written to `image_folder`."""
    dropped: Counter[str] = Counter()
    listed = _merged(read_listings(source), image_folder, dropped)
    if len(listed) < len(SPLITS) and dropped:
        raise DataError(
            f"only {len(listed)} images have a caption: "
            f"{dropped.total():,} captions in {source.files[0]} are empty"
        )
    kept, skipped = [], []
    with ThreadPoolExecutor(max(workers, 1)) as pool, progress("Checking", len(listed), "images") as advance:
        for photograph, problem in zip(listed, pool.map(_check, listed), strict=True):
            advance(1)
            if problem is None:
                kept.append(photograph)
            else:
                dropped["unreadable image" if photograph.path else "missing image"] += len(
                    photograph.captions
                )
                skipped.append(problem)
    if len(skipped) > max(ALWAYS_SKIPPABLE, MAX_SKIPPED_SHARE * len(listed)) or (skipped and len(kept) < 3):
        raise DataError(
            f"{len(skipped):,} of {len(listed):,} images cannot be used, too many to skip (the limit is "
            f"{MAX_SKIPPED_SHARE:.0%}, or {ALWAYS_SKIPPABLE} images): {'; '.join(skipped[:3])}"
        )
    splits, notes = complete_splits([one.digest for one in kept], [one.split for one in kept], seed)
    has_ids = len({one.image_id for one in kept} - {None}) == len(kept)
    if not has_ids and any(one.image_id is not None for one in kept):
        notes.append("Some image ids are missing or repeated, so results number the images in order of name.")
    for number, (photograph, split) in enumerate(zip(kept, splits, strict=True)):
        photograph.split = split
        photograph.image_id = photograph.image_id if has_ids else number
    trained_on = {one.digest for one in kept if one.split == "train"}
    if copies := sum(one.split != "train" and one.digest in trained_on for one in kept):
        notes.append(f"The data's own splits hold out {copies:,} images that are copies of training images.")
    if skipped:
        notes.append(
            f"{len(skipped):,} of {len(listed):,} images were missing or unreadable, and were skipped."
        )
    return Collection(kept, dropped, skipped, [*source.notes, *notes])


def _merged(listings: Iterable[Listing], image_folder: Path, dropped: Counter[str]) -> list[Photograph]:
    """One photograph for each name, in order of name, less those without a caption."""
    by_name: dict[str, Photograph] = {}
    for listing in listings:
        photograph = by_name.get(listing.name)
        if photograph is None:
            image = listing.image
            path = _stored(image, image_folder) if isinstance(image, bytes) else image
            photograph = by_name[listing.name] = Photograph(
                listing.name, path, listing.split, listing.image_id
            )
        if listing.split and photograph.split not in (None, listing.split):
            raise DataError(
                f"the image {listing.name!r} is in two splits, {photograph.split} and {listing.split}: "
                "keep all of an image's captions in one split"
            )
        photograph.split = photograph.split or listing.split
        for caption in listing.captions:
            caption = clean_line(caption)
            if tokens := ptb_tokenize(caption):
                photograph.captions.append(caption)
                photograph.tokens.append(tokens)
            else:
                dropped["empty caption"] += 1
    return [by_name[name] for name in sorted(by_name) if by_name[name].captions]


def _stored(content: bytes, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / (hashlib.sha256(content).hexdigest()[:24] + _MAGIC_SUFFIXES.get(content[:2], ""))
    path.write_bytes(content)
    return path


def _check(photograph: Photograph) -> str | None:
    """Take the image's digest, or say what is wrong with it."""
    if photograph.path is None:
        return f"{photograph.name!r} was not found"
    try:
        decode_image(photograph.path, repr(photograph.name), rough=True)
    except DataError as error:
        return str(error)
    photograph.digest = file_sha256(photograph.path)
    return None
