"""What a corpus holds, without preparing it."""

from typing import Any

from datamodules._corpora._select import Selection
from datamodules._corpora._source import CorpusOptions, CorpusSource


def describe_corpus(source: CorpusSource, options: CorpusOptions | None = None) -> dict[str, Any]:
    selection = Selection(source, options or CorpusOptions())
    for _ in selection:
        pass
    return selection.summary()


def estimate_pairs(source: CorpusSource) -> int:
    return describe_corpus(source)["sizes"]["train"]
