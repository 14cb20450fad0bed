"""The folder of all jobs' outputs, OUT/jobs/KIND-KEY/, and the record of which runs use them."""

import json
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from datamodules.storage.stored import DamagedError
from reproductions.errors import RunError, UsageError, note
from reproductions.jobs import records, upgrade
from reproductions.jobs.behaviour import Code
from reproductions.jobs.files import CHECKPOINTS, METRICS, OUTPUTS, WANDB_ID
from reproductions.jobs.job import Job, to_json, with_dependencies
from reproductions.jobs.records import DONE, JOB_NAME, MODEL_CARD, STARTED, Done, Record, Started, Use

LOCKS, SET_ASIDE, USES = "locks", "set-aside", "uses"
STORE_LOCK = ".lock"
# What two runs with the same outcome may differ in: timings, W&B's name for the run, and where the data lay.
_INCIDENTAL_FILES = {METRICS, WANDB_ID, "location.json", MODEL_CARD}
_INCIDENTAL_RESULTS = ("seconds", "_per_second", "wandb_id")


class Store:
    """Creates nothing on disk until a job runs. Jobs of the kinds in `redo` are to start afresh, once."""

    def __init__(self, path: str | os.PathLike[str], redo: Iterable[str] = ()) -> None:
        self.path = Path(path).expanduser().absolute()
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"{self.path} is a file; --out names a folder.")
        Record.read(self.path / "store.json")
        requeued = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"  # the first launch began the redo
        self.redo = frozenset(() if requeued else redo)
        self.redone: set[Job] = set()
        self._told: set[str] = set()

    def folder(self, job: Job) -> Path:
        return self.path / "jobs" / job.name

    def is_done(self, job: Job) -> bool:
        return not self.unfinished([job])

    def result(self, job: Job) -> dict[str, Any]:
        return self._done(job).result

    def seconds(self, job: Job) -> float:
        """The time that a finished job took, attempts that were stopped included."""
        return self._done(job).seconds

    def unfinished(self, jobs: Iterable[Job]) -> list[Job]:
        """Those of the jobs and their dependencies that must run, inputs first. Reports damage."""
        jobs = with_dependencies(jobs)
        stamps: dict[Job, str] = {}
        for job in jobs:
            done = None if self.must_redo(job) else self._sound(job)
            if done and done.inputs == {name: stamps.get(needed) for name, needed in job.inputs.items()}:
                stamps[job] = done.stamp
        return [job for job in jobs if job not in stamps]

    def must_redo(self, job: Job) -> bool:
        return job.kind in self.redo and job not in self.redone

    # The rest is for the runner, which holds a job's lock while it changes the job's folder.

    def create(self) -> None:
        try:
            for name in ("jobs", LOCKS):
                (self.path / name).mkdir(parents=True, exist_ok=True)
            if Record.read(self.path / "store.json") is None:
                Record().write(self.path / "store.json")
        except OSError as error:
            raise UsageError(f"Cannot write in {self.path}: {error.strerror}. Check --out.") from error

    def try_lock(self, job: Job) -> ExitStack | None:
        """The lock is held until a block that is opened with it ends, in whichever thread."""
        lock = FileLock(self.path / LOCKS / job.name, timeout=0.1, thread_local=False)
        with suppress(Timeout):  # it waits a moment, for which `is_running` may hold it
            (held := ExitStack()).enter_context(lock)
            return held
        return None

    def start_redo(self, jobs: Iterable[Job]) -> None:
        for job in filter(self.must_redo, jobs):
            self.redone.add(job)
            if self.folder(job).exists() and (lock := self.try_lock(job)):
                with lock:
                    upgrade.resume_old_redo(self._set_aside(job), self.folder(job))

    def resumed_threads(self, job: Job) -> int | None:
        """The thread count that a half-trained job must keep, since it decides the order of sums."""
        started = any((self.folder(job) / CHECKPOINTS).glob("*.ckpt")) and self._resumable(job)
        return started.threads if started and started.ranks == job.ranks else None

    def begin(self, job: Job, threads: int) -> None:
        """Leaves in the folder only what an interrupted attempt on the same inputs and code left."""
        folder, earlier = self.folder(job), self._resumable(job)
        if earlier is None and folder.exists():
            self._set_aside(job)
        Started(
            label=job.label,
            settings=json.loads(to_json(job.settings)),
            inputs=self._input_stamps(job),
            ranks=job.ranks,
            threads=threads,
            seconds=earlier.seconds if earlier else 0.0,
        ).write(folder / STARTED)

    def add_seconds(self, job: Job, seconds: float) -> None:
        if started := Started.read(self.folder(job) / STARTED):
            started.seconds += seconds
            with suppress(OSError):  # the job may have ended on a full disk
                started.write(self.folder(job) / STARTED)

    def finish(self, job: Job, result: dict[str, Any]) -> None:
        folder, sizes = self.folder(job), {}
        for name in sorted(filter(OUTPUTS.fullmatch, records.files_in(folder))):
            with (folder / name).open("rb") as stream:
                os.fsync(stream.fileno())
            sizes[name] = (folder / name).stat().st_size
        result, checksums = json.loads(to_json(result)), records.checksums_of(folder, sizes)
        lasting = {name: checksums[name] for name in checksums if name not in _INCIDENTAL_FILES}
        started = Started.read(folder / STARTED)
        done = Done(
            stamp=records.stamp_of(_without_timings(result), lasting),
            inputs=started.inputs if started else self._input_stamps(job),
            files=sizes,
            seconds=started.seconds if started else 0.0,
            result=result,
            checksums=checksums,
        )
        done.seal = done.checksum()
        done.write(folder / DONE)
        with suppress(OSError):  # there is no such folder, or the user keeps a copy in it
            for checkpoint in folder.glob(f"{CHECKPOINTS}/step-*.ckpt"):
                checkpoint.unlink()
            (folder / CHECKPOINTS).rmdir()

    def _set_aside(self, job: Job) -> Path:
        places = (self.path / SET_ASIDE / str(number) / job.name for number in count(1))
        place = next(place for place in places if not place.exists())
        place.parent.mkdir(parents=True, exist_ok=True)
        self.folder(job).rename(place)
        self._tell(f"note: '{job.label}' starts afresh. Its earlier folder is now {place}.")
        return place

    def _sound(self, job: Job) -> Done | None:
        folder = self.folder(job)
        if not (folder / DONE).exists():
            return None
        if Code.of(job).differs_from(folder):
            self._tell(f"note: The code behind '{job.label}' has changed, so it must run again.")
            return None
        try:
            return records.verified(folder / DONE)
        except DamagedError as damage:
            self._tell(f"warning: {damage} '{job.label}' must run again.")
            return None

    def _resumable(self, job: Job) -> Started | None:
        folder = self.folder(job)
        started = Started.read(folder / STARTED)
        if started is None or (folder / DONE).exists() or Code.of(job).differs_from(folder):
            return None
        return started if started.inputs == self._input_stamps(job) else None

    def _done(self, job: Job) -> Done:
        if done := Done.read(self.folder(job) / DONE):
            return done
        raise RunError(f"'{job.label}' has no result in {self.folder(job)}.")

    def _input_stamps(self, job: Job) -> dict[str, str]:
        return {name: self._done(needed).stamp for name, needed in job.inputs.items()}

    def _tell(self, line: str) -> None:
        if line not in self._told:
            self._told.add(line)
            note(line)


