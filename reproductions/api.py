"""The whole program: `reproduce` takes a paper from its settings to its report. The commands only call it."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

from datamodules.errors import DataUnavailableError
from reports.build import build_index, build_report
from reports.files import save_results
from reports.schema import Results
from reports.wandb_sync import log_model, log_rows
from reproductions.design.design import Design, Paper
from reproductions.design.request import ModelRequest, Request
from reproductions.errors import RanksLent
from reproductions.jobs.job import with_dependencies
from reproductions.jobs.runner import run_jobs
from reproductions.jobs.uses import recorded_use
from reproductions.run import Run, announce, open_lab, plan_run
from reproductions.verdicts.notices import Notices, WarningsOf, note
from reproductions.verdicts.provenance import Command
from reproductions.verdicts.reproduction import Reproduction
from reproductions.verdicts.results import gather_results, model_facts

Answer = TypeVar("Answer")


def _or_at_demo_scale(function: Callable[..., Answer]) -> Callable[..., Answer]:
    """Where neither a scale nor data was named, data that cannot be had is no reason to stop."""

    @wraps(function)
    def with_fallback(*arguments: Any, **options: Any) -> Answer:
        try:
            return function(*arguments, **options)
        except DataUnavailableError as error:
            if options.get("scale") or options.get("data"):
                raise
            note(f"{error}\nRunning the demo scale instead, on synthetic data.\n")
        return function(*arguments, **options | {"scale": "demo"})

    return with_fallback


@_or_at_demo_scale
def reproduce(paper: str | Paper, **options: Any) -> Reproduction:
    """Runs the jobs of a paper that the store lacks, judges its claims, and writes its report.

    The options are the command line's: `scale`, `recipe`, `settings`, `data`, `langs`, `seed`, `claims`,
    `add`, `with_baseline`, `hours`, `plugins`, `out`, `redo`, and those that choose the hardware.

        reproduce("sutskever2014", scale="demo", settings={"training.steps": 20}).claims()
    """
    request = Request.of(paper, options)
    lab = open_lab(request)  # the settings and the data
    run = announce(plan_run(request, lab))  # rows, claims and figures over jobs, and what those will take
    lend_ranks_unless_leading(run)
    folder = run.command.store.path / run.name
    with recorded_use(run.command.store, folder.name, run.plan.jobs, run.command.line):
        warnings = run_design(run.design, run.command, run.lab.warnings)
        results = gather_results(request, run.lab, run.design, run.command, folder, warnings)
        write_report(results, folder)
    return Reproduction(results)


@_or_at_demo_scale
def train_model(system: str, **options: Any) -> dict[str, Any]:
    """The same path for one model, which gets no report. Returns what `train --json` prints."""
    request = ModelRequest.of(system, options)
    run = announce(plan_run(request, open_lab(request)))
    lend_ranks_unless_leading(run)
    store, model = run.command.store, run.design.further_jobs[0]
    with recorded_use(store, model.name, run.plan.jobs, run.command.line):
        warnings = run_design(run.design, run.command, run.lab.warnings)
        facts = model_facts(run.lab, run.design, store, warnings)
        log_model(store.folder(model), model.settings, model.extras, store.result(model), facts["test"])
    return facts


def run_design(design: Design, command: Command, warnings_of: WarningsOf) -> list[str]:
    """Runs the jobs that are not done, each in a process of its own. Returns the warnings that it told."""
    store, jobs = command.store, with_dependencies(design.jobs())
    pending = set(store.unfinished(jobs))
    notices = Notices(design, store, warnings_of)
    notices.warn_of(job for job in jobs if job not in pending)
    run_jobs(jobs, store, command.resources, notices.on_finished, design.first)
    notices.warn_of(job for job in jobs if job in pending)  # another command may have run some of them
    notices.warn_of_changed_code(jobs)
    return notices.warnings


def lend_ranks_unless_leading(run: Run) -> None:
    """Of several nodes, only the first keeps records and writes results."""
    if not run.command.resources.leads:
        run_jobs(run.plan.jobs, run.command.store, run.command.resources)
        raise RanksLent


def write_report(results: Results, folder: Path) -> None:
    save_results(results, folder)
    build_report(folder)
    build_index(folder.parent)
    log_rows(folder)
