"""The corpora that are known by name."""

from collections.abc import Sequence
from dataclasses import dataclass

from datamodules._corpora import _multi30k
from datamodules._corpora._source import CorpusSource


@dataclass(frozen=True)
class CorpusFacts:
    pairs: int
    download_bytes: int
    disk_bytes: int
    mean_words: float
    present: bool


def corpus_facts(name: str) -> CorpusFacts:
    return CorpusFacts(29_000, 1_260_155, 15_000_000, 12.0, _multi30k.present())


def locate_corpus(name: str, langs: Sequence[str], pairs: int | None = None) -> CorpusSource:
    return _multi30k.locate((langs[0], langs[1]))
