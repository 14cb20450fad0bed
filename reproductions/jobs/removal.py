"""Deletes runs and jobs: only files that the store wrote, and never through a link."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from reports.files import RESULTS_NAME
from reproductions.errors import UsageError, did_you_mean
from reproductions.jobs.inventory import Inventory
from reproductions.jobs.job_folder import ABANDONED, LOCK, is_locked, locked
from reproductions.jobs.models import model_called, named_models
from reproductions.jobs.stored_jobs import StoredJob, files_in
from reproductions.jobs.uses import USES, lock_path, record_path

# What results and their reports consist of.
_RUN_FILES = (
    RESULTS_NAME,
    "items.jsonl",
    "evidence.json",
    "counts.npz.xz",
    "report.html",
    "report.md",
    "references.bib",
    ".*.partial",
    "hypotheses/*.txt",
    "copies/*.jsonl",
    "alignments/*.jsonl",
    "images/*.jpg",
    "submission/*.json",
    "figures/*.png",
    "figures/*.pdf",
    "figures/*.svg",
    "tables/*.md",
    "tables/*.tex",
    "tables/*.csv",
)


@dataclass
class Removal:
    name: str
    label: str
    folder: Path
    files: list[Path]

    def __post_init__(self) -> None:
        self.bytes = sum(path.lstat().st_size for path in self.files)

    def delete(self) -> None:
        for path in self.files:
            path.unlink(missing_ok=True)
        for parent, _, _ in os.walk(self.folder, topdown=False):
            with suppress(OSError):  # it holds a file of the user's
                Path(parent).rmdir()


def prunable(inventory: Inventory) -> list[Removal]:
    jobs = (inventory.jobs[name] for name in sorted(inventory.unused()))
    removals = (_of_job(job.name, job) for job in jobs if not _is_linked(job.folder))
    return [removal for removal in removals if removal.files]


def prune(store: Path) -> list[Removal]:
    with _alone(store) as inventory:
        return _delete_all(prunable(inventory))


def remove(store: Path, names: Sequence[str]) -> list[Removal]:
    """Runs, and models or stopped jobs that no other run uses. One bad name stops all of it."""
    with _alone(store) as inventory:
        # As a shell completes it, a run is OUT/NAME/.
        names = [
            Path(name).name if Path(name).parent.resolve() == store.resolve() else name for name in names
        ]
        names = list(dict.fromkeys(name.rstrip("/") for name in names))
        runs = [_of_run(name, inventory) for name in names if name in inventory.runs]
        models = [_of_model(name, inventory, names) for name in names if name not in inventory.runs]
        for removal in runs + models:
            name = removal.folder.name
            if _is_linked(removal.folder) or (store / USES).is_symlink():
                raise UsageError(f"{removal.name} lies behind a link, and `rm` follows none.")
            if is_locked(lock_path(store, name)) or is_locked(removal.folder / LOCK):
                raise UsageError(f"{removal.name} is running. Stop it first.")
            removal.files += [record_path(store, name), lock_path(store, name)]
        for run in runs:
            for name in inventory.runs[run.name].jobs:
                job = inventory.jobs[name]
                if job.can_resume and not job.is_running and not _is_linked(job.folder):
                    (job.folder / ABANDONED).touch()  # from now on, `prune` may delete its checkpoints
        return _delete_all(runs + models)


@contextmanager
def _alone(store: Path) -> Iterator[Inventory]:
    """No command can record a new use meanwhile."""
    with locked(store / LOCK):
        yield Inventory(store)


def _delete_all(removals: list[Removal]) -> list[Removal]:
    for removal in removals:
        removal.delete()
    return removals


def _is_linked(folder: Path) -> bool:
    return folder.is_symlink() or (folder.parent.name == "jobs" and folder.parent.is_symlink())


def _of_job(name: str, job: StoredJob) -> Removal:
    return Removal(name, job.label, job.folder, job.written_files())


def _of_run(name: str, inventory: Inventory) -> Removal:
    folder = inventory.runs[name].folder
    written = {path for pattern in _RUN_FILES for path in folder.glob(pattern)}
    files = [path for inner in files_in(folder) if (path := folder / inner) in written]
    return Removal(name, "run", folder, sorted(files, key=lambda path: path.name == RESULTS_NAME))


def _of_model(name: str, inventory: Inventory, going: Iterable[str]) -> Removal:
    job = model_called(name, inventory.store) or inventory.jobs.get(name)
    if job is None or not (job.kind == "train" or job.can_resume):
        hint = did_you_mean(name, [*inventory.runs, *named_models(inventory.jobs.values())])
        raise UsageError(f"{inventory.store} has no run or model called {name!r}.{hint} `ls` lists them.")
    if users := [user for user in inventory.users_of(job.name) if user not in (job.name, *going)]:
        raise UsageError(f"{name} is used by {', '.join(users)}, which must be removed first.")
    return _of_job(name, job)
