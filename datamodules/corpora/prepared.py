"""Reading the folder that prepare_corpus wrote."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datamodules.corpora.source import SPLITS, Langs, Pair
from datamodules.errors import DataError
from datamodules.tokens import PAD
from datamodules.vocabulary import Vocabulary, load_vocabulary

if TYPE_CHECKING:
    import numpy as np

FORMAT = 1
INFO_FILE = "corpus.json"


class PreparedCorpus:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        try:
            self.info: dict[str, Any] = json.loads((self.folder / INFO_FILE).read_bytes())
            newer = self.info["format"] > FORMAT
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise _damaged(self.folder / INFO_FILE) from error
        if newer:
            raise DataError(f"{self.folder} was prepared by a newer seqrepro. Upgrade to read it.")
        self.langs: Langs = tuple(self.info["langs"])

    @cached_property
    def source_vocabulary(self) -> Vocabulary:
        return load_vocabulary(self.folder, "source")

    @cached_property
    def target_vocabulary(self) -> Vocabulary:
        return load_vocabulary(self.folder, "target")

    def text(self, split: str) -> tuple[list[str], list[str]]:
        """Sources and references. Those of a given validation or test set are as they were read."""
        pairs = list(self.iter_text(split))
        return [source for source, _ in pairs], [target for _, target in pairs]

    def iter_text(self, split: str) -> Iterator[Pair]:
        """(source, target), in the order of `pairs(split)`."""
        size = self._size(split)
        path = self.folder / ("train.tsv" if split == "train" else f"{split}.jsonl")
        try:
            with path.open("rb") as stream:
                for line in stream:
                    source, target = line[:-1].decode().split("\t") if split == "train" else json.loads(line)
                    size -= 1
                    yield source, target
        except (OSError, ValueError) as error:
            raise _damaged(path) from error
        if size:
            raise _damaged(path)

    def source_word_counts(self) -> dict[str, int]:
        """How often each of `plain_words` occurs in the training sources."""
        path = self.folder / "source-words.json"
        try:
            return json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise _damaged(path) from error

    def pairs(self, split: str) -> "EncodedPairs":
        return EncodedPairs(self.folder.absolute() / f"{split}.arrow", self._size(split))

    def _size(self, split: str) -> int:
        if split not in SPLITS:
            raise ValueError(f"The split must be one of {', '.join(SPLITS)}, not {split!r}.")
        return self.info["sizes"][split]


class EncodedPairs:
    """Token ids without BOS or EOS, memory-mapped so that every rank and loader shares one copy."""

    def __init__(self, path: Path, size: int) -> None:
        from datasets import Dataset

        self._path = path
        try:
            self.dataset = Dataset.from_file(str(path))
        except (OSError, ValueError) as error:
            raise _damaged(path) from error
        if len(self.dataset) != size:
            raise _damaged(path)
        self._source, self._target = (_Sentences(self.dataset.data.column(n)) for n in ("source", "target"))
        self.source_lengths, self.target_lengths = self._source.lengths, self._target.lengths

    def __reduce__(self) -> tuple[type, tuple[Path, int]]:
        return type(self), (self._path, len(self))

    def __len__(self) -> int:
        return len(self.source_lengths)

    @cached_property
    def source_words(self) -> "np.ndarray":
        return self.dataset.data.column("source_words").to_numpy()

    @cached_property
    def target_words(self) -> "np.ndarray":
        return self.dataset.data.column("target_words").to_numpy()

    def take(self, indices: "Sequence[int] | np.ndarray") -> tuple["np.ndarray", "np.ndarray"]:
        """Source [B, S] and target [B, T] as int64, padded on the right with PAD."""
        import numpy as np

        rows = np.asarray(indices, dtype=np.int64)
        return self._source.take(rows), self._target.take(rows)


class _Sentences:
    """One column's record batches as a single array, so that a minibatch is one NumPy gather.

    Asking Arrow for scattered rows of a column in thousands of pieces costs milliseconds.
    """

    def __init__(self, column: Any) -> None:
        import numpy as np
        import pyarrow as pa

        # Every piece lies in one mapping of the file, in order: view the whole stretch as int32.
        buffers = [chunk.values.buffers()[1] for chunk in column.chunks]
        filled = [buffer for buffer in buffers if buffer is not None and buffer.size]
        first, end = (filled[0].address, filled[-1].address + filled[-1].size) if filled else (0, 0)
        stretch = pa.foreign_buffer(first, end - first, base=column) if filled else b""
        self._ids = np.frombuffer(stretch, np.int32)
        self._starts = np.empty(len(column), np.int64)
        self.lengths = np.empty(len(column), np.int32)
        row = 0
        for chunk, buffer in zip(column.chunks, buffers, strict=True):
            offsets = chunk.offsets.to_numpy().astype(np.int64)
            shift = (buffer.address - first) // 4 if offsets[-1] else 0
            self._starts[row : row + len(chunk)] = offsets[:-1] + shift
            self.lengths[row : row + len(chunk)] = np.diff(offsets)
            row += len(chunk)

    def take(self, rows: "np.ndarray") -> "np.ndarray":
        import numpy as np

        lengths = self.lengths[rows]  # [B]
        steps = np.arange(lengths.max(initial=0))  # [L]
        ids = self._ids.take(self._starts[rows][:, None] + steps, mode="clip")  # [B, L]
        return np.where(steps < lengths[:, None], ids, PAD).astype(np.int64)


def _damaged(path: Path) -> DataError:
    return DataError(f"{path} is missing or damaged. Delete {path.parent} to have the corpus prepared again.")
