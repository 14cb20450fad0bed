"""A caption set as checked images in three splits, and the folder that is prepared from them."""

import hashlib
import json
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from datamodules.captions.discovery import caption_files, unchanged_captions
from datamodules.captions.images import IMAGE_SUFFIXES, decode_image, path_from
from datamodules.captions.ptb import ptb_tokenize
from datamodules.captions.readers import read_listings, split_lists
from datamodules.captions.source import CaptionSource, Listing, complete_splits
from datamodules.errors import DataError
from datamodules.storage.passes import progress
from datamodules.storage.prepared import FORMAT, Sentences, mapped_column, prepare_once, read_info
from datamodules.storage.stored import file_sha256, write_atomically
from datamodules.text.lines import clean_line, unread_files
from datamodules.text.names import SPLITS
from datamodules.text.tokenizers import UNSPACED
from datamodules.text.vocabulary import Vocabulary, WordVocabulary, load_vocabulary, unknown_warnings
from datamodules.tokens import SPECIAL_TOKENS, UNK

INFO_FILE, _LOCATION_FILE = "info.json", "location.json"
_NEW_LOCATION_FILE = ".location.json"  # hidden, because a finished job's outputs must never change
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


class CaptionedImage(NamedTuple):
    path: Path
    name: str
    image_id: int  # the data set's own if every image has a different one, else a running number
    captions: list[str]  # untokenised


class PreparedCaptions:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).absolute()
        self.info = read_info(self.folder / INFO_FILE, "fingerprint", "captions")

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return load_vocabulary(self.folder, "target")

    def images(self, split: str) -> list[CaptionedImage]:
        """In order of name, each with all its captions."""
        root, stored = Path(self._root()), read_info(self.folder / f"{split}.images.json", "images")
        return [
            CaptionedImage((self.folder if inside else root) / path, name, image_id, captions)
            for path, inside, name, image_id, captions in stored["images"]
        ]

    def pairs(self, split: str) -> tuple[np.ndarray, Sentences]:
        """For each caption, the row of its image in `images(split)`, and its token ids."""
        place = self.folder / f"{split}.arrow", self.info["captions"][split]
        return mapped_column(*place, "image_row").to_numpy().astype(np.int64), Sentences(*place, "target")

    def follow(self, source: CaptionSource) -> None:
        """Find the images where `source` has them: the same content may have moved since it was prepared."""
        if source.fingerprint != self.info["fingerprint"]:
            raise DataError(f"{self.folder} was prepared from other data than {source.name}")
        if self._root() != source.root:
            _write_json(self.folder / _NEW_LOCATION_FILE, {"root": source.root})

    def _root(self) -> str:
        moved = self.folder / _NEW_LOCATION_FILE
        return read_info(moved if moved.exists() else self.folder / _LOCATION_FILE, "root")["root"]