def _without_timings(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _without_timings(value[key]) for key in value if not key.endswith(_INCIDENTAL_RESULTS)}


def is_running(store: Path, name: str | None = None) -> bool:
    """Of a job, a run, or else anything. Each command that works on a run has a lock of its own."""
    for path in (store / LOCKS).glob("*"):
        try:
            if name in (None, path.name, path.stem):
                with FileLock(path, timeout=0):
                    pass
        except OSError as error:  # a store may be read-only
            if isinstance(error, Timeout):
                return True
    return False


@contextmanager
def recorded_use(
    store: Store,
    name: str,
    jobs: Iterable[Job],
    command: Sequence[str] = (),
    models: Iterable[str | Path] = (),
) -> Iterator[None]:
    """Keeps `prune` from these jobs from now on, and `rm` from this run while the block lasts.

    The run's results must be written inside the block, whose end records which outcomes they came from.
    `name` is that of the run's folder or, for `train`, of the model's job. `models` are further folders that
    the run reads, which may lie in the store.
    """
    if store.path.exists() and not os.access(store.path, os.W_OK):
        yield  # finished results can still be read
        return
    store.create()
    holders = (Path(model).resolve().parent.name for model in models)
    names = {job.name for job in with_dependencies(jobs)} | set(filter(JOB_NAME.fullmatch, holders))
    path, own_lock = store.path / USES / f"{name}.json", store.path / LOCKS / f"{name}.{uuid.uuid4().hex}"
    running = FileLock(own_lock)
    # Waits for a `prune`, which could otherwise delete a job that this command has just found done.
    with FileLock(store.path / STORE_LOCK):
        use = Use.read(path) or Use(jobs=[])
        if JOB_NAME.fullmatch(name) or is_running(store.path, name):
            names.update(use.jobs)
        use.command, use.jobs = list(command) or use.command, sorted(names)
        use.write(path)
        running.acquire()
    try:
        yield
        with FileLock(store.path / STORE_LOCK):
            use = Use.read(path) or use
            use.stamps = use.stamps_now(store.path)
            use.write(path)
    finally:
        running.release()
        own_lock.unlink(missing_ok=True)
