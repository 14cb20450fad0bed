"""OUT/uses/NAME.json: the jobs that a run needs, or that belong with a model which `train` gave the user."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from reproductions.jobs.job import Job, with_dependencies
from reproductions.jobs.job_folder import LOCK, is_locked, locked
from reproductions.jobs.records import Record, read_if_sound
from reproductions.jobs.store import Store
from reproductions.jobs.stored_jobs import JOB_NAME, StoredJob

USES = "uses"


class Use(Record):
    command: list[str] = []
    jobs: list[str]
    stamps: dict[str, str] | None = None  # of the jobs' outcomes, when the run's results were written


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
    jobs = with_dependencies(jobs)
    holders = [Path(model).resolve().parent.name for model in models]
    names = [job.name for job in jobs] + [holder for holder in holders if JOB_NAME.fullmatch(holder)]
    if store.path.exists() and not os.access(store.path, os.W_OK):
        yield  # finished results can still be read
        return
    store.create()
    with ExitStack() as running:
        # Waits for a `prune`, which could otherwise delete a job that this command has just found done.
        with store.writing(), locked(store.path / LOCK):
            (store.path / USES).mkdir(exist_ok=True)
            for job in jobs:  # a redo would erase the sign of their age
                if StoredJob(store.folder(job)).is_model_of_unknown_origin:
                    _record(store.path, job.name, [needed.name for needed in with_dependencies([job])], ())
            if store.redo:
                for other, use in recorded_uses(store.path).items():
                    if use and use.stamps is None:  # an older record, whose run this redo may supersede
                        _record_stamps(store.path, other)
            _record(store.path, name, names, command)
            running.enter_context(locked(lock_path(store.path, name), shared=True))
        yield
        with store.writing(), locked(store.path / LOCK):
            _record_stamps(store.path, name)


def recorded_uses(store: Path) -> dict[str, Use | None]:
    """None stands for a damaged record."""
    return {path.stem: read_if_sound(path, Use) for path in (store / USES).glob("[!.]*.json")}


def stamps_now(store: Path, jobs: Iterable[str]) -> dict[str, str]:
    finished = {name: StoredJob(store / "jobs" / name).done for name in jobs if JOB_NAME.fullmatch(name)}
    return {name: done.stamp for name, done in finished.items() if done}


def _record_stamps(store: Path, name: str) -> None:
    use = read_if_sound(record_path(store, name), Use)
    if use and (stamps := stamps_now(store, use.jobs)) != use.stamps:
        use.stamps = stamps
        use.write(record_path(store, name))


def _record(store: Path, name: str, jobs: list[str], command: Sequence[str]) -> None:
    earlier = read_if_sound(record_path(store, name), Use)
    if earlier and (JOB_NAME.fullmatch(name) or is_locked(lock_path(store, name))):
        jobs = jobs + earlier.jobs
    use = Use(command=list(command), jobs=sorted(set(jobs)))
    if earlier:
        use.command, use.stamps = use.command or earlier.command, earlier.stamps
    if use != earlier:
        use.write(record_path(store, name))


def record_path(store: Path, name: str) -> Path:
    return store / USES / f"{name}.json"


def lock_path(store: Path, name: str) -> Path:
    return store / USES / f".{name}.lock"
