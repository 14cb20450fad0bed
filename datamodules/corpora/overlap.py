"""Which source sentences a model was trained on. Its folder keeps their hashes, and never their text."""

import hashlib
import string
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import regex

from datamodules.corpora.prepared import INFO_FILE, PreparedCorpus
from datamodules.errors import DataError
from datamodules.storage.stored import DamagedError, replacing
from datamodules.text.lines import clean_line

TRAINED_ON = "trained-on.npz"

_FORMAT = 1
_SPACING = f" {string.punctuation}".encode()
_PUNCTUATION = regex.compile(r"\p{P}")


def overlap_key(clean: str) -> int:
    """The same for sentences that differ only in case, spaces or punctuation. Models store it."""
    text = clean if clean.isascii() else _PUNCTUATION.sub("", clean)
    letters = text.lower().encode().translate(None, _SPACING) or clean.encode()
    return int.from_bytes(hashlib.blake2b(letters, digest_size=8).digest())


class TrainedOn:
    """The training sources of these folders, of models or of prepared corpora. A folder may tell of none."""

    def __init__(self, folders: Iterable[str | Path]) -> None:
        self.keys = np.unique(np.concatenate([np.empty(0, np.uint64), *_keys_in(map(Path, folders))]))

    def __len__(self) -> int:
        return len(self.keys)

    def __contains__(self, source: str) -> bool:
        if not len(self.keys):
            return False
        key = self.keys.dtype.type(overlap_key(clean_line(source)))
        return bool(self.keys.take(self.keys.searchsorted(key), mode="clip") == key)

    def save(self, model: Path) -> None:
        if len(self):
            with replacing(model / TRAINED_ON) as partial, partial.open("wb") as stream:
                np.savez(stream, format=_FORMAT, keys=self.keys)


def _keys_in(folders: Iterable[Path]) -> Iterator[np.ndarray]:
    for folder in folders:
        if (folder / INFO_FILE).exists():
            pairs = PreparedCorpus(folder).iter_text("train")
            yield np.fromiter((overlap_key(source) for source, _ in pairs), np.uint64)
        elif (path := folder / TRAINED_ON).exists():
            try:
                with path.open("rb") as stream, np.load(stream) as stored:
                    version, keys = int(stored["format"]), stored["keys"].astype(np.uint64).ravel()
            except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile) as error:
                raise DamagedError(f"{path} is damaged. Copy the model's folder again.") from error
            if version > _FORMAT:
                raise DataError(f"{path} was written by a newer seqrepro. Upgrade to read it.")
            yield keys
