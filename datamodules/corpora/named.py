"""The corpora that are known by name."""

from collections.abc import Sequence
from dataclasses import dataclass

from datamodules.corpora import multi30k, news_commentary, synthetic, tatoeba, wmt14
from datamodules.corpora.source import CorpusSource
from datamodules.errors import DataError
from datamodules.text.languages import checked_langs


@dataclass(frozen=True)
class CorpusFacts:
    pairs: int  # for training, before cleaning
    download_bytes: int
    disk_bytes: int  # of the download and what it unpacks to; preparing needs more
    mean_words: float  # of an English training sentence
    present: bool


def corpus_facts(name: str) -> CorpusFacts:
    """What a plan needs to know before there is any data."""
    if name == "synthetic":
        return CorpusFacts(synthetic.DEFAULT_PAIRS, 0, 0, synthetic.MEAN_WORDS, True)
    if name == "multi30k":
        return CorpusFacts(29_000, 1_261_209, 1_261_209, 11.9, multi30k.present())
    if name == tatoeba.NAME:
        packed = tatoeba.ARCHIVE_BYTES
        return CorpusFacts(tatoeba.PAIRS, packed, packed, 6.2, tatoeba.present())
    if name == news_commentary.NAME:
        # The training archive has 80 MB. The test sets' archives and the unpacked text are estimates.
        return CorpusFacts(news_commentary.PAIRS, 85_000_000, 150_000_000, 21.0, news_commentary.present())
    if name == "wmt14":
        # The shards are taken to be as large as WMT's archives. The papers count 304M words in 12M pairs.
        packed = 6_658_118_909
        return CorpusFacts(wmt14.PAIRS, packed, packed, 25.3, wmt14.present())
    raise _unknown(name)


def locate_corpus(name: str, langs: Sequence[str], pairs: int | None = None) -> CorpusSource:
    """Find the corpus under data_home(), or download it. `pairs` sizes the synthetic training set."""
    if name == "synthetic":
        return synthetic.locate(checked_langs(langs), pairs)
    if name == "multi30k":
        return multi30k.locate(checked_langs(langs))
    if name == tatoeba.NAME:
        return tatoeba.locate(checked_langs(langs))
    if name == news_commentary.NAME:
        return news_commentary.locate(checked_langs(langs))
    if name == "wmt14":
        return wmt14.locate(checked_langs(langs))
    raise _unknown(name)


def _unknown(name: str) -> DataError:
    return DataError(
        f"There is no corpus named {name!r}. "
        "The names are synthetic, multi30k, tatoeba, news-commentary and wmt14."
    )
