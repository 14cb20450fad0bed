"""The corpora that are known by name."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from datamodules.corpora import synthetic, tatoeba, wmt14
from datamodules.corpora.source import CorpusSource, Part
from datamodules.errors import DataError, DataUnavailableError
from datamodules.storage.download import Remote, data_home, download_any
from datamodules.storage.stored import file_sha256
from datamodules.text.names import Langs, checked_langs

_MULTI30K_URL = "https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw"
_MULTI30K_STEMS = {"train": "train", "valid": "val", "test": "test_2016_flickr"}
_MULTI30K_FILES = {
    "train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
    "train.fr.gz": "622e75069e9f4c577425c4f277116ce66e63a2401c0a2312d90073cb12379a3c",
    "val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
    "val.fr.gz": "ca3106f1a72390591d25f6c45cb4cd39dec4cd3f123e099748a3ce5256c160e9",
    "test_2016_flickr.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
    "test_2016_flickr.fr.gz": "6d326e188d259fb1d04ac19eae3af956559b3a0b93d7635e56c90987c40c8b90",
}


def _multi30k(langs: Langs) -> CorpusSource:
    """Elliott et al. (2016, 2017)."""
    parts, unverified = [], []
    for split, stem in _MULTI30K_STEMS.items():
        paths = [_on_disk(name) or _fetch(name) for name in (f"{stem}.{lang}.gz" for lang in langs)]
        unverified += [path.name for path in paths if file_sha256(path) != _MULTI30K_FILES.get(path.name)]
        parts.append(Part(split, "aligned", tuple(map(str, paths))))
    notes = [f"These files do not have Multi30k's published checksums: {', '.join(unverified)}."]
    return CorpusSource.of("Multi30k", "multi30k", langs, parts, notes if unverified else [])


def _on_disk(name: str) -> Path | None:
    packed = data_home() / "multi30k" / name
    return next((path for path in (packed, packed.with_suffix("")) if path.is_file()), None)


def _fetch(name: str) -> Path:
    folder = data_home() / "multi30k"
    if name not in _MULTI30K_FILES:
        raise DataError(f"Only Multi30k's English and French are downloaded. Put {name} in {folder}.")
    remote = Remote(f"{_MULTI30K_URL}/{name}", _MULTI30K_FILES[name])
    return download_any([remote], folder, os.environ.get("SEQREPRO_MULTI30K_URL"))


class CorpusFacts(NamedTuple):
    """What a plan needs to know before there is any data, and how the data is had."""

    title: str
    pairs: int  # for training, before cleaning
    test_items: int
    mean_words: float  # of an English training sentence
    download_bytes: int
    disk_bytes: int  # of the download and what it unpacks to; preparing needs more
    present: Callable[[], object]
    locate: Callable[[Langs], CorpusSource]
    files: str  # that a user can supply by hand


# fmt: off
CORPORA = {
    "synthetic": CorpusFacts(
        "synthetic English-French", synthetic.DEFAULT_PAIRS, 500, 8.0, 0, 0,
        lambda: True, synthetic.locate, "",
    ),
    "multi30k": CorpusFacts(
        "Multi30k", 29_000, 1000, 11.9, 1_261_209, 1_261_209,
        lambda: all(map(_on_disk, _MULTI30K_FILES)), _multi30k,
        f"{', '.join(_MULTI30K_FILES)} from data/task1/raw of https://github.com/multi30k/dataset",
    ),
    "tatoeba": CorpusFacts(
        "Tatoeba", 161_000, 3000, 6.2, 3_424_571, 3_424_571,
        tatoeba.on_disk, tatoeba.locate, tatoeba.URLS[-1],
    ),
    # The training archive has 80 MB. The test sets' archives and the unpacked text are estimates.
    "news-commentary": CorpusFacts(
        "News Commentary v9", 183_000, 3003, 21.0, 85_000_000, 150_000_000,
        wmt14.news_commentary_present, wmt14.locate_news_commentary,
        f"{wmt14.NEWS_COMMENTARY_URL} and sacreBLEU's archives of wmt13 and wmt14/full",
    ),
    # The shards are taken to be as large as WMT's archives. The papers count 304M words in 12M pairs.
    "wmt14": CorpusFacts(
        "WMT'14", wmt14.PAIRS, 3003, 25.3, 6_658_118_909, 6_658_118_909,
        wmt14.present, wmt14.locate,
        "the fr-en/ Parquet files of Hugging Face's wmt/wmt14, or WMT's unpacked archives (training/, dev/, "
        "test-full/), or the papers' bitexts.tgz and dev+test.tgz",
    ),
}
# fmt: on


def corpus_facts(name: str) -> CorpusFacts:
    if name not in CORPORA:
        raise DataError(f"There is no corpus named {name!r}. The names are {', '.join(CORPORA)}.")
    return CORPORA[name]


def locate_corpus(name: str, langs: Sequence[str], pairs: int | None = None) -> CorpusSource:
    """Find the corpus under data_home(), or download it. `pairs` sizes the synthetic training set."""
    corpus, pair = corpus_facts(name), checked_langs(langs)
    if set(pair) != {"en", "fr"} and name != "multi30k":  # whose other languages a user can supply
        raise DataError(f"The corpus {name} is English-French. Give {'-'.join(pair)} files with --data.")
    if name == "synthetic" and pairs is not None:
        return synthetic.locate(pair, pairs)
    try:
        return corpus.locate(pair)
    except DataUnavailableError as error:
        raise DataUnavailableError(
            f"{corpus.title} is not available. {error} To supply it, put {corpus.files} in "
            f"{data_home() / name}, or set SEQREPRO_DATA to a folder that holds {name}/."
        ) from error