def describe_captions(source: CaptionSource) -> dict[str, Any]:
    """What would be read. Every image is checked, and nothing is left on disk."""
    with tempfile.TemporaryDirectory() as scratch:
        images, summary = collect(source, CaptionOptions.seed, Path(scratch), min(os.cpu_count() or 1, 8))
    lists = (path for file in source.files for path in split_lists(Path(file).parent))
    read = [*caption_files(source), *lists]
    unread = unread_files(Path(source.root), map(str, read)) if source.root else []
    return summary | {
        "pairs": sum(summary["captions"].values()),
        "files": list(source.files),
        "unread": [str(path) for path in unread if path.suffix.lower() not in IMAGE_SUFFIXES],
        "examples": [{"image": image.name, "caption": image.captions[0]} for image in images[:3]],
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
    import pyarrow as pa

    with unchanged_captions(source):
        images, summary = collect(source, options.seed, folder / "images", workers)
    for problem in summary["skipped"][:_SKIPPED_NAMED]:
        print(f"skipped: {problem}", file=sys.stderr)
    _write_json(folder / _LOCATION_FILE, {"root": source.root})
    pairs = {}
    for split in SPLITS:
        own = [image for image in images if image.split == split]
        pairs[split] = [(row, ptb_tokenize(text)) for row, one in enumerate(own) for text in one.captions]
        _write_json(folder / f"{split}.images.json", {"images": [_entry(one, source, folder) for one in own]})

    short = [pair for pair in pairs["train"] if len(pair[1]) <= options.max_words]
    if not short:
        raise DataError(f"every training caption has more than {options.max_words} words: raise max_words")
    if too_long := len(pairs["train"]) - len(short):
        summary["dropped"]["too long"] = too_long
    pairs["train"], words = short, [token for _, tokens in short for token in tokens]
    vocabulary = _vocabulary(words, options.min_count)
    vocabulary.save(folder, "target")

    schema = pa.schema({"image_row": pa.int32(), "target": pa.list_(pa.int32())})
    for split, listed in pairs.items():
        rows, ids = [row for row, _ in listed], [vocabulary.lookup(tokens) for _, tokens in listed]
        with pa.ipc.new_stream(str(folder / f"{split}.arrow"), schema) as writer:
            writer.write_table(pa.table([rows, ids], schema=schema))
    unknown, advice = vocabulary.lookup(words).count(UNK), "Lower data.min_count, or use more captions."
    return summary | {
        "captions": {split: len(pairs[split]) for split in SPLITS},
        "warnings": unknown_warnings(unknown / len(words), "training captions' tokens", advice),
        "vocabulary_size": len(vocabulary),
        "mean_words": len(words) / len(short),
    }


def _entry(image: Listing, source: CaptionSource, folder: Path) -> list[Any]:
    """Its path, whether that starts from the prepared folder, and its name, id and captions."""
    assert isinstance(image.image, Path)
    inside = image.image.parent == folder / "images"
    path = path_from(folder if inside else source.root, image.image)
    return [path, inside, image.name, image.image_id, image.captions]


def _write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, **content}))


def _vocabulary(tokens: list[str], min_count: int) -> WordVocabulary:
    counts = Counter(token for token in tokens if token not in SPECIAL_TOKENS)
    words = sorted((w for w in counts if counts[w] >= min_count), key=lambda word: (-counts[word], word))
    if not words:
        raise DataError(f"no word occurs {min_count} times in the training captions: lower min_count")
    return WordVocabulary(words, "en", "characters" if any(map(UNSPACED.match, words)) else "whitespace")


def collect(
    source: CaptionSource, seed: int, image_folder: Path, workers: int
) -> tuple[list[Listing], dict[str, Any]]:
    """The usable images, and a summary. Any that are drawn or inside another file go to `image_folder`."""
    dropped: Counter[str] = Counter()
    listed = _merged(read_listings(source)[0], image_folder, dropped)
    if len(listed) < len(SPLITS) and dropped.total():
        raise DataError(
            f"only {len(listed)} images have a caption: "
            f"{dropped.total():,} captions in {source.files[0]} are empty or {_FLAGGED}"
        )
    kept, skipped = _usable(listed, workers, dropped)
    splits, notes = complete_splits([one.digest for one in kept], [one.split for one in kept], seed)
    has_ids = len({one.image_id for one in kept} - {None}) == len(kept)
    if not has_ids and any(one.image_id is not None for one in kept):
        notes.append("Some image ids are missing or repeated, so results number the images in order of name.")
    for number, (image, split) in enumerate(zip(kept, splits, strict=True)):
        image.split, image.image_id = split, image.image_id if has_ids else number
    held_out = {one.digest for one in kept if one.split != "train"}
    copies = {one.name: len(one.captions) for one in kept if one.split == "train" and one.digest in held_out}
    if copies and source.as_published:
        notes.append(f"The published splits train on {len(copies):,} copies of held-out images.")
    elif copies:
        kept = [one for one in kept if one.name not in copies]
        dropped["copy of a held-out image"] = sum(copies.values())
        if not any(one.split == "train" for one in kept):
            raise DataError("every training image is a copy of a validation or test image")
    if dropped[_FLAGGED]:
        notes.append(f"{dropped[_FLAGGED]:,} captions are {_FLAGGED} by the data set, and were left out.")
    if lost := len(skipped):
        notes.append(f"{lost:,} of {len(listed):,} images were missing or unreadable, and were skipped.")
    # The SHA-256 is of the images' bytes and their captions, whatever their names, order or form of file.
    pairs = sorted(f"{one.digest}\t{caption}\n" for one in kept for caption in one.captions)
    counts = {split: [len(one.captions) for one in kept if one.split == split] for split in SPLITS}
    return kept, {
        "name": source.name,
        "kind": source.kind,
        "synthetic": source.synthetic,
        "sha256": hashlib.sha256("".join(pairs).encode()).hexdigest(),
        "sizes": {split: len(counts[split]) for split in SPLITS},
        "captions": {split: sum(counts[split]) for split in SPLITS},
        "dropped": dict(+dropped),
        "skipped": skipped,
        "notes": [*source.notes, *notes],
        "warnings": [],
    }


