"""The folder that `prepare_captions` writes: its files, and reading them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.captions.source import FORMAT, SPLITS, CaptionSource, check_format
from datamodules.errors import DataError
from datamodules.vocabulary import Vocabulary, load_vocabulary

VOCABULARY_NAME = "target"


@dataclass(frozen=True)
class CaptionedImage:
    path: Path
    name: str
    image_id: int  # the data set's own if every image has a different one, else a running number
    captions: list[str]  # untokenised


class PreparedCaptions:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).absolute()
        self.info = _read_json(self.folder / "info.json")

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return load_vocabulary(self.folder, VOCABULARY_NAME)

    def images(self, split: str) -> list[CaptionedImage]:
        """In order of name, each with all its captions."""
        root = Path(_read_json(self.folder / "location.json")["root"])
        return [
            CaptionedImage((self.folder if inside else root) / path, name, image_id, captions)
            for path, inside, name, image_id, captions in _read_json(self._file(split, "images.json"))[
                "images"
            ]
        ]

    def pairs(self, split: str) -> "EncodedCaptions":
        return EncodedCaptions(self._file(split, "arrow"))

    def follow(self, source: CaptionSource) -> None:
        """Find the images where `source` has them: the same content may have moved since it was prepared."""
        if source.fingerprint != self.info["fingerprint"]:
            raise DataError(f"{self.folder} was prepared from other data than {source.name}")
        if _read_json(self.folder / "location.json")["root"] != source.root:
            write_json(self.folder / "location.json", {"root": source.root})

    def _file(self, split: str, suffix: str) -> Path:
        if split not in SPLITS:
            raise ValueError(f"the split must be one of {', '.join(SPLITS)}, not {split!r}")
        return self.folder / f"{split}.{suffix}"


class EncodedCaptions:
    """One row for each caption: token ids without BOS or EOS, and the row of its image in `images(split)`."""

    def __init__(self, path: Path) -> None:
        from datasets import Dataset

        from datamodules.corpora.prepared import _Sentences

        self._path = path
        try:
            self.dataset = Dataset.from_file(str(path))
        except (OSError, ValueError) as error:
            raise _damaged(path) from error
        self._target = _Sentences(self.dataset.data.column("target"))
        self.target_lengths: np.ndarray = self._target.lengths
        self.image_rows: np.ndarray = self.dataset.data.column("image_row").to_numpy().astype(np.int64)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return type(self), (self._path,)

    def __len__(self) -> int:
        return len(self.image_rows)

    def take(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        """Target [B, T] as int64, padded on the right with PAD."""
        return self._target.take(np.asarray(indices, dtype=np.int64))


def write_pairs(folder: Path, split: str, image_rows: list[int], targets: list[list[int]]) -> None:
    import pyarrow as pa

    table = pa.table(
        {"image_row": pa.array(image_rows, pa.int32()), "target": pa.array(targets, pa.list_(pa.int32()))}
    )
    partial = folder / f"{split}.arrow.part"
    with pa.OSFile(str(partial), "wb") as sink, pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    partial.replace(folder / f"{split}.arrow")


def write_json(path: Path, content: dict[str, Any]) -> dict[str, Any]:
    stored = {"format": FORMAT, **content}
    partial = path.with_name(f"{path.name}.part")
    partial.write_text(json.dumps(stored), encoding="ascii")
    partial.replace(path)
    return stored


def _read_json(path: Path) -> dict[str, Any]:
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise _damaged(path) from error
    check_format(stored, path)
    return stored


def _damaged(path: Path) -> DataError:
    return DataError(
        f"{path} is missing or damaged: delete {path.parent} to have the captions prepared again"
    )
