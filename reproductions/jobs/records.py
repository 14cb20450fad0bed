"""A store's jobs as their folders tell of them, with no plan at hand."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from datamodules.errors import DataError
from datamodules.storage.stored import DamagedError, files_sha256, read_record, write_atomically
from reproductions.errors import UsageError, did_you_mean
from reproductions.jobs.files import MODEL
from reproductions.jobs.job import Job

DONE = "done.json"
STARTED = "job.json"
MODEL_CARD = f"{MODEL}/README.md"  # the user may edit it
JOB_NAME = re.compile(r"[a-z][a-z_-]*-[0-9a-f]{16}")
_MODEL_NAME = re.compile(r"([a-z][a-z0-9_-]*)-([0-9a-f]{4,16})")

_Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Count = Annotated[int, Field(ge=1, le=1 << 20)]
_InnerPath = Annotated[str, Field(pattern=r"^[^./\x00][^/\x00]*(/[^./\x00][^/\x00]*)*$")]


class Record(BaseModel):
    """As it stands, store.json."""

    model_config = ConfigDict(strict=True, defer_build=True)

    format: int = 1

    def write(self, path: Path) -> None:
        write_atomically(path, json.dumps(dict(self)) + "\n")

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if it is absent or damaged, and may be written anew. A newer release's is refused."""
        try:
            return read_record(path, cls)
        except DamagedError:
            return None
        except DataError as error:
            raise UsageError(str(error)) from error


class Started(Record):
    """job.json: what a job was started with."""

    label: str = ""
    settings: dict[str, JsonValue] = {}
    inputs: dict[str, str]  # each input's stamp
    ranks: _Count
    threads: _Count
    seconds: _Seconds  # of attempts that were stopped


class Done(Record):
    """done.json. The oldest stores have no field after `result`."""

    stamp: str  # what the jobs that read this one remember of it
    inputs: dict[str, str]
    files: dict[_InnerPath, int]  # bytes
    seconds: _Seconds
    result: dict[str, JsonValue]
    checksums: dict[str, str] | None = None
    code: str | None = None  # unused, but older seals cover it
    seal: str | None = None

    def checksum(self) -> str:
        sealed = [self.stamp, self.inputs, self.files, self.seconds, self.result, self.checksums, self.code]
        return hashlib.sha256(json.dumps(sealed, sort_keys=True).encode()).hexdigest()

    @property
    def is_altered(self) -> bool:
        return (self.seal is not None or self.checksums is not None) and self.seal != self.checksum()


class Use(Record):
    """uses/NAME.json: the jobs that a run needs, or that belong with a model which `train` gave the user."""

    command: list[str] = []
    jobs: list[str]
    stamps: dict[str, str] | None = None  # of the jobs' outcomes, when the run's results were written

    def stamps_now(self, store: Path) -> dict[str, str]:
        names = filter(JOB_NAME.fullmatch, self.jobs)
        return {name: done.stamp for name in names if (done := Done.read(store / "jobs" / name / DONE))}


def files_in(folder: Path) -> Iterator[str]:
    """Relative names. A link counts as a file, and is not followed."""
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        yield from (Path(parent, name).relative_to(folder).as_posix() for name in files + links)


def checksums_of(folder: Path, names: Iterable[str]) -> dict[str, str]:
    names = list(names)
    return dict(zip(names, files_sha256([folder / name for name in names]), strict=True))


def stamp_of(result: Mapping[str, Any], checksums: Mapping[str, str]) -> str:
    """By content, so that rebuilding a deleted corpus to the same bytes does not cost the models."""
    stamp = hashlib.sha256(json.dumps(result, sort_keys=True).encode())
    for name in sorted(checksums, key=PurePosixPath):
        stamp.update(os.fsencode(name) + bytes.fromhex(checksums[name]))
    return stamp.hexdigest()


