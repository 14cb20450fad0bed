"""Gathers a caption set into checked images, and prepares a folder of them or says what it would hold."""

import hashlib
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from datamodules.captions.images import IMAGE_SUFFIXES, decode_image, path_from
from datamodules.captions.prepared import INFO_FILE, LOCATION_FILE, PreparedCaptions, write_json, write_pairs
from datamodules.captions.ptb import ptb_tokenize
from datamodules.captions.readers import caption_files, read_listings, unchanged_captions
from datamodules.captions.source import CaptionSource, Listing, complete_splits
from datamodules.captions.tables import split_lists
from datamodules.errors import DataError
from datamodules.storage.checksums import file_sha256
from datamodules.storage.prepared import prepare_once
from datamodules.storage.progress import progress
from datamodules.text.lines import clean_line, unread_files
from datamodules.text.names import SPLITS
from datamodules.text.tokenizers import UNSPACED
from datamodules.text.vocabulary import WordVocabulary, unknown_warnings
from datamodules.tokens import SPECIAL_TOKENS, UNK

_SKIPPED_NAMED = 20
_FLAGGED = "flagged as rejected or precanned"
MAX_SKIPPED_SHARE = 0.05
ALWAYS_SKIPPABLE = 5  # images, so that one bad file does not stop a small collection

_MAGIC_SUFFIXES = {b"\xff\xd8": ".jpg", b"\x89P": ".png", b"RI": ".webp", b"GI": ".gif"}


@dataclass(frozen=True)
class CaptionOptions:
    min_count: int = 5  # A word enters the vocabulary if the training captions use it this often.
    max_words: int = 50  # Longer training captions are dropped; held-out ones never are.
    seed: int = 1  # Draws the splits, where the data does not come with them.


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


def describe_captions(source: CaptionSource) -> dict[str, Any]:
    """What would be read. Every image is checked, and nothing is left on disk."""
    with tempfile.TemporaryDirectory() as scratch:
        collection = collect(source, CaptionOptions.seed, Path(scratch), min(os.cpu_count() or 1, 8))
    summary = _summary(source, collection)
    lists = (path for file in source.files for path in split_lists(Path(file).parent))
    read = [*caption_files(source), *lists]
    unread = unread_files(Path(source.root), map(str, read)) if source.root else []
    examples = [{"image": photo.name, "caption": photo.captions[0]} for photo in collection.photographs[:3]]
    return {
        **summary,
        "pairs": sum(summary["captions"].values()),
        "files": list(source.files),
        "unread": [str(path) for path in unread if path.suffix.lower() not in IMAGE_SUFFIXES],
        "examples": examples,
    }


def prepare_captions(
    source: CaptionSource, options: CaptionOptions, folder: str | Path, workers: int = 1
) -> dict[str, Any]:
    """Fill `folder` for PreparedCaptions, unless it already holds this set. Returns its info."""
    identity = {"fingerprint": source.fingerprint, "options": asdict(options)}
    build = partial(_build, source, options, workers)
    info = prepare_once(Path(folder).absolute() / INFO_FILE, identity, build)
    PreparedCaptions(folder).follow(source)
    return info


def _build(source: CaptionSource, options: CaptionOptions, workers: int, folder: Path) -> dict[str, Any]:
    with unchanged_captions(source):
        collection = collect(source, options.seed, folder / "images", workers)
    for problem in collection.skipped[:_SKIPPED_NAMED]:
        print(f"skipped: {problem}", file=sys.stderr)

    by_split = {split: [one for one in collection.photographs if one.split == split] for split in SPLITS}
    pairs = {
        split: [(row, tokens) for row, photo in enumerate(photographs) for tokens in photo.tokens]
        for split, photographs in by_split.items()
    }
    short = [pair for pair in pairs["train"] if len(pair[1]) <= options.max_words]
    if not short:
        raise DataError(f"every training caption has more than {options.max_words} words: raise max_words")
    collection.dropped["too long"] = len(pairs["train"]) - len(short)
    pairs["train"] = short
    vocabulary = _vocabulary([tokens for _, tokens in short], options.min_count)
    vocabulary.save(folder, "target")

    for split, photographs in by_split.items():
        rows = [row for row, _ in pairs[split]]
        write_pairs(folder, split, rows, [vocabulary.lookup(tokens) for _, tokens in pairs[split]])
        images = []
        for photo in photographs:
            assert photo.path is not None
            inside = photo.path.parent == folder / "images"
            path = path_from(folder if inside else source.root, photo.path)
            images.append([path, inside, photo.name, photo.image_id, photo.captions])
        write_json(folder / f"{split}.images.json", {"images": images})
    write_json(folder / LOCATION_FILE, {"root": source.root})
    summary = _summary(source, collection)
    ids = vocabulary.lookup(token for _, tokens in short for token in tokens)
    advice = "Lower data.min_count, or use more captions."
    summary["warnings"] += unknown_warnings(ids.count(UNK) / len(ids), "training captions' tokens", advice)
    return {
        **summary,
        "captions": {split: len(pairs[split]) for split in SPLITS},
        "vocabulary_size": len(vocabulary),
        "mean_words": sum(len(tokens) for _, tokens in short) / len(short),
    }


