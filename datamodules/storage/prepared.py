"""What prepared corpora and caption sets share: how their folder is filled, and their mapped token ids."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from pydantic import BaseModel, ConfigDict

from datamodules.errors import DataError
from datamodules.storage.stored import DamagedError, read_record
from datamodules.tokens import PAD

FORMAT = 1
_OUR_FILES = ("train.*", "valid.*", "test.*", "source*", "target*", "images", "location.json")

Info = dict[str, Any]


class _Record(BaseModel):
    model_config = ConfigDict(extra="allow")
    format: int = FORMAT


def prepare_once(
    info_file: Path, identity: Info, build: Callable[[Path], Info], inputs: Sequence[str | Path] = ()
) -> Info:
    """Has `build` write the files of `info_file`'s folder, unless those are of this `identity` already.

    It writes into a hidden folder, which it finds again after an interruption if no input was touched.
    """
    folder = info_file.parent
    scratch = folder / f".preparing-{name_for(identity, _states(inputs))}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".preparing.lock"):
            if info_file.exists() and identity.items() <= (info := read_info(info_file)).items():
                return info
            ours = info_file.exists() or any(folder.glob(f".preparing-*/{info_file.name}"))
            if not ours and (theirs := [path for pattern in _OUR_FILES for path in folder.glob(pattern)]):
                raise DataError(f"Preparing could write over {theirs[0]}. Prepare into a new folder.")
            for abandoned in set(folder.glob(".preparing-*")) - {scratch}:
                shutil.rmtree(abandoned)
            scratch.mkdir(exist_ok=True)
            info = {"format": FORMAT, **identity, **build(scratch)}
            (scratch / info_file.name).write_text(json.dumps(info, indent=1), "utf-8")
            info_file.unlink(missing_ok=True)
            for path in sorted(scratch.iterdir(), key=lambda path: path.name == info_file.name):
                if path.is_dir():
                    shutil.copytree(path, folder / path.name, copy_function=shutil.move, dirs_exist_ok=True)
                else:
                    path.replace(folder / path.name)  # the info goes last: it marks completion
            shutil.rmtree(scratch)
    except OSError as error:
        raise DataError(f"Cannot write the prepared data in {folder}: {error.strerror or error}.") from error
    return info


def name_for(*identity: object) -> str:
    """A folder's name that differs whenever its content would."""
    return hashlib.sha256(json.dumps(identity, default=str).encode()).hexdigest()[:16]


def read_info(path: Path, *fields: str) -> Info:
    """A JSON file of a prepared folder, which must have the `fields`."""
    with reading(path):
        info = read_record(path, _Record).model_dump()
        if absent := set(fields) - info.keys():
            raise ValueError(f"it lacks {absent}")
    return info


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever goes wrong while a prepared file is read means that it is damaged."""
    try:
        yield
    except (OSError, ValueError) as error:
        if type(error) is DataError:  # such as a newer format
            raise
        advice = "Prepare the data into a new folder, or give a command --redo prepare."
        raise DamagedError(f"{path} is missing or damaged. {advice}") from error


@contextmanager
def unchanged(name: str, paths: Sequence[str | Path], matches: Callable[[], bool]) -> Iterator[None]:
    """Refuses the block's work unless what it read from `paths` is the content that `matches` accepts."""
    changed = DataError(f"The files of {name} changed after the command began. Run it again.")
    before = _states(paths)
    if not matches():
        raise changed
    yield
    if _states(paths) != before or not matches():
        raise changed


def _states(paths: Sequence[str | Path]) -> list[tuple[int, int, int, int] | None]:
    """A file's status-change time cannot be set back, so it shows an edit even after that was undone."""
    statuses = (path.stat() if path.exists() else None for path in map(Path, paths))
    return [s and (s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in statuses]


def mapped_column(path: Path, size: int, name: str) -> Any:
    """Of an Arrow file with `size` rows. It is mapped, so that every rank and loader shares one copy."""
    from datasets import Dataset

    with reading(path):
        table = Dataset.from_file(str(path)).data
        if len(table) != size:
            raise ValueError("rows are missing")
    return table.column(name)


class Sentences:
    """A column of token ids without BOS or EOS, as a single array, so that a minibatch is one NumPy gather.

    Asking Arrow for scattered rows of a column in thousands of pieces costs milliseconds.
    """

    def __init__(self, path: Path, size: int, name: str) -> None:
        import pyarrow as pa

        self._place, column = (path, size, name), mapped_column(path, size, name)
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

    def __reduce__(self) -> tuple[type, tuple[Path, int, str]]:
        return Sentences, self._place

    def take(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        """[B, L] as int64, padded on the right with PAD."""
        rows = np.asarray(indices, dtype=np.int64)
        lengths = self.lengths[rows]  # [B]
        steps = np.arange(lengths.max(initial=0))  # [L]
        ids = self._ids.take(self._starts[rows][:, None] + steps, mode="clip")  # [B, L]
        return np.where(steps < lengths[:, None], ids, PAD).astype(np.int64)
