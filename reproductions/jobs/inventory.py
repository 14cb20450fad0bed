"""A store's runs and jobs at one moment, and which needs which."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from datamodules.errors import DataError
from reports.files import RESULTS_NAME, load_results, run_folders
from reports.schema import Results
from reproductions.errors import UsageError
from reproductions.jobs.job_folder import is_locked
from reproductions.jobs.store import Store
from reproductions.jobs.stored_jobs import JOB_NAME, stored_jobs
from reproductions.jobs.uses import Use, lock_path, record_path, recorded_uses, stamps_now

_JOB_IN_RESULTS = re.compile(rb"jobs/([\w-]+)")


@dataclass
class StoredRun:
    folder: Path
    results: Results | None  # None until it has finished
    jobs: set[str]
    is_running: bool
    problem: str | None  # what is damaged
    jobs_are_known: bool


def existing_store(out: Path) -> Path:
    path = Store(out).path
    if not ((path / "store.json").exists() or stored_jobs(path) or run_folders(path)):
        raise UsageError(f"{out} holds no runs or models. Run a paper first, or name the store with --out.")
    return path


def superseded_runs(store: str | Path) -> dict[str, str]:
    """A warning for each run whose numbers came from jobs that have since run again, with another outcome."""
    store, warnings = Path(store), {}
    for name, use in recorded_uses(store).items():
        if use and use.stamps and (store / name / RESULTS_NAME).exists():
            present = stamps_now(store, use.stamps)
            kinds = {job.rpartition("-")[0] for job in present if present[job] != use.stamps[job]}
            if kinds:
                warnings[name] = (
                    f"These numbers are out of date: jobs behind them ({', '.join(sorted(kinds))}) have "
                    "since run again, with another outcome. Repeat this run's command, without --redo."
                )
    return warnings


class Inventory:
    def __init__(self, store: Path) -> None:
        self.store, self.jobs = store, stored_jobs(store)
        self._uses = recorded_uses(store)

    @cached_property
    def runs(self) -> dict[str, StoredRun]:
        recorded = {name for name in self._uses if not JOB_NAME.fullmatch(name)}
        names = recorded | {folder.name for folder in run_folders(self.store)}
        return {name: self._run(name) for name in sorted(names)}

    @cached_property
    def kept_models(self) -> dict[str, set[str]]:
        """The models that `train` gave the user, or may have, each with the jobs that belong with it."""
        old: dict[str, Use | None] = {
            name: None for name, job in self.jobs.items() if job.is_model_of_unknown_origin
        }
        return {
            name: self._with_inputs([name, *(use.jobs if use else ())])
            for name, use in (old | self._uses).items()
            if JOB_NAME.fullmatch(name)
        }

    def unused(self) -> set[str]:
        for name, run in self.runs.items():
            if not run.jobs_are_known:
                raise UsageError(
                    f"Cannot tell which jobs the run {name} uses: {run.problem} Run it again, or `rm` it."
                )
        live = self._with_inputs(
            name
            for name, job in self.jobs.items()
            if job.is_running or (job.can_resume and not job.is_abandoned)
        )
        return set(self.jobs).difference(
            live, *self.kept_models.values(), *(run.jobs for run in self.runs.values())
        )

    def users_of(self, job: str) -> list[str]:
        """The runs, and the models from `train`, that need this job."""
        needs = {name: run.jobs for name, run in self.runs.items()} | self.kept_models
        return [name for name, jobs in needs.items() if job in jobs]

    def inputs_of(self, name: str) -> set[str]:
        return {other for stamp in self.jobs[name].input_stamps for other in self._by_stamp.get(stamp, ())}

    @cached_property
    def _by_stamp(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name, job in self.jobs.items():
            if job.done:
                names.setdefault(job.done.stamp, []).append(name)
        return names

    def _run(self, name: str) -> StoredRun:
        folder, use = self.store / name, self._uses.get(name)
        results, problem, jobs = None, None, set(use.jobs if use else ())
        if name in self._uses and use is None:
            problem = f"{record_path(self.store, name)} is damaged."
        known = problem is None
        if (folder / RESULTS_NAME).exists():
            try:
                results = load_results(folder)
                # Results may be older than the record, and their page still shows what they name.
                named = _JOB_IN_RESULTS.findall((folder / RESULTS_NAME).read_bytes())
                jobs.update(job.decode() for job in named)
            except DataError as error:
                problem, known = f"{str(error).rstrip('.')}.", use is not None
        jobs = self._with_inputs(jobs)
        running = is_locked(lock_path(self.store, name))
        return StoredRun(folder, results, jobs if use else self._with_derived(jobs), running, problem, known)

    def _with_inputs(self, names: Iterable[str]) -> set[str]:
        found, waiting = set(), list(names)
        while waiting:
            if (name := waiting.pop()) in self.jobs and name not in found:
                found.add(name)
                waiting += self.inputs_of(name)
        return found

    def _with_derived(self, names: set[str]) -> set[str]:
        """Results with no record name only their models, and may use whatever follows from those."""
        stamps = {done.stamp for name in names if (done := self.jobs[name].done)}
        derived = {
            name
            for name, job in self.jobs.items()
            if name not in names and job.kind != "train" and job.input_stamps and job.input_stamps <= stamps
        }
        return self._with_derived(names | derived) if derived else names
