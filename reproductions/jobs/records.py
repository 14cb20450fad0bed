"""The store's records, and the check that a finished job is still what was written."""

import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from datamodules.errors import DataError
from datamodules.storage.checksums import files_sha256
from datamodules.storage.stored import DamagedError, read_record, write_atomically
from reproductions.errors import UsageError
from reproductions.jobs.job_folder import DONE, METRICS, WANDB_ID, outputs

MODEL_CARD = "model/README.md"  # the user may edit it
# What two runs with the same outcome may differ in: timings, W&B's name for the run, and where the data lay.
_INCIDENTAL_FILES = {METRICS, WANDB_ID, "location.json", MODEL_CARD}
_INCIDENTAL_RESULTS = ("seconds", "_per_second", "wandb_id")

_Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Count = Annotated[int, Field(ge=1, le=1 << 20)]
_InnerPath = Annotated[str, Field(pattern=r"^[^./\x00][^/\x00]*(/[^./\x00][^/\x00]*)*$")]


class Record(BaseModel):
    """As it stands, store.json."""

    model_config = ConfigDict(strict=True, defer_build=True)

    format: int = 1

    def write(self, path: Path) -> None:
        write_atomically(path, json.dumps(dict(self)) + "\n")


class Started(Record):
    """job.json: what a job was started with."""

    label: str = ""
    settings: dict[str, JsonValue] = {}
    inputs: dict[str, str]  # each input's stamp
    ranks: _Count
    threads: _Count
    seconds: _Seconds  # of attempts that were stopped
    code: str | None = None
    redo: str | None = None  # names the --redo that this is part of


class Done(Record):
    """done.json. Older stores have no field after `result`."""

    stamp: str  # what the jobs that read this one remember of it
    inputs: dict[str, str]
    files: dict[_InnerPath, int]  # bytes
    seconds: _Seconds
    result: dict[str, JsonValue]
    checksums: dict[str, str] | None = None
    code: str | None = None
    redo: str | None = None
    seal: str | None = None

    def checksum(self) -> str:
        sealed = [self.stamp, self.inputs, self.files, self.seconds, self.result, self.checksums, self.code]
        return hashlib.sha256(json.dumps(sealed, sort_keys=True).encode()).hexdigest()

    @property
    def is_altered(self) -> bool:
        return (self.seal is not None or self.checksums is not None) and self.seal != self.checksum()


_Schema = TypeVar("_Schema", bound=Record)


def read(path: Path, schema: type[_Schema]) -> _Schema:
    """Raises DamagedError for what may be written anew, and UsageError for what must be left alone."""
    if path.exists() and not path.is_file():
        raise DamagedError(f"{path} is damaged: it is not a file.")
    try:
        return read_record(path, schema)
    except DamagedError:
        raise
    except DataError as error:
        raise UsageError(str(error)) from error


def read_if_sound(path: Path, schema: type[_Schema]) -> _Schema | None:
    try:
        return read(path, schema)
    except DamagedError:
        return None


def checksums_of(folder: Path, names: Mapping[str, int]) -> dict[str, str]:
    return dict(zip(names, files_sha256([folder / name for name in names]), strict=True))


def stamp_of(result: Mapping[str, Any], checksums: Mapping[str, str]) -> str:
    """By content, so that rebuilding a deleted corpus to the same bytes does not cost the models."""
    stamp = hashlib.sha256(json.dumps(result, sort_keys=True).encode())
    for name in sorted(checksums, key=PurePosixPath):
        stamp.update(os.fsencode(name) + bytes.fromhex(checksums[name]))
    return stamp.hexdigest()


def verified(path: Path) -> Done:
    """The done.json at `path`, with its checksums. Raises DamagedError, which names the file at fault."""
    done, folder = read(path, Done), path.parent
    if done.is_altered:
        raise DamagedError(f"{path} is damaged: it does not match its checksum.")
    sizes = {name: size for name, size in done.files.items() if name != MODEL_CARD}
    for name, size in sizes.items():
        if not os.path.isfile(folder / name):  # noqa: PTH113 (Path.is_file raises for an overlong name)
            raise DamagedError(f"{folder / name} is missing.")
        if (found := (folder / name).stat().st_size) != size:
            raise DamagedError(f"{folder / name} is damaged: it has {found:,} bytes, and had {size:,}.")
    checksums = checksums_of(folder, sizes)
    if done.checksums is None:
        if stamp_of(done.result, checksums) != done.stamp:
            raise DamagedError(f"One of {', '.join([*sizes, path.name][-20:])} in {folder} is damaged.")
        return done.model_copy(update={"checksums": checksums})
    for name, checksum in checksums.items():
        if checksum != done.checksums.get(name):
            raise DamagedError(f"{folder / name} is damaged: it does not match its checksum.")
    return done


def inherited_stamp(path: Path, new: Done) -> str | None:
    """The stamp of the done.json at `path`, if `new` has the same outcome."""
    try:
        old = verified(path)
    except DamagedError:
        # Damaged files leave a sealed record's word on what they were.
        found = read_if_sound(path, Done)
        if found is None or found.seal is None or found.is_altered:
            return None
        old = found
    return old.stamp if _outcome(old) == _outcome(new) else None


def carry_users_files(old: Path, new: Path, inputs: Mapping[str, str]) -> None:
    """Copies what the user added to a result, and a model card that they edited, to its successor."""
    if (done := read_if_sound(old / DONE, Done)) is None:
        return  # nothing tells their files from the job's
    for name in outputs(old):
        if inputs != done.inputs and not name.startswith("model/"):
            continue  # it may have been made from the old inputs
        edited = name == MODEL_CARD and checksums_of(old, {name: 0})[name] != (done.checksums or {}).get(name)
        if edited or (name not in done.files and not (new / name).exists()):
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(old / name, new / name)


def _outcome(done: Done) -> str:
    def lasting(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {key: lasting(value[key]) for key in value if not key.endswith(_INCIDENTAL_RESULTS)}

    checksums = done.checksums or {}
    files = {name: checksums[name] for name in checksums if name not in _INCIDENTAL_FILES}
    return stamp_of(lasting(done.result), files)
