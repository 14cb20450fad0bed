"""Raw pairs from one part of a corpus, whatever its form."""

from collections.abc import Iterator

from datamodules._corpora._aligned import read_aligned
from datamodules._corpora._source import CorpusSource, Pair, Part


def read_part(part: Part, source: CorpusSource) -> Iterator[Pair]:
    return read_aligned(part.paths, crawled=source.kind == "wmt14")