def _summary(source: CaptionSource, collection: Collection) -> dict[str, Any]:
    """The SHA-256 is of the images' bytes and their captions, whatever their names, order or form of file."""
    photographs = collection.photographs
    pairs = sorted(f"{photo.digest}\t{caption}\n" for photo in photographs for caption in photo.captions)
    counts = {split: [len(one.captions) for one in photographs if one.split == split] for split in SPLITS}
    return {
        "name": source.name,
        "kind": source.kind,
        "synthetic": source.synthetic,
        "sha256": hashlib.sha256("".join(pairs).encode()).hexdigest(),
        "sizes": {split: len(counts[split]) for split in SPLITS},
        "captions": {split: sum(counts[split]) for split in SPLITS},
        "dropped": dict(+collection.dropped),
        "skipped": collection.skipped,
        "notes": collection.notes,
        "warnings": [],
    }


def _vocabulary(captions: list[list[str]], min_count: int) -> WordVocabulary:
    counts = Counter(token for tokens in captions for token in tokens if token not in SPECIAL_TOKENS)
    words = sorted((w for w in counts if counts[w] >= min_count), key=lambda word: (-counts[word], word))
    if not words:
        raise DataError(f"no word occurs {min_count} times in the training captions: lower min_count")
    return WordVocabulary(words, "en", "characters" if any(map(UNSPACED.match, words)) else "whitespace")


def collect(source: CaptionSource, seed: int, image_folder: Path, workers: int) -> Collection:
    """Images that come inside another file, or are drawn, are written to `image_folder`."""
    dropped: Counter[str] = Counter()
    listed = _merged(read_listings(source)[0], image_folder, dropped)
    if len(listed) < len(SPLITS) and dropped.total():
        raise DataError(
            f"only {len(listed)} images have a caption: "
            f"{dropped.total():,} captions in {source.files[0]} are empty or {_FLAGGED}"
        )
    kept, skipped = [], []
    with ThreadPoolExecutor(max(workers, 1)) as pool, progress("Checking", len(listed), "images") as advance:
        for photograph, problem in zip(listed, pool.map(_check, listed), strict=True):
            advance(1)
            if problem is None:
                kept.append(photograph)
            else:
                reason = "unreadable image" if photograph.path else "missing image"
                dropped[reason] += len(photograph.captions)
                skipped.append(problem)
    if len(skipped) > max(ALWAYS_SKIPPABLE, MAX_SKIPPED_SHARE * len(listed)) or (skipped and len(kept) < 3):
        raise DataError(
            f"{len(skipped):,} of {len(listed):,} images cannot be used, too many to skip (the limit is "
            f"{MAX_SKIPPED_SHARE:.0%}, or {ALWAYS_SKIPPABLE} images): {'; '.join(skipped[:3])}"
        )
    splits, notes = complete_splits([photo.digest for photo in kept], [photo.split for photo in kept], seed)
    has_ids = len({photo.image_id for photo in kept} - {None}) == len(kept)
    if not has_ids and any(photo.image_id is not None for photo in kept):
        notes.append("Some image ids are missing or repeated, so results number the images in order of name.")
    for number, (photograph, split) in enumerate(zip(kept, splits, strict=True)):
        photograph.split = split
        photograph.image_id = photograph.image_id if has_ids else number
    held_out = {photo.digest for photo in kept if photo.split != "train"}
    copies = {photo.name: photo for photo in kept if photo.split == "train" and photo.digest in held_out}
    if copies and source.as_published:
        notes.append(f"The published splits train on {len(copies):,} copies of held-out images.")
    elif copies:
        kept = [photo for photo in kept if photo.name not in copies]
        dropped["copy of a held-out image"] = sum(len(photo.captions) for photo in copies.values())
        if not any(photo.split == "train" for photo in kept):
            raise DataError("every training image is a copy of a validation or test image")
    if dropped[_FLAGGED]:
        notes.append(f"{dropped[_FLAGGED]:,} captions are {_FLAGGED} by the data set, and were left out.")
    if skipped:
        notes.append(
            f"{len(skipped):,} of {len(listed):,} images were missing or unreadable, and were skipped."
        )
    return Collection(kept, dropped, skipped, [*source.notes, *notes])


def _merged(listings: Iterable[Listing], image_folder: Path, dropped: Counter[str]) -> list[Photograph]:
    """One photograph for each name, in order of name, less those without a caption."""
    by_name: dict[str, Photograph] = {}
    for listing in listings:
        if listing.name not in by_name:
            path = _stored(listing.image, image_folder) if isinstance(listing.image, bytes) else listing.image
            by_name[listing.name] = Photograph(listing.name, path, listing.split, listing.image_id)
        photograph = by_name[listing.name]
        if listing.split and photograph.split not in (None, listing.split):
            raise DataError(
                f"the image {listing.name!r} is in two splits, {photograph.split} and {listing.split}: "
                "keep all of an image's captions in one split"
            )
        photograph.split = photograph.split or listing.split
        dropped[_FLAGGED] += listing.flagged
        for caption in map(clean_line, listing.captions):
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
