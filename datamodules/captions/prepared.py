"""The folder that `prepare_captions` writes: its files, and reading them."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from datamodules.captions.source import CaptionSource
from datamodules.errors import DataError
from datamodules.storage.prepared import FORMAT, MappedIds, PreparedRecord, Sentences, read_info
from datamodules.storage.stored import write_atomically
from datamodules.text.vocabulary import Vocabulary, load_vocabulary

INFO_FILE = "info.json"
LOCATION_FILE = "location.json"
_NEW_LOCATION_FILE = ".location.json"  # hidden, because a finished job's outputs must never change


class _Info(PreparedRecord):
    fingerprint: str
    captions: dict[str, int]


class _Location(PreparedRecord):
    root: str


class _Images(PreparedRecord):
    images: list[tuple[str, bool, str, int, list[str]]]  # path, whether in this folder, name, id, captions


class CaptionedImage(NamedTuple):
    path: Path
    name: str
    image_id: int  # the data set's own if every image has a different one, else a running number
    captions: list[str]  # untokenised


class PreparedCaptions:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).absolute()
        self.info = read_info(self.folder / INFO_FILE, _Info)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return load_vocabulary(self.folder, "target")

    def images(self, split: str) -> list[CaptionedImage]:
        """In order of name, each with all its captions."""
        root, stored = Path(self._root()), read_info(self.folder / f"{split}.images.json", _Images)
        return [
            CaptionedImage((self.folder if inside else root) / path, name, image_id, captions)
            for path, inside, name, image_id, captions in stored["images"]
        ]

    def pairs(self, split: str) -> "EncodedCaptions":
        return EncodedCaptions(self.folder / f"{split}.arrow", self.info["captions"][split])

    def follow(self, source: CaptionSource) -> None:
        """Find the images where `source` has them: the same content may have moved since it was prepared."""
        if source.fingerprint != self.info["fingerprint"]:
            raise DataError(f"{self.folder} was prepared from other data than {source.name}")
        if self._root() != source.root:
            write_json(self.folder / _NEW_LOCATION_FILE, {"root": source.root})

    def _root(self) -> str:
        moved = self.folder / _NEW_LOCATION_FILE
        return read_info(moved if moved.exists() else self.folder / LOCATION_FILE, _Location)["root"]


class EncodedCaptions(MappedIds):
    """One row for each caption: token ids without BOS or EOS, and the row of its image in `images(split)`."""

    def __init__(self, path: Path, size: int) -> None:
        super().__init__(path, size)
        self._target = Sentences(self.dataset.data.column("target"))
        self.target_lengths: np.ndarray = self._target.lengths
        self.image_rows: np.ndarray = self.dataset.data.column("image_row").to_numpy().astype(np.int64)

    def take(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        """Target [B, T] as int64, padded on the right with PAD."""
        return self._target.take(indices)


def write_pairs(folder: Path, split: str, image_rows: list[int], targets: list[list[int]]) -> None:
    import pyarrow as pa

    rows, ids = pa.array(image_rows, pa.int32()), pa.array(targets, pa.list_(pa.int32()))
    table = pa.table({"image_row": rows, "target": ids})
    with pa.ipc.new_stream(str(folder / f"{split}.arrow"), table.schema) as writer:
        writer.write_table(table)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, **content}))
