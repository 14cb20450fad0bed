"""News Commentary v9, one of WMT'14's corpora: validated on newstest2013, scored on newstest2014."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from datamodules.corpora import wmt14
from datamodules.corpora.source import CorpusSource
from datamodules.corpora.wmt14_fetch import hub_url, unpack
from datamodules.errors import DataError, DataUnavailableError
from datamodules.storage.download import data_home, download
from datamodules.text.languages import Langs

NAME = "news-commentary"
PAIRS = 183_000  # roughly
_STEM = "news-commentary-v9.fr-en"
_YEARS = {"valid": 2013, "test": 2014}
_NOTE = "Training uses News Commentary v9 alone, under 1% of WMT'14, so scores are far below the papers'."


class _Archive(NamedTuple):
    url: str
    checksum: str
    members: tuple[str, ...]


def present() -> bool:
    return not _missing(_files())


def locate(langs: Langs) -> CorpusSource:
    wmt14.require_english_french(langs)
    files = _files()
    for split in _missing(files):
        files |= _fetch(_archives(split))
    parts = [wmt14.aligned(data_home() / NAME, files, "train", _STEM, langs)]
    for split, year in _YEARS.items():
        if not (part := wmt14.newstest(files, split, year, langs)):
            raise DataError(f"The archives in {data_home() / NAME} lack newstest{year}.")
        parts.append(part)
    return CorpusSource.of("News Commentary v9", NAME, langs, parts, [_NOTE, *wmt14.test_notes(parts)])


def _files() -> wmt14.Files:
    """Whatever a copy of WMT'14 already holds is not fetched again."""
    return wmt14.files_in(data_home() / "wmt14") | wmt14.files_in(data_home() / NAME)


def _missing(files: wmt14.Files) -> list[str]:
    missing = [
        split for split, year in _YEARS.items() if not wmt14.newstest(files, split, year, ("en", "fr"))
    ]
    return missing if {f"{_STEM}.en", f"{_STEM}.fr"} <= files.keys() else ["train", *missing]


def _archives(split: str) -> list[_Archive]:
    """The places that hold a split, in order of preference."""
    if split != "train":
        from sacrebleu.dataset import DATASETS

        known: Any = DATASETS["wmt13" if split == "valid" else "wmt14/full"]
        return [_Archive(known.data[0], known.md5[0], tuple(Path(n).name for n in known.langpairs["en-fr"]))]
    members = f"{_STEM}.en", f"{_STEM}.fr"
    return [
        _Archive(
            f"{hub_url()}/datasets/wmt/wmt14/resolve/main-zip/training-parallel-nc-v9.zip",
            "ce199f93ec56ff480137ba29f0819f9a22e70d88be6d7458f112303d67d623d5",
            members,
        ),
        _Archive(
            "http://www.statmt.org/wmt14/training-parallel-nc-v9.tgz",
            "cb8953f292298e6877ae433c98912b927cb0766b303f4540512ddd286c748485",
            members,
        ),
    ]


def _fetch(archives: list[_Archive]) -> wmt14.Files:
    folder, mirror = data_home() / NAME, os.environ.get("SEQREPRO_NEWS_COMMENTARY_URL", "").rstrip("/")
    failures = []
    on_disk_first = sorted(archives, key=lambda archive: not (folder / Path(archive.url).name).exists())
    for url, checksum, members in on_disk_first:
        path = folder / Path(url).name
        try:
            download(f"{mirror}/{path.name}" if mirror else url, path, checksum)
        except DataUnavailableError as error:
            failures.append(str(error))
        else:
            return unpack(path, set(members), folder / path.stem)
    raise DataUnavailableError(
        f"News Commentary is not available. {' '.join(failures)} To supply it, put {archives[-1].url} in "
        f"{folder}, or set SEQREPRO_DATA to a folder that holds {NAME}/."
    )
