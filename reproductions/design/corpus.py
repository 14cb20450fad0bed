"""The data that a command works on: what is known of it before any download, and then the data itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datamodules import captions, corpora
from reproductions.design.settings import DigitData, ImageData, TextData
from reproductions.errors import UsageError

_CAPTION_WORDS = 10.5
_CAPTIONS_PER_IMAGE = 5
_CAPTION_SETS = {"coco": "COCO", "coco-subset": "a subset of COCO"}


@dataclass(frozen=True)
class Corpus:
    name: str
    pairs: int  # for training; like the next three, an estimate
    mean_words: float
    held_out: int
    images: int = 0
    download_bytes: int = 0
    disk_bytes: int = 0
    source: Any = None  # a CorpusSource or CaptionSource, once the files are here
    own: bool = False
    all_pairs: int = 0  # where `pairs` are chosen from among more

    @property
    def absent(self) -> bool:
        return self.download_bytes > 0

    @property
    def fingerprint(self) -> str:
        return self.source.fingerprint if self.source else "not downloaded"


def find_corpus(data: Any, paths: Sequence[Path] | None, langs: Sequence[str] | None, fetch: bool) -> Corpus:
    """Without `fetch`, data that would have to be downloaded is only described."""
    if isinstance(data, DigitData):
        if paths:
            raise UsageError("bottleneck generates its own strings, and takes no --data.")
        return Corpus("reverse-copy strings", 0, data.length, 1000)
    if isinstance(data, ImageData):
        if not paths:
            return _named_images(data, fetch)
        source = captions.open_captions(paths)
        return _images(source.name, source.images, source=source, own=True)
    return _own_text(data, paths, langs) if paths else _named_text(data, langs or ("en", "fr"), fetch)


def _own_text(data: TextData, paths: Sequence[Path], langs: Sequence[str] | None) -> Corpus:
    source = corpora.open_corpus(paths, langs)
    pairs = corpora.estimate_pairs(source)
    if source.kind == "own":
        words, held_out = corpora.estimate_words(source), min(1000, pairs // 10 + 1)
    else:
        facts = corpora.corpus_facts(source.kind)
        words, held_out = facts.mean_words, facts.test_items
    return _text(data, source.name, pairs, words, held_out, source=source, own=True)


def _named_text(data: TextData, langs: Sequence[str], fetch: bool) -> Corpus:
    facts = corpora.corpus_facts(data.corpus)
    if not (fetch or facts.present()):
        sizes = {"download_bytes": facts.download_bytes, "disk_bytes": facts.disk_bytes}
        return _text(data, facts.title, facts.pairs, facts.mean_words, facts.test_items, **sizes)
    source, pairs = corpora.locate_corpus(data.corpus, langs, data.max_pairs), facts.pairs
    if data.corpus == "wmt14":  # the folder may hold only a part of it
        pairs = min(pairs, corpora.estimate_pairs(source))
    return _text(data, source.name, pairs, facts.mean_words, facts.test_items, source=source)


def _text(data: TextData, name: str, pairs: int, words: float, held_out: int, **facts: Any) -> Corpus:
    used = min(pairs, data.max_pairs or pairs)
    return Corpus(name, used, words, held_out, all_pairs=pairs if used < pairs else 0, **facts)


def _named_images(data: ImageData, fetch: bool) -> Corpus:
    facts = captions.caption_facts(data.corpus, data.images)
    if not (facts.present or fetch):
        sizes = {"download_bytes": facts.download_bytes, "disk_bytes": facts.disk_bytes}
        return _images(_CAPTION_SETS[data.corpus], facts.images, **sizes)
    source = captions.locate_captions(data.corpus, data.images)
    return _images(source.name, source.images, source=source)


def _images(name: str, images: int, **facts: Any) -> Corpus:
    held_out = min(5000, images // 10 + 1)
    pairs = _CAPTIONS_PER_IMAGE * max(1, images - 2 * held_out)
    return Corpus(name, pairs, _CAPTION_WORDS, held_out, images, **facts)