def _merged(listings: Iterable[Listing], image_folder: Path, dropped: Counter[str]) -> list[Listing]:
    """One listing for each name, in order of name, less those without a caption."""
    by_name: dict[str, Listing] = {}
    for listing in listings:
        if listing.name not in by_name:
            path = _stored(listing.image, image_folder) if isinstance(listing.image, bytes) else listing.image
            by_name[listing.name] = replace(listing, image=path, captions=[])
        merged = by_name[listing.name]
        if listing.split and merged.split not in (None, listing.split):
            raise DataError(
                f"the image {listing.name!r} is in two splits, {merged.split} and {listing.split}: "
                "keep all of an image's captions in one split"
            )
        captions = list(filter(ptb_tokenize, map(clean_line, listing.captions)))
        merged.split, merged.captions = merged.split or listing.split, merged.captions + captions
        dropped.update({_FLAGGED: listing.flagged, "empty caption": len(listing.captions) - len(captions)})
    return [by_name[name] for name in sorted(by_name) if by_name[name].captions]


def _stored(content: bytes, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / (hashlib.sha256(content).hexdigest()[:24] + _MAGIC_SUFFIXES.get(content[:2], ""))
    path.write_bytes(content)
    return path


def _usable(listed: list[Listing], workers: int, dropped: Counter[str]) -> tuple[list[Listing], list[str]]:
    """The images that decode, with their digests, and a sentence on each of the others."""
    skipped = []
    with ThreadPoolExecutor(max(workers, 1)) as pool, progress("Checking", len(listed), "images") as bar:
        for listing, problem in zip(listed, pool.map(_check, listed), strict=True):
            bar.update()
            if problem:
                dropped["unreadable image" if listing.image else "missing image"] += len(listing.captions)
                skipped.append(problem)
    kept = [listing for listing in listed if listing.digest]
    if len(skipped) > max(ALWAYS_SKIPPABLE, MAX_SKIPPED_SHARE * len(listed)) or (skipped and len(kept) < 3):
        raise DataError(
            f"{len(skipped):,} of {len(listed):,} images cannot be used, too many to skip (the limit is "
            f"{MAX_SKIPPED_SHARE:.0%}, or {ALWAYS_SKIPPABLE} images): {'; '.join(skipped[:3])}"
        )
    return kept, skipped


def _check(listing: Listing) -> str | None:
    """Take the image's digest, or say what is wrong with it."""
    if not isinstance(listing.image, Path):
        return f"{listing.name!r} was not found"
    try:
        decode_image(listing.image, repr(listing.name), rough=True)
    except DataError as error:
        return str(error)
    listing.digest = file_sha256(listing.image)
    return None
