"""A store's runs and jobs at one moment, which needs which, and their removal.

Only files that we wrote are deleted, and never through a link.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from datamodules.errors import DataError
from datamodules.storage.stored import file_sha256
from reports.files import RESULTS_NAME, WRITTEN_NAME, load_results, run_folders, written_files
from reports.schema import Results
from reproductions.errors import UsageError, did_you_mean
from reproductions.jobs import records, upgrade
from reproductions.jobs.behaviour import BEHAVIOUR
from reproductions.jobs.files import CHECKPOINTS, METRICS, WANDB_ID
from reproductions.jobs.records import DONE, JOB_NAME, MODEL_CARD, STARTED, StoredJob, Use, files_in
from reproductions.jobs.store import LOCKS, SET_ASIDE, STORE_LOCK, USES, is_running

# What we leave in a job's folder although its record does not list it: beside any job, and to resume from.
_PARTIAL = r"(.*/)?\.\w+\.partial(/.*)?"
_BOOKKEEPING = re.compile(
    rf"{DONE}|{STARTED}|{BEHAVIOUR}|log\.txt|logs/(rank-\d+|torchrun)\.txt|wandb/.*|{_PARTIAL}"
    rf"|\.location\.json|\.overlap\.json|\.preparing\.lock|{upgrade.OLD_BOOKKEEPING}"
)
_PROGRESS = re.compile(rf"{CHECKPOINTS}/(step-\d+\.ckpt|damaged)|{METRICS}|{WANDB_ID}|\.preparing-.*")


@dataclass
class StoredRun:
    folder: Path
    results: Results | None  # None until it has finished
    jobs: set[str]
    problem: str | None  # what is damaged
    jobs_are_known: bool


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
        for folder in sorted({folder for path in self.files for folder in path.parents}, reverse=True):
            if folder.is_relative_to(self.folder):
                with suppress(OSError):  # it holds a file of the user's
                    folder.rmdir()


def can_resume(job: StoredJob) -> bool:
    is_stopped = job.started is not None and not (job.folder / DONE).exists()
    return is_stopped and not all(map(_BOOKKEEPING.fullmatch, files_in(job.folder)))


def superseded_runs(store: str | Path) -> dict[str, str]:
    """A warning for each run whose numbers came from jobs that have since run again, with another outcome."""
    store, warnings = Path(store), {}
    for name, use in _uses(store).items():
        if use and use.stamps and (store / name / RESULTS_NAME).exists():
            changed = [job for job, now in use.stamps_now(store).items() if use.stamps.get(job, now) != now]
            if kinds := ", ".join(sorted({job.rpartition("-")[0] for job in changed})):
                warnings[name] = (
                    f"These numbers are out of date: jobs behind them ({kinds}) have since run again, with "
                    "another outcome. Repeat this run's command, without --redo."
                )
    return warnings


def _uses(store: Path) -> dict[str, Use | None]:
    """None stands for a damaged record."""
    return {path.stem: Use.read(path) for path in (store / USES).glob("[!.]*.json")}


class Inventory:
    def __init__(self, store: Path) -> None:
        self.store, self.jobs, self._uses = store, records.stored_jobs(store), _uses(store)
        self._by_stamp: dict[str, list[str]] = {}
        for name, job in self.jobs.items():
            if job.done:
                self._by_stamp.setdefault(job.done.stamp, []).append(name)
        kept = [name for name, job in self.jobs.items() if upgrade.may_be_the_users_model(job)]
        kept += filter(JOB_NAME.fullmatch, self._uses)
        names = {*self._uses, *(folder.name for folder in run_folders(store))}.difference(kept)
        self.runs = {name: self._run(name) for name in sorted(names)}
        # The jobs of each run, and those that belong with each model that `train` gave the user.
        self.needs = {name: run.jobs for name, run in self.runs.items()}
        for name in kept:
            self.needs[name] = self._with_inputs([name, *(use.jobs if (use := self._uses.get(name)) else ())])

    def users_of(self, job: str) -> list[str]:
        return [user for user, jobs in self.needs.items() if job in jobs]

    def inputs_of(self, name: str) -> set[str]:
        return {other for stamp in self.jobs[name].input_stamps for other in self._by_stamp.get(stamp, ())}

    def prunable(self) -> list[Removal]:
        """The jobs that nothing uses, and those that were set aside."""
        for name, run in self.runs.items():
            if not run.jobs_are_known:
                raise UsageError(
                    f"Cannot tell which jobs the run {name} uses: {run.problem} Run it again, or `rm` it."
                )
        live = (name for name, job in self.jobs.items() if can_resume(job) or is_running(self.store, name))
        used = self._with_inputs(live).union(*self.needs.values())
        unused = {name: job for name, job in self.jobs.items() if name not in used}
        for folder in sorted((self.store / SET_ASIDE).glob("*/*")):
            if JOB_NAME.fullmatch(folder.name):
                unused[folder.relative_to(self.store).as_posix()] = StoredJob(folder)
        removals = (_of_job(name, job) for name, job in unused.items() if not self._is_linked(job.folder))
        return [removal for removal in removals if removal.files]

    def removable(self, name: str, going: Sequence[str]) -> Removal:
        """A run, or a model or a stopped job that no run uses but those that are going too."""
        if name in self.runs:
            folder = self.store / name
            ours = written_files(folder) | ({RESULTS_NAME} if name in self._uses else set())
            if RESULTS_NAME not in ours and (folder / RESULTS_NAME).exists():
                raise UsageError(f"{folder / RESULTS_NAME} may not be ours. Move it out of {self.store}.")
            names = [one for one in files_in(folder) if one in ours or re.fullmatch(_PARTIAL, one)]
            # The results and the list go last, so that an interrupted `rm` can be repeated.
            names.sort(key=lambda one: (one == WRITTEN_NAME, one == RESULTS_NAME))
            removal = Removal(name, "run", folder, [folder / one for one in names])
        else:
            job = records.model_called(name, self.store) or self.jobs.get(name)
            if job is None or not (job.kind == "train" or can_resume(job)):
                hint = did_you_mean(name, [*self.runs, *records.named_models(self.jobs.values())])
                raise UsageError(f"{self.store} has no run or model called {name!r}.{hint} `ls` lists them.")
            if users := [one for one in self.users_of(job.name) if one not in (job.name, *going)]:
                raise UsageError(f"{name} is used by {', '.join(users)}, which must be removed first.")
            removal = _of_job(name, job)
        if self._is_linked(removal.folder) or self._is_linked(self.store / USES):
            raise UsageError(f"{name} lies behind a link, and `rm` follows none.")
        if is_running(self.store, removal.folder.name):
            raise UsageError(f"{name} is running. Stop it first.")
        removal.files.append(self.store / USES / f"{removal.folder.name}.json")
        return removal

    def _is_linked(self, folder: Path) -> bool:
        return folder.resolve() != self.store.resolve() / folder.relative_to(self.store)

    def _run(self, name: str) -> StoredRun:
        folder, use = self.store / name, self._uses.get(name)
        results, problem, jobs = None, None, set(use.jobs if use else ())
        if name in self._uses and use is None:
            problem = f"{self.store / USES / name}.json is damaged."
        known = problem is None
        if (folder / RESULTS_NAME).exists():
            try:
                results = load_results(folder)
                jobs |= upgrade.jobs_named_in(folder / RESULTS_NAME)
            except DataError as error:
                problem, known = f"{str(error).rstrip('.')}.", use is not None
        jobs = self._with_inputs(jobs)
        jobs = jobs if use else upgrade.with_derived(jobs, self.jobs)
        return StoredRun(folder, results, jobs, problem, known)

    def _with_inputs(self, names: Iterable[str]) -> set[str]:
        found, waiting = set(), list(names)
        while waiting:
            if (name := waiting.pop()) in self.jobs and name not in found:
                found.add(name)
                waiting += self.inputs_of(name)
        return found


def _of_job(name: str, job: StoredJob) -> Removal:
    outputs, checksums = set(job.done.files if job.done else ()), (job.done and job.done.checksums) or {}
    card = job.folder / MODEL_CARD
    if card.is_file() and file_sha256(card) != checksums.get(MODEL_CARD):
        outputs.discard(MODEL_CARD)
    names = [
        one
        for one in files_in(job.folder)
        if one in outputs or _BOOKKEEPING.fullmatch(one) or _PROGRESS.fullmatch(one)
    ]
    names.sort(key=lambda one: one == DONE)
    return Removal(name, job.label, job.folder, [job.folder / one for one in names])


def prune(store: Path) -> list[Removal]:
    with FileLock(store / STORE_LOCK):  # no command can record a new use meanwhile
        removals = Inventory(store).prunable()
        for removal in removals:
            removal.delete()
            if removal.name == removal.folder.name:
                (store / LOCKS / removal.name).unlink(missing_ok=True)
    return removals


def remove(store: Path, names: Sequence[str]) -> list[Removal]:
    """One bad name stops all of it."""
    # As a shell completes it, a run is OUT/NAME/.
    names = [Path(name).name if Path(name).parent.resolve() == store.resolve() else name for name in names]
    names = list(dict.fromkeys(name.rstrip("/") for name in names))
    with FileLock(store / STORE_LOCK):
        inventory = Inventory(store)
        removals = [inventory.removable(name, names) for name in names]
        for removal in removals:
            removal.delete()
    return removals
