"""Tatoeba's everyday English-French pairs, as ManyThings.org published them on 7 April 2019."""

import hashlib
import os
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from datamodules.corpora.source import CorpusSource, Pair, Part
from datamodules.errors import DataError
from datamodules.storage.download import Remote, data_home, download_any
from datamodules.text.names import SPLITS, Langs

NAME = "tatoeba"
HELD_OUT_SOURCES = {"test": 3000, "valid": 1500}
_LARGEST_HELD_OUT_GROUP = 50  # pairs; a larger web of paraphrases would swamp a test set
_COLUMNS = ("en", "fr")
URLS = (
    "https://d2l-data.s3-accelerate.amazonaws.com/fra-eng.zip",
    "https://raw.githubusercontent.com/modelexlab/data/adddaf33ac35572bcfeb421efec29435e7ea9332/fra-eng.zip",
)
# Of fra.txt, since each copy is zipped in its own way.
_CHECKSUM = "0bb85dbaa1c896844649094d7eaf2e34bee34e84fe362b26ce7e8f2e12aae104"
_CREDIT = "Tatoeba's sentences are by its contributors (tatoeba.org, by way of manythings.org), CC BY 2.0 FR."


def on_disk() -> Path | None:
    paths = (data_home() / NAME / name for name in ("fra-eng.zip", "fra.txt"))
    return next((path for path in paths if path.is_file()), None)


def locate(langs: Langs) -> CorpusSource:
    remotes, mirror = [Remote(url, _intact_text) for url in URLS], os.environ.get("SEQREPRO_TATOEBA_URL")
    path = on_disk() or download_any(remotes, data_home() / NAME, mirror)
    _checked_text(path)
    columns = tuple(str(_COLUMNS.index(lang)) for lang in langs)
    parts = tuple(Part(split, NAME, (str(path),), columns) for split in SPLITS)
    fingerprint = hashlib.sha256(f"{NAME} {_CHECKSUM} {langs[0]} {langs[1]}".encode()).hexdigest()
    return CorpusSource("Tatoeba", NAME, False, langs, (_CREDIT,), fingerprint, parts)


def read_tatoeba(part: Part) -> Iterator[Pair]:
    source, target = map(int, part.fields)
    return ((pair[source], pair[target]) for pair in _splits(Path(part.paths[0]))[part.split])


def split_pairs(pairs: list[Pair]) -> dict[str, list[Pair]]:
    """The fixed split. Whole groups are held out in the order of their hashes, until each set is full."""
    splits: dict[str, list[Pair]] = {split: [] for split in SPLITS}
    lacking = dict(HELD_OUT_SOURCES)
    for group in sorted(_linked_groups(pairs), key=lambda g: hashlib.sha256(g[0][0].encode()).digest()):
        split = next((split for split, count in lacking.items() if count > 0), "train")
        if split == "train" or len(group) > _LARGEST_HELD_OUT_GROUP:
            splits["train"] += group
        else:
            splits[split] += group
            lacking[split] -= len({english for english, _ in group})
    return splits


def _linked_groups(pairs: list[Pair]) -> list[list[Pair]]:
    """Pairs that a chain of shared sentences links, on either side and whatever their case or punctuation."""
    parents = list(range(len(pairs)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for side in (0, 1):
        first_with: dict[str, int] = {}
        for index, pair in enumerate(pairs):
            letters = "".join(filter(str.isalnum, pair[side].casefold()))
            parents[root(index)] = root(first_with.setdefault(letters, index))
    groups = defaultdict(list)
    for index, pair in enumerate(pairs):
        groups[root(index)].append(pair)
    return list(groups.values())


@cache
def _splits(path: Path) -> dict[str, list[Pair]]:
    rows = (line.split("\t") for line in _checked_text(path).split("\n") if line)
    return split_pairs([(english, french) for english, french in rows])


def _checked_text(path: Path) -> str:
    if not (text := _intact_text(path)):
        raise DataError(
            f"{path} is damaged, or does not hold the fra.txt of 7 April 2019, on which the split of tatoeba "
            "is fixed. Move it away to have that one downloaded, or give it to --data as your own corpus."
        )
    return text


def _intact_text(path: Path) -> str:
    """Of fra.txt, zipped or not. Empty unless it has the checksum."""
    try:
        if path.suffix == ".txt":
            content = path.read_bytes()
        else:
            with zipfile.ZipFile(path) as archive:
                content = archive.read(next(one for one in archive.namelist() if Path(one).name == "fra.txt"))
    except Exception:  # zipfile raises many types for a damaged file
        return ""
    return content.decode() if hashlib.sha256(content).hexdigest() == _CHECKSUM else ""
