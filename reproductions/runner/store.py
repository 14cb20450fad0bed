"""The folder of all jobs' outputs: OUT/store.json and OUT/jobs/<kind>-<key>/."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from reproductions.errors import RunError, UsageError
from reproductions.runner.failures import full_disk_message, is_full_disk
from reproductions.runner.job import Job, to_json, with_dependencies

FORMAT = 1
CHECKPOINTS = "checkpoints"
DISCARD = "discard-when-done"  # a file in CHECKPOINTS
_MARK = "done.json"
_ATTEMPT = "job.json"
_LOCK = ".lock"
_NOT_OUTPUTS = {_MARK, _ATTEMPT, CHECKPOINTS, "wandb", "logs", "log.txt"}


def log_path(folder: Path, rank: int = 0) -> Path:
    return folder / "logs" / f"rank-{rank}.txt" if rank else folder / "log.txt"


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Writes beside `path` and renames, so that a reader finds the whole file or none."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_record(path: Path, record: dict[str, Any], mode: int = 0o666) -> None:
    with replacing(path, mode) as stream:
        stream.write(to_json({"format": FORMAT, **record}).encode() + b"\n")


def read_record(path: Path, *fields: str) -> dict[str, Any] | None:
    """None if the file is absent or damaged."""
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        return None
    if record["format"] > FORMAT:
        raise UsageError(
            f"{path} has format {record['format']}, and this version of seqrepro reads up to {FORMAT}. "
            "Upgrade seqrepro or choose another --out."
        )
    return record if all(name in record for name in fields) else None


class Store:
    """Creates nothing on disk until a job runs."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"{self.path} is a file; --out names a folder.")
        read_record(self.path / "store.json")

    def folder(self, job: Job) -> Path:
        return self.path / "jobs" / f"{job.kind}-{job.key}"

    def is_done(self, job: Job) -> bool:
        return not self.unfinished([job])

    def result(self, job: Job) -> dict[str, Any]:
        return self._required_mark(job)["result"]

    def seconds(self, job: Job) -> float:
        """The time that a finished job took, attempts that were stopped included."""
        return self._required_mark(job)["seconds"]

    def unfinished(self, jobs: Iterable[Job]) -> list[Job]:
        """Those of the jobs and their dependencies that are not done, inputs first."""
        stamps: dict[Job, str] = {}
        unfinished = []
        for job in with_dependencies(jobs):
            mark = self._mark(job)
            inputs = {name: stamps.get(needed) for name, needed in job.inputs.items()}
            if mark and mark["inputs"] == inputs and _has_files(self.folder(job), mark["files"]):
                stamps[job] = mark["stamp"]
            else:
                unfinished.append(job)
        return unfinished

    # The rest is for the runner.

    def create(self) -> None:
        with self._writing():
            (self.path / "jobs").mkdir(parents=True, exist_ok=True)
            if read_record(self.path / "store.json") is None:
                write_record(self.path / "store.json", {})

    def try_lock(self, job: Job) -> int | None:
        """A descriptor that holds the lock until its last copy is closed, in whichever process."""
        import fcntl

        with self._writing():
            self.folder(job).mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.folder(job) / _LOCK, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError | PermissionError):
                return None
            raise UsageError(
                f"The file system of {self.path} cannot lock files ({error.strerror}). Choose another --out."
            ) from error
        return descriptor

    def resumed_threads(self, job: Job) -> int | None:
        """The thread count that a half-trained job must keep, since it decides the order of sums."""
        attempt = self._resumable_attempt(job)
        if attempt and attempt["ranks"] == job.ranks and any((self.folder(job) / CHECKPOINTS).glob("*.ckpt")):
            return attempt["threads"]
        return None

    def begin(self, job: Job, threads: int) -> None:
        """Keeps what an interrupted attempt on the same inputs left, and clears anything else."""
        folder, earlier = self.folder(job), self._resumable_attempt(job)
        with self._writing():
            if earlier is None:
                (folder / _ATTEMPT).unlink(missing_ok=True)
                (folder / _MARK).unlink(missing_ok=True)
                for path in folder.iterdir():
                    if path.is_dir() and not path.is_symlink():
                        shutil.rmtree(path)
                    elif path.name != _LOCK:
                        path.unlink()
            attempt = {
                "label": job.label,
                "settings": job.settings,
                "inputs": self._input_stamps(job),
                "ranks": job.ranks,
                "threads": threads,
                "seconds": earlier["seconds"] if earlier else 0.0,
            }
            write_record(folder / _ATTEMPT, attempt)

    def add_seconds(self, job: Job, seconds: float) -> None:
        if attempt := self._attempt(job):
            with self._writing():
                write_record(self.folder(job) / _ATTEMPT, attempt | {"seconds": attempt["seconds"] + seconds})

    def finish(self, job: Job, result: dict[str, Any], seconds: float) -> None:
        folder, attempt = self.folder(job), self._attempt(job)
        # Stamped by content: rebuilding a deleted corpus to the same bytes must not cost the models.
        stamp = hashlib.sha256(json.dumps(result, sort_keys=True).encode())
        files = {}
        with self._writing():
            for path in _outputs(folder):
                name = path.relative_to(folder).as_posix()
                files[name] = path.stat().st_size
                with path.open("rb") as stream:
                    stamp.update(os.fsencode(name) + hashlib.file_digest(stream, "sha256").digest())
                    os.fsync(stream.fileno())
            mark = {
                "stamp": stamp.hexdigest(),
                "inputs": attempt["inputs"] if attempt else self._input_stamps(job),
                "files": files,
                "seconds": seconds + (attempt["seconds"] if attempt else 0.0),
                "result": result,
            }
            write_record(folder / _MARK, mark)
        if (folder / CHECKPOINTS / DISCARD).exists():
            shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)

    def _mark(self, job: Job) -> dict[str, Any] | None:
        return read_record(self.folder(job) / _MARK, "stamp", "inputs", "files", "seconds", "result")

    def _required_mark(self, job: Job) -> dict[str, Any]:
        mark = self._mark(job)
        if mark is None:
            raise RunError(f"'{job.label}' has no result in {self.folder(job)}.")
        return mark

    def _attempt(self, job: Job) -> dict[str, Any] | None:
        return read_record(self.folder(job) / _ATTEMPT, "inputs", "ranks", "threads", "seconds")

    def _resumable_attempt(self, job: Job) -> dict[str, Any] | None:
        attempt = self._attempt(job)
        if attempt is None or (self.folder(job) / _MARK).exists():
            return None
        return attempt if attempt["inputs"] == self._input_stamps(job) else None

    def _input_stamps(self, job: Job) -> dict[str, str]:
        return {name: self._required_mark(needed)["stamp"] for name, needed in job.inputs.items()}

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if is_full_disk(error, self.path):
                raise RunError(full_disk_message(self.path)) from error
            raise UsageError(f"Cannot write in {self.path}: {error.strerror}. Check --out.") from error


def _outputs(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        parts = path.relative_to(folder).parts
        if parts[0] not in _NOT_OUTPUTS and not any(part[0] == "." for part in parts) and path.is_file():
            yield path


def _has_files(folder: Path, sizes: dict[str, int]) -> bool:
    try:
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (FileNotFoundError, NotADirectoryError):
        return False
