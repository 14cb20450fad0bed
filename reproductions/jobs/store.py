"""The folder of all jobs' outputs: OUT/store.json and OUT/jobs/<kind>-<key>/."""

import json
import os
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from datamodules.storage.stored import DamagedError
from reports.escape import safe_text
from reproductions.errors import RunError, UsageError
from reproductions.jobs import code_digest, job_folder, records
from reproductions.jobs.code_digest import Code
from reproductions.jobs.disk import lack_of_room
from reproductions.jobs.job import Job, to_json, with_dependencies
from reproductions.jobs.job_folder import ABANDONED, CHECKPOINTS, DISCARD, DONE, LOCK, REDO, STARTED
from reproductions.jobs.records import Done, Record, Started


class Store:
    """Creates nothing on disk until a job runs.

    Finished jobs of the kinds in `redo` count as unfinished until they have run once more.
    """

    def __init__(self, path: str | os.PathLike[str], redo: Iterable[str] = ()) -> None:
        self.path, self.redo = Path(path).expanduser().absolute(), frozenset(redo)
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"{self.path} is a file; --out names a folder.")
        records.read_if_sound(self.path / "store.json", Record)
        self._code = Code()
        self._redo_name = f"{','.join(sorted(self.redo))}:{uuid.uuid4().hex}" if self.redo else None
        self._first_seen: dict[Job, str | None] = {}
        self._reported: set[str] = set()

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
        """Those of the jobs and their dependencies that are not done, inputs first. Reports damage."""
        jobs = with_dependencies(jobs)
        if self.redo:
            self._rejoin_redo(jobs)
        stamps: dict[Job, str] = {}
        for job in jobs:
            done = self._verified(job)
            inputs = {name: stamps.get(needed) for name, needed in job.inputs.items()}
            if not self._must_redo(job, done) and done and done.inputs == inputs:
                stamps[job] = done.stamp
        return [job for job in jobs if job not in stamps]

    def outdated(self, jobs: Iterable[Job]) -> list[Job]:
        """Those of the jobs and their dependencies that are done, but by other code than today's."""
        jobs = with_dependencies(jobs)
        unfinished = set(self.unfinished(jobs))
        return [job for job in jobs if job not in unfinished and self._is_outdated(job, self._done(job))]

    # The rest is for the runner.

    def create(self) -> None:
        with self.writing():
            (self.path / "jobs").mkdir(parents=True, exist_ok=True)
            if records.read_if_sound(self.path / "store.json", Record) is None:
                Record().write(self.path / "store.json")

    def read_code(self, jobs: Iterable[Job]) -> None:
        """Fixes this store's view of the jobs' code, which the user may edit while they run."""
        for job in jobs:
            self._code.digest(job)

    def try_lock(self, job: Job) -> int | None:
        """A descriptor that holds the lock until its last copy is closed, in whichever process."""
        folder = self.folder(job)
        with self.writing():
            folder.mkdir(parents=True, exist_ok=True)
            descriptor = job_folder.lock(folder / LOCK)
            if descriptor is not None and job_folder.awaits_swap(folder):
                job_folder.swap_in(folder)
        return descriptor

    def workspace(self, job: Job) -> Path:
        """Where the job's function writes, which is apart from any earlier result."""
        folder = self.folder(job)
        return folder / REDO if (folder / DONE).exists() else folder

    def resumed_threads(self, job: Job) -> int | None:
        """The thread count that a half-trained job must keep, since it decides the order of sums."""
        started = self._resumable(job)
        if started and started.ranks == job.ranks and any((self.workspace(job) / CHECKPOINTS).glob("*.ckpt")):
            return started.threads
        return None

    def begin(self, job: Job, threads: int) -> Path:
        """Returns the workspace, which holds only what an interrupted attempt on the same inputs left."""
        workspace, earlier, code = self.workspace(job), self._resumable(job), self._code.digest(job)
        if code != Code().digest(job):
            code += ", edited while the command ran"  # a worker may have imported either version
        with self.writing():
            workspace.mkdir(parents=True, exist_ok=True)
            (self.folder(job) / ABANDONED).unlink(missing_ok=True)
            if earlier is None:
                job_folder.clear(workspace)
            elif code_digest.differs(earlier.code, code):
                code += ", edited while the job was interrupted"
            Started(
                label=job.label,
                settings=json.loads(to_json(job.settings)),
                inputs=self._input_stamps(job),
                ranks=job.ranks,
                threads=threads,
                seconds=earlier.seconds if earlier else 0.0,
                code=code,
                redo=self._redo_name,
            ).write(workspace / STARTED)
        return workspace

    def add_seconds(self, job: Job, seconds: float) -> None:
        if started := self._started(job):
            started.seconds += seconds
            with self.writing():
                started.write(self.workspace(job) / STARTED)

    def finish(self, job: Job, result: dict[str, Any], seconds: float) -> None:
        folder, workspace, started = self.folder(job), self.workspace(job), self._started(job)
        result, sizes = json.loads(to_json(result)), {}
        with self.writing():
            for name in job_folder.outputs(workspace):
                with (workspace / name).open("rb") as stream:
                    os.fsync(stream.fileno())
                sizes[name] = (workspace / name).stat().st_size
            checksums = records.checksums_of(workspace, sizes)
            done = Done(
                stamp=records.stamp_of(result, checksums),
                inputs=started.inputs if started else self._input_stamps(job),
                files=sizes,
                seconds=seconds + (started.seconds if started else 0.0),
                result=result,
                checksums=checksums,
                code=started.code if started else None,
                redo=self._redo_name,
            )
            done.stamp = records.inherited_stamp(folder / DONE, done) or done.stamp
            done.seal = done.checksum()
            done.write(workspace / DONE)
            if workspace != folder:
                records.carry_users_files(folder, workspace, done.inputs)
                job_folder.swap_in(folder)
        self._first_seen[job] = None
        if (folder / CHECKPOINTS / DISCARD).exists():
            shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)

    def _verified(self, job: Job) -> Done | None:
        folder = self.folder(job)
        job_folder.complete_swap(folder)
        try:
            return records.verified(folder / DONE)
        except DamagedError as damage:
            line = safe_text(f"warning: {damage} '{job.label}' must run again.")
            if (folder / DONE).exists() and not job_folder.awaits_swap(folder) and line not in self._reported:
                self._reported.add(line)
                print(line, file=sys.stderr, flush=True)
            return None

    def _is_outdated(self, job: Job, done: Done) -> bool:
        return code_digest.differs(done.code, self._code.digest(job))

    def _must_redo(self, job: Job, done: Done | None) -> bool:
        if job.kind not in self.redo:
            return False
        found = (done.seal or done.stamp) if done else None
        has_run_since = self._first_seen.setdefault(job, found) != found  # by this command, or another
        if done is None or has_run_since:
            return False
        return done.redo != self._redo_name or self._is_outdated(job, done)

    def _rejoin_redo(self, jobs: list[Job]) -> None:
        """Takes the name of an interrupted redo of the same kinds, so that what it finished stands."""
        for job in jobs:
            name = started.redo if (started := self._started(job)) else None
            if name and set(name.partition(":")[0].split(",")) == self.redo:
                self._redo_name = name

    def _done(self, job: Job) -> Done:
        folder = self.folder(job)
        job_folder.complete_swap(folder)
        if done := records.read_if_sound(folder / DONE, Done):
            return done
        raise RunError(f"'{job.label}' has no result in {folder}.")

    def _started(self, job: Job) -> Started | None:
        return records.read_if_sound(self.workspace(job) / STARTED, Started)

    def _resumable(self, job: Job) -> Started | None:
        started = self._started(job)
        if started is None or (self.workspace(job) / DONE).exists():
            return None
        if job.kind in self.redo and started.code != self._code.digest(
            job
        ):  # a redo wants today's code alone
            return None
        return started if started.inputs == self._input_stamps(job) else None

    def _input_stamps(self, job: Job) -> dict[str, str]:
        return {name: self._done(needed).stamp for name, needed in job.inputs.items()}

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if message := lack_of_room(error, self.path):
                raise RunError(message) from error
            raise UsageError(f"Cannot write in {self.path}: {error.strerror}. Check --out.") from error
