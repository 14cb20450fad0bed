"""Turning a caption source into a prepared folder, or saying what such a folder would hold."""

import os
import sys
import tempfile
from collections import Counter
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from datamodules.captions.collection import Collection, collect
from datamodules.captions.finder import path_from
from datamodules.captions.images import IMAGE_SUFFIXES
from datamodules.captions.prepared import (
    INFO_FILE,
    LOCATION_FILE,
    VOCABULARY_NAME,
    PreparedCaptions,
    write_json,
    write_pairs,
)
from datamodules.captions.reading import unchanged_captions
from datamodules.captions.source import CaptionSource
from datamodules.captions.tables import split_lists
from datamodules.checks import mark_warnings
from datamodules.errors import DataError
from datamodules.files import unread_files
from datamodules.prepared import prepare_once
from datamodules.splits import SPLITS
from datamodules.tokenizers import UNSPACED
from datamodules.tokens import SPECIAL_TOKENS
from datamodules.vocabulary import WordVocabulary

_SKIPPED_NAMED = 20


@dataclass(frozen=True)
class CaptionOptions:
    min_count: int = 5  # A word enters the vocabulary if the training captions use it this often.
    max_words: int = 50  # Longer training captions are dropped; held-out ones never are.
    seed: int = 1  # Draws the splits, where the data does not come with them.


def describe_captions(source: CaptionSource, options: CaptionOptions | None = None) -> dict[str, Any]:
    """What would be read. Every image is checked, and nothing is left on disk."""
    with tempfile.TemporaryDirectory() as scratch:
        collection = collect(
            source, (options or CaptionOptions()).seed, Path(scratch), min(os.cpu_count() or 1, 8)
        )
    summary = _summary(source, collection)
    lists = (str(path) for file in source.files for path in split_lists(Path(file).parent))
    unread = unread_files(Path(source.root), [*source.files, *lists]) if source.root else []
    examples = [{"image": one.name, "caption": one.captions[0]} for one in collection.photographs[:3]]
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
    info = prepare_once(
        Path(folder).absolute() / INFO_FILE, identity, partial(_build, source, options, workers)
    )
    PreparedCaptions(folder).follow(source)
    return info


def caption_warnings(info: dict[str, Any]) -> list[str]:
    """`info` is what describe_captions or prepare_captions returned."""
    return list(info.get("warnings", ()))


def _build(source: CaptionSource, options: CaptionOptions, workers: int, folder: Path) -> dict[str, Any]:
    with unchanged_captions(source):
        collection = collect(source, options.seed, folder / "images", workers)
    for problem in collection.skipped[:_SKIPPED_NAMED]:
        print(f"skipped: {problem}", file=sys.stderr)

    by_split = {split: [one for one in collection.photographs if one.split == split] for split in SPLITS}
    pairs = {
        split: [(row, tokens) for row, one in enumerate(photographs) for tokens in one.tokens]
        for split, photographs in by_split.items()
    }
    short = [pair for pair in pairs["train"] if len(pair[1]) <= options.max_words]
    if not short:
        raise DataError(f"every training caption has more than {options.max_words} words: raise max_words")
    collection.dropped["too long"] = len(pairs["train"]) - len(short)
    pairs["train"] = short
    vocabulary = _vocabulary([tokens for _, tokens in short], options.min_count)
    vocabulary.save(folder, VOCABULARY_NAME)

    for split, photographs in by_split.items():
        rows = [row for row, _ in pairs[split]]
        write_pairs(folder, split, rows, [vocabulary.lookup(tokens) for _, tokens in pairs[split]])
        images = []
        for one in photographs:
            assert one.path is not None
            inside = one.path.parent == folder / "images"
            path = path_from(folder if inside else source.root, one.path)
            images.append([path, inside, one.name, one.image_id, one.captions])
        write_json(folder / f"{split}.images.json", {"images": images})
    write_json(folder / LOCATION_FILE, {"root": source.root})
    return {
        **_summary(source, collection),
        "captions": {split: len(pairs[split]) for split in SPLITS},
        "vocabulary_size": len(vocabulary),
        "mean_words": sum(len(tokens) for _, tokens in short) / len(short),
    }


def _summary(source: CaptionSource, collection: Collection) -> dict[str, Any]:
    photographs = collection.photographs
    return {
        "name": source.name,
        "kind": source.kind,
        "synthetic": source.synthetic,
        "sha256": collection.sha256(),
        "sizes": {split: sum(one.split == split for one in photographs) for split in SPLITS},
        "captions": {
            split: sum(len(one.captions) for one in photographs if one.split == split) for split in SPLITS
        },
        "dropped": dict(+collection.dropped),
        "skipped": collection.skipped,
        "notes": collection.notes,
        "warnings": list(mark_warnings("The captions' text", [one.captions[0] for one in photographs])),
    }


def _vocabulary(captions: list[list[str]], min_count: int) -> WordVocabulary:
    counts = Counter(token for tokens in captions for token in tokens if token not in SPECIAL_TOKENS)
    words = sorted(
        (word for word in counts if counts[word] >= min_count), key=lambda word: (-counts[word], word)
    )
    if not words:
        raise DataError(f"no word occurs {min_count} times in the training captions: lower min_count")
    return WordVocabulary(words, "en", "characters" if any(map(UNSPACED.match, words)) else "whitespace")