def verified(path: Path) -> Done:
    """The done.json at `path`, if all is as it was written. Else DamagedError names the file at fault."""
    done, folder = Done.read(path), path.parent
    if done is None or done.is_altered:
        raise DamagedError(f"{path} is damaged.")
    names = [name for name in done.files if name != MODEL_CARD]
    for name in names:
        if not (folder / name).is_file():
            raise DamagedError(f"{folder / name} is missing.")
    checksums = checksums_of(folder, names)
    if done.checksums is None and stamp_of(done.result, checksums) != done.stamp:
        raise DamagedError(f"One of {', '.join([*names, DONE][-20:])} in {folder} is damaged.")
    for name in names:
        if done.checksums is not None and checksums[name] != done.checksums.get(name):
            raise DamagedError(f"{folder / name} is damaged: it does not match its checksum.")
    return done


@dataclass
class StoredJob:
    folder: Path

    def __post_init__(self) -> None:
        self.name = self.folder.name
        self.kind, _, self.key = self.name.rpartition("-")

    @cached_property
    def done(self) -> Done | None:
        return Done.read(self.folder / DONE)

    @cached_property
    def started(self) -> Started | None:
        return Started.read(self.folder / STARTED)

    @property
    def label(self) -> str:
        return self.started.label if self.started else self.kind

    @property
    def settings(self) -> dict[str, Any]:
        return self.started.settings if self.started else {}

    @property
    def system(self) -> str:
        system = self.settings.get("system")
        return system if isinstance(system, str) and _MODEL_NAME.fullmatch(f"{system}-0000") else "train"

    @property
    def input_stamps(self) -> set[str]:
        record = self.done or self.started
        return set(record.inputs.values()) if record else set()


def stored_jobs(store: Path, pattern: str = "*") -> dict[str, StoredJob]:
    folders = (folder for folder in sorted((store / "jobs").glob(pattern)) if folder.is_dir())
    return {folder.name: StoredJob(folder) for folder in folders if JOB_NAME.fullmatch(folder.name)}


def rebuilt(folder: Path) -> Job | None:
    """A finished job with its inputs, which has its key but cannot run. None unless all are stored."""
    others = [job for job in stored_jobs(folder.parent.parent).values() if job.done]

    def candidates(stored: StoredJob) -> Iterator[Job]:
        stamps = stored.done.inputs if stored.done else {}
        # Two jobs may have had the same outcome, and only the key tells which of them was read.
        choices = [[job for other in having(stamp) for job in candidates(other)] for stamp in stamps.values()]
        for inputs in product(*choices):
            job = Job(stored.kind, stored.label, "", stored.settings, dict(zip(stamps, inputs, strict=True)))
            if stored.done and job.name == stored.name:
                yield job

    def having(stamp: str) -> list[StoredJob]:
        return [
            job for job in others if job.done and job.done.stamp == stamp and stamp not in job.input_stamps
        ]

    return next(candidates(StoredJob(folder)), None)


def named_models(jobs: Iterable[StoredJob]) -> dict[str, StoredJob]:
    """By short names, such as sutskever-2731b6: the system, and the key's start unless another has it too."""
    models = [job for job in jobs if job.kind == "train" and (job.folder / DONE).exists()]
    starts = Counter(job.key[:6] for job in models)
    return {f"{job.system}-{job.key[: 6 if starts[job.key[:6]] == 1 else None]}": job for job in models}


def model_called(name: str, store: Path) -> StoredJob | None:
    """Takes more or fewer digits than `ls` shows, and the name of the job's folder."""
    if not (parts := _MODEL_NAME.fullmatch(name)):
        return None
    named = named_models(stored_jobs(store, f"train-{parts[2]}*").values())
    found = {short: job for short, job in named.items() if parts[1] in ("train", job.system)}
    if len(found) > 1:
        raise UsageError(f"{name} could be {' or '.join(found)}.")
    return next(iter(found.values()), None)


def find_model(name: str | Path, out: str | Path) -> str | Path:
    """The folder of a name that `ls` shows. A folder, `hf://...` or `builtin:...` comes back unchanged."""
    if not _MODEL_NAME.fullmatch(str(name)) or Path(name).exists():
        return name
    store = Path(out).expanduser()
    if (job := model_called(str(name), store)) is None:
        hint = did_you_mean(str(name), named_models(stored_jobs(store).values()))
        raise UsageError(
            f"{name} is neither a folder nor a model in {out}.{hint} "
            "`ls` lists the models, and --out names the store."
        )
    return job.folder.absolute() / MODEL
