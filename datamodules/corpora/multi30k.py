"""Multi30k (Elliott et al. 2016, 2017), the laptop scale's corpus."""

import os
from pathlib import Path

from datamodules.corpora.source import CorpusSource, Part
from datamodules.errors import DataError, DataUnavailableError
from datamodules.storage.checksums import file_sha256
from datamodules.storage.download import data_home, download
from datamodules.text.languages import Langs

_URL = "https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw"
_STEMS = {"train": "train", "valid": "val", "test": "test_2016_flickr"}
_CHECKSUMS = {
    "train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
    "train.fr.gz": "622e75069e9f4c577425c4f277116ce66e63a2401c0a2312d90073cb12379a3c",
    "val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
    "val.fr.gz": "ca3106f1a72390591d25f6c45cb4cd39dec4cd3f123e099748a3ce5256c160e9",
    "test_2016_flickr.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
    "test_2016_flickr.fr.gz": "6d326e188d259fb1d04ac19eae3af956559b3a0b93d7635e56c90987c40c8b90",
}


def present() -> bool:
    return all(_on_disk(name) for name in _CHECKSUMS)


def locate(langs: Langs) -> CorpusSource:
    parts, unverified = [], []
    for split, stem in _STEMS.items():
        paths = [_on_disk(name) or _fetch(name) for name in (f"{stem}.{lang}.gz" for lang in langs)]
        unverified += [path.name for path in paths if file_sha256(path) != _CHECKSUMS.get(path.name)]
        parts.append(Part(split, "aligned", tuple(map(str, paths))))
    notes = [f"These files do not have Multi30k's published checksums: {', '.join(unverified)}."]
    return CorpusSource.of("Multi30k", "multi30k", langs, parts, notes if unverified else [])


def _on_disk(name: str) -> Path | None:
    packed = data_home() / "multi30k" / name
    return next((path for path in (packed, packed.with_suffix("")) if path.is_file()), None)


def _fetch(name: str) -> Path:
    folder = data_home() / "multi30k"
    if name not in _CHECKSUMS:
        raise DataError(f"Only Multi30k's English and French are downloaded. Put {name} in {folder}.")
    url = os.environ.get("SEQREPRO_MULTI30K_URL", _URL).rstrip("/")
    try:
        return download(f"{url}/{name}", folder / name, _CHECKSUMS[name])
    except DataUnavailableError as error:
        raise DataUnavailableError(
            f"Multi30k is not available. {error} To supply it, copy {', '.join(_CHECKSUMS)} from "
            f"data/task1/raw of https://github.com/multi30k/dataset into {folder}, "
            "or set SEQREPRO_DATA to a folder that holds multi30k/."
        ) from error
