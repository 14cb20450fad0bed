"""The whole program: `reproduce` takes a paper from its settings to its report. The commands only call it."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from datamodules.errors import DataUnavailableError
from datamodules.storage.download import offline
from lightning_modules.systems import load_plugin
from reports import wandb
from reports.build import build_index, build_report
from reports.files import check_run, save_results
from reports.schema import Results
from reproductions.design.config import (
    RecipeName,
    default_recipe,
    fallback_settings,
    load_settings,
    name_of,
    own_data_settings,
    recipes_differ,
)
from reproductions.design.corpus import find_corpus
from reproductions.design.design import Design, Paper
from reproductions.design.lab import Lab
from reproductions.design.papers import load_paper, paper_of_system
from reproductions.design.planning import Run, plan_run
from reproductions.design.request import ModelRequest, Request
from reproductions.errors import RanksLent, UsageError, note
from reproductions.jobs.job import Job, with_dependencies
from reproductions.jobs.runner import run_jobs
from reproductions.jobs.store import Store, recorded_use
from reproductions.studies.added import with_system
from reproductions.studies.vary import study, study_settings
from reproductions.tasks.captioning import CaptionLab
from reproductions.tasks.grid import paper_grid
from reproductions.tasks.reverse_copy import CopyLab
from reproductions.tasks.translation.lab import TextLab
from reproductions.verdicts.provenance import Command
from reproductions.verdicts.reproduction import Reproduction
from reproductions.verdicts.results import gather_results, model_facts
from reproductions.verdicts.tables import early_row

Answer = TypeVar("Answer")
WarningsOf = Callable[[Job, Store], list[str]]

_LABS: dict[str, type[Lab]] = {"translation": TextLab, "captioning": CaptionLab, "reverse-copy": CopyLab}
_SMALL_DOWNLOAD_BYTES = 10_000_000


def reproduce(paper: str | Paper, **options: Any) -> Reproduction:
    """Runs the jobs of a paper that the store lacks, judges its claims, and writes its report.

    The options are the command line's: `scale`, `recipe`, `settings`, `data`, `langs`, `seed`, `claims`,
    `add`, `with_baseline`, `hours`, `plugins`, `out`, `redo`, and those that choose the hardware.

        reproduce("sutskever2014", scale="demo", settings={"training.steps": 20}).claims()
    """
    return _or_as_demo(_reproduce, Request.of(paper, options))


def train_model(system: str, **options: Any) -> dict[str, Any]:
    """The same path for one model, which gets no report. Returns what `train --json` prints."""
    return _or_as_demo(_train_model, ModelRequest.of(system, options))


def _reproduce(request: Request) -> Reproduction:
    run, command = _begin(request)
    folder = run.store.path / run.name
    gather = partial(gather_results, request, run.lab, run.design, command, folder)
    return carry_out(run.design, command, folder, run.lab.warnings, gather)


def carry_out(
    design: Design,
    command: Command,
    folder: Path,
    warnings_of: WarningsOf,
    gather: Callable[[list[str]], Results],
    models: Iterable[Path] = (),
) -> Reproduction:
    """From a design to its report. `gather` is given the warnings, and `models` are stored ones in use."""
    check_run(folder, [row.id for row in design.rows] + [table.id for table in design.tables])
    with recorded_use(command.store, folder.name, with_dependencies(design.jobs()), command.line, models):
        results = gather(_run_design(design, command, warnings_of))
        save_results(results, folder)
        build_report(folder)
        build_index(folder.parent)
    return Reproduction(results, wandb.log_results(folder))


def _train_model(request: Request) -> dict[str, Any]:
    run, command = _begin(request)
    store, model = run.store, run.design.further_jobs[0]
    with recorded_use(store, model.name, run.plan.jobs, command.line):
        warnings = _run_design(run.design, command, run.lab.warnings)
        facts = model_facts(run.lab, run.design, store, warnings)
        wandb.log_model(store.folder(model), model.settings, model.extras, store.result(model), facts["test"])
    return facts


def _or_as_demo(function: Callable[[Request], Answer], request: Request) -> Answer:
    """Where neither a scale nor data was named, data that cannot be had is no reason to stop."""
    try:
        return function(request)
    except DataUnavailableError as error:
        if request.scale or request.data or request.sets("data.corpus"):
            raise
        note(f"{error}\nRunning the demo scale instead, on synthetic data.\n")
    shorter = [] if request.chooses_length() else fallback_settings(_paper_of(request))
    return function(request.model_copy(update={"scale": "demo", "settings": [*shorter, *request.settings]}))


def _begin(request: Request) -> tuple[Run, Command]:
    """Tells the plan, and refuses one that cannot fit before any large download."""
    lab = open_lab(request)
    quick = offline() or lab.corpus.download_bytes < _SMALL_DOWNLOAD_BYTES
    if lab.corpus.absent and quick and not request.scale:
        lab = _with_data(lab, request)  # first, so that no plan is told for data that cannot be had
    run = plan_run(request, lab)
    resources = run.plan.machine.resources
    if resources.leads:
        note(run.describe())
        if obstacles := run.obstacles():
            raise UsageError(f"This run cannot fit. {' '.join(obstacles)}")
    if run.lab.corpus.absent:
        run = run.with_lab(_with_data(run.lab, request))
    if not resources.leads:  # of several nodes, only the first keeps records and writes results
        run_jobs(run.plan.jobs, run.store, resources)
        raise RanksLent
    return run, Command(request.typed or request.command_line(), run.store, resources)


def _run_design(design: Design, command: Command, warnings_of: WarningsOf) -> list[str]:
    """Runs the jobs that are not done, each in a process of its own. Returns the warnings that it told."""
    store, jobs = command.store, with_dependencies(design.jobs())
    wandb.connect(store.path)
    pending, told = set(store.unfinished(jobs)), list[str]()

    def untold(finished: Iterable[Job]) -> list[str]:
        warnings = dict.fromkeys(warning for job in finished for warning in warnings_of(job, store))
        told.extend(new := [warning for warning in warnings if warning not in told])
        return [f"warning: {warning}" for warning in new]

    def on_finished(job: Job) -> list[str]:
        return [*untold([job]), *early_row(design, job, store)]

    for line in untold(job for job in jobs if job not in pending):
        note(line)
    run_jobs(jobs, store, command.resources, on_finished, design.first)
    for line in untold(job for job in jobs if job in pending):  # another command may have run some of them
        note(line)
    return told


def open_lab(request: Request) -> Lab:
    """The paper with its checked settings, and what is known of its data before any download."""
    for plugin in request.plugins:
        load_plugin(plugin)
    paper, scale = _paper_of(request), request.scale or "laptop"
    overrides = study_settings(request.vary, request.settings) if request.vary else request.settings
    if request.data:
        overrides = [*own_data_settings(paper, scale), *overrides]
    recipe = _recipe_of(request, paper, scale)
    lab = _LABS[paper.task](
        replace(paper, design=partial(_asked_design, paper, request)),
        scale,
        recipe,
        overrides,
        load_settings(paper, scale, recipe, overrides),
        cache(partial(find_corpus, paths=request.data, langs=request.langs, fetch=False)),
        request.out if isinstance(request.out, Store) else Store(request.out, request.redo),
        seed=request.seed,
        with_baseline=request.with_baseline,
        start_from=request.start_from if isinstance(request, ModelRequest) else None,
    )
    return lab.with_stretched_halving()


def _with_data(lab: Lab, request: Request) -> Lab:
    fetching = cache(partial(find_corpus, paths=request.data, langs=request.langs, fetch=True))
    fetching(lab.settings.data)
    return replace(lab, find_corpus=fetching)


def _asked_design(paper: Paper, request: Request, lab: Lab) -> Design:
    """The paper's design, with the systems of --add, and cut down to the claims of --claim."""
    design = paper.design(lab)
    if not isinstance(design, Design):
        raise UsageError(f"The design of {paper.name} must return a Design, and not {design!r:.40}.")
    design.check()
    for system in dict.fromkeys(request.add):
        if not isinstance(lab, TextLab):
            raise UsageError(f"--add is for the translation papers, and {paper.name} is not one.")
        design = with_system(design, lab, system, request.recipe)
    return design.for_claims(list(dict.fromkeys(request.claims))) if request.claims else design


def _paper_of(request: Request) -> Paper:
    """`train`, `study` and `compare` each run a paper that is made for them."""
    if isinstance(request, ModelRequest):
        return replace(paper_of_system(request.name), design=partial(_one_model, request.test))
    if request.vary:
        paper = paper_of_system(request.name)
        if request.with_baseline and not paper.has_baseline:
            raise UsageError(
                f"Only a study of sutskever or cho takes --with-baseline, not one of {paper.system}."
            )
        return replace(
            paper,
            name=f"study-{request.name}",
            title=f"A study of {request.name}: {', '.join(request.vary)}",
            citation="",
            design=partial(study, axes=request.vary),
        )
    paper = load_paper(request.paper) if isinstance(request.paper, str) else request.paper
    if request.grid:
        return replace(paper, design=partial(paper_grid, paper, request.grid))
    if request.recipe and "recipe" in paper.varies:
        raise UsageError(f"{paper.name} trains under both recipes, so it takes no --recipe.")
    if request.with_baseline and not paper.has_baseline:
        raise UsageError(f"{paper.name} has no phrase-based rows, so it takes no --with-baseline.")
    for name in (name_of(text) for text in request.settings):
        if name in paper.varies:
            raise UsageError(
                f"{paper.name} sets {name} itself, row by row. `train` and `compare` leave it to you."
            )
    return paper


def _one_model(test: bool, lab: Lab) -> Design:
    jobs = [lab.train(lab.paper.system)]
    if test:
        jobs.append(lab.decode(jobs[:1]))
        if isinstance(lab, TextLab):
            jobs.append(lab.memorisation(jobs[-1]))
    return Design([], [], further_jobs=jobs)


def _recipe_of(request: Request, paper: Paper, scale: str) -> RecipeName:
    """`train` is after the best model. A rate that is given without a recipe is meant for the modern one."""
    usual = default_recipe(paper, scale)
    if request.recipe or scale == "paper" or not recipes_differ(paper, scale):
        return request.recipe or usual
    return "modern" if isinstance(request, ModelRequest) or request.optimiser_settings() else usual
