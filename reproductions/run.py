"""From a request to a planned run: its settings, its design, and what that takes here. Nothing is trained."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from rich.filesize import decimal

from datamodules.storage.download import data_home, offline
from lightning_modules.plugins import load_plugin
from lightning_modules.systems import all_systems
from reproductions.design.config import RecipeName, default_recipe, load_settings, name_of
from reproductions.design.corpus import find_corpus
from reproductions.design.design import Design, Paper
from reproductions.design.lab import Lab
from reproductions.design.papers import load_paper, paper_of_system
from reproductions.design.plan.budget import budget_path, steps_within
from reproductions.design.plan.describe import describe, lack_of_disk, lack_of_memory
from reproductions.design.plan.estimate import Plan, estimate, steps_worth_timing
from reproductions.design.plan.machine import Machine, described_machine, this_machine, time_steps
from reproductions.design.request import Grid, ModelRequest, Request
from reproductions.design.settings import LENGTH_SETTINGS, OPTIMISER_SETTINGS
from reproductions.errors import RunError, UsageError, did_you_mean
from reproductions.jobs.job import Job, with_dependencies
from reproductions.jobs.store import Store
from reproductions.studies.added import with_system
from reproductions.studies.study_baseline import study_with_baseline
from reproductions.studies.vary import study, study_settings
from reproductions.tasks.captioning.lab import CaptionLab
from reproductions.tasks.grid import grid
from reproductions.tasks.reverse_copy.lab import CopyLab
from reproductions.tasks.translation.lab import TextLab
from reproductions.verdicts.notices import note
from reproductions.verdicts.provenance import Command
from reproductions.verdicts.selection import select_claims
from reproductions.verdicts.tables import check_design

_LABS: dict[str, type[Lab]] = {"translation": TextLab, "captioning": CaptionLab, "reverse-copy": CopyLab}
_LARGE_SCALES = ("workstation", "paper")


@dataclass(frozen=True)
class Run:
    request: Request
    command: Command
    lab: Lab
    design: Design
    plan: Plan

    def with_lab(self, lab: Lab, machine: Machine | None = None) -> "Run":
        return _planned(self.request, self.command, lab, machine or self.plan.machine)

    def obstacles(self) -> list[str]:
        disk = {data_home(): self.lab.corpus.disk_bytes, self.command.store.path: self.plan.store_disk_bytes}
        return lack_of_disk(disk) + lack_of_memory(self.plan)

    def describe(self) -> str:
        lab, corpus, training = self.lab, self.lab.corpus, self.lab.settings.training
        steps = [model.steps for model in self.plan.models.values()] or [0]
        length = f"{min(steps):,} to {max(steps):,}" if min(steps) < max(steps) else f"{steps[0]:,}"
        lines = {
            "Data": f"{corpus.name}, about {corpus.pairs:,} training pairs" if corpus.pairs else corpus.name,
            "Recipe": f"{lab.recipe}: {training.optimizer} at rate {training.learning_rate:g}, "
            f"{length} batches of {training.batch_size}",
        }
        if corpus.absent:
            sizes = f"{decimal(corpus.download_bytes)}, which take {decimal(corpus.disk_bytes)}"
            lines["Download"] = f"{sizes} in {data_home()}"
        lines |= describe(self.plan, self.command.store.path)
        heading = f"Plan: {lab.paper.name} at {lab.scale} scale"
        return "\n".join([heading, *(f"  {name:<9}{text}" for name, text in lines.items())])

    @property
    def name(self) -> str:
        """Of its folder. Other data, settings or seeds get another, so that different results never meet."""
        request, lab, paper = self.request, self.lab, self.lab.paper
        name = f"{paper.name}-{lab.scale}"
        variant: list[Any] = list(request.vary.items())
        if request.grid:
            name += "-compare"
            variant += [
                request.grid.ensembles,
                sorted(set(request.grid.beams)),
                sorted(set(request.grid.alphas)),
            ]
        unnamed_recipe = "paper" if lab.scale == "paper" else "modern"
        if lab.recipe != unnamed_recipe and _recipes_differ(paper, lab.scale):
            name += f"-{lab.recipe}-recipe"
        if lab.with_baseline and paper.has_baseline:
            name += "-baseline"
        if request.add:
            name += "-added"
            variant.append({"add": request.add, "recipe": request.recipe})
        if request.claims:
            name += "-claims"
            variant.append({"claims": sorted(set(request.claims))})
        other_langs = getattr(lab.corpus.source, "langs", ("en", "fr")) != ("en", "fr")
        settings = lab.settings.deciding()
        changed = lab.seed != 1 or settings != load_settings(paper, lab.scale, lab.recipe).deciding()
        if variant or lab.corpus.own or other_langs or changed:
            identity = json.dumps([lab.corpus.fingerprint, lab.seed, settings, *variant], sort_keys=True)
            name += "-" + hashlib.sha256(identity.encode()).hexdigest()[:8]
        return name + request.folder_suffix


def open_lab(request: Request) -> Lab:
    """The paper with its checked settings, and what is known of its data before any download."""
    for plugin in request.plugins:
        load_plugin(plugin)
    paper, scale = _paper_of(request), request.scale or "laptop"
    overrides = study_settings(request.vary, request.settings) if request.vary else request.settings
    recipe = _recipe_of(request, paper, scale)
    lab = _LABS[paper.task](
        paper,
        scale,
        recipe,
        overrides,
        load_settings(paper, scale, recipe, overrides),
        cache(partial(find_corpus, paths=request.data, langs=request.langs, fetch=False)),
        seed=request.seed,
        with_baseline=request.with_baseline,
        start_from=request.start_from if isinstance(request, ModelRequest) else None,
    )
    return lab.with_stretched_halving()


def plan_run(request: Request, lab: Lab, dry_run: bool = False) -> Run:
    """The design, and its plan for this machine: its ranks, its speed, and the steps that --hours allows."""
    machine = described_machine(request, lab.scale in _LARGE_SCALES) if dry_run else this_machine(request)
    store = request.out if isinstance(request.out, Store) else Store(request.out, request.redo)
    command = Command(request.typed or request.command_line(), store, machine.resources)
    run = _planned(request, command, lab, machine)
    check_redo(request.redo, run.plan.jobs)
    run = _with_ranks(run)
    will_stop = bool(run.obstacles()) or (lab.corpus.absent and offline() and not dry_run)
    if not will_stop:
        run = _with_timed_steps(run)
    if request.hours:
        run = _within_hours(run, request.hours, keep=not (dry_run or will_stop))
    if machine.resources.leads:
        for remark in _remarks(run):
            note(remark)
    return run


def announce(run: Run) -> Run:
    """Tells the plan, refuses one that cannot fit, and only then downloads the data."""
    if run.command.resources.leads:
        note(run.describe())
        if obstacles := run.obstacles():
            raise UsageError(f"This run cannot fit. {' '.join(obstacles)}")
    if not run.lab.corpus.absent:
        return run
    fetching = partial(find_corpus, paths=run.request.data, langs=run.request.langs, fetch=True)
    return run.with_lab(replace(run.lab, find_corpus=cache(fetching)))


def check_redo(kinds: Sequence[str], jobs: Sequence[Job]) -> None:
    known = sorted({job.kind for job in with_dependencies(jobs)})
    for kind in kinds:
        if kind not in known:
            raise UsageError(
                f"This command has no job of the kind {kind!r}.{did_you_mean(kind, known)} "
                f"--redo takes {', '.join(known)}."
            )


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
            design=partial(study_with_baseline if request.with_baseline else study, axes=request.vary),
        )
    paper = load_paper(request.paper) if isinstance(request.paper, str) else request.paper
    if request.grid:
        return replace(paper, design=partial(_grid_design, paper, request.grid))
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
    model = lab.train(lab.paper.system)
    return Design([], [], further_jobs=[model, lab.decode([model])] if test else [model])


def _grid_design(paper: Paper, axes: Grid, lab: Lab) -> Design:
    seeds = len(lab.seeds)
    sizes = sorted(set(axes.ensembles or (1, min(2, seeds), seeds)))
    members = [paper.member(lab, index) for index in range(sizes[-1])]
    rows, table = grid(lab, members, sizes, sorted(set(axes.beams)), sorted(set(axes.alphas)))
    return Design(rows, [table], departures=paper.design(lab).departures)


def _recipe_of(request: Request, paper: Paper, scale: str) -> RecipeName:
    """`train` is after the best model. A rate that is given without a recipe is meant for the modern one."""
    usual = default_recipe(paper, scale)
    if request.recipe or scale == "paper" or not _recipes_differ(paper, scale):
        return request.recipe or usual
    return "modern" if isinstance(request, ModelRequest) or _optimiser_settings(request) else usual


def _optimiser_settings(request: Request) -> list[str]:
    return [name_of(text) for text in request.settings if name_of(text) in OPTIMISER_SETTINGS]


def _recipes_differ(paper: Paper, scale: str) -> bool:
    return load_settings(paper, scale, "paper") != load_settings(paper, scale, "modern")


def _planned(request: Request, command: Command, lab: Lab, machine: Machine) -> Run:
    lab = replace(lab, models={}, disk={})
    design = lab.paper.design(lab)
    if not isinstance(design, Design):
        raise UsageError(f"The design of {lab.paper.name} must return a Design, and not {design!r:.40}.")
    check_design(design)
    for system in dict.fromkeys(request.add):
        if not isinstance(lab, TextLab):
            raise UsageError(f"--add is for the translation papers, and {lab.paper.name} is not one.")
        design = with_system(design, lab, system, request.recipe)
    if request.claims:
        design = select_claims(design, list(dict.fromkeys(request.claims)))
    if lab.budgeted:
        design.departures.append(f"--hours {request.hours:g} chose {lab.settings.training.steps:,} steps.")
    jobs = with_dependencies(design.jobs())
    done = set(jobs) - set(command.store.unfinished(jobs))
    return Run(request, command, lab, design, estimate(jobs, done, lab.models, lab.disk, machine))


def _with_ranks(run: Run) -> Run:
    """GPUs that no model needs for itself go to DDP, and further ranks only make a model fit."""
    request, resources = run.request, run.command.resources
    if request.devices or request.nodes > 1:
        return run.with_lab(replace(run.lab, ranks=(request.devices or resources.devices) * resources.nodes))
    if not _meant_for_gpus(run.lab):
        return run  # a narrow model gains nothing from DDP
    to_train = max(1, sum(job.kind == "train" for job in run.plan.pending))
    choices = range(max(1, resources.devices // to_train), resources.devices + 1)
    runs = [run.with_lab(replace(run.lab, ranks=ranks)) for ranks in choices]
    return next((candidate for candidate in runs if not candidate.obstacles()), runs[0])


def _with_timed_steps(run: Run) -> Run:
    machine = run.plan.machine
    steps = steps_worth_timing(run.plan, always=bool(run.request.hours))
    if not steps:
        return run
    try:
        timed = time_steps(steps, machine.resources)
    except RunError:  # a whole batch may be too much for one GPU, and yet fit when it is split
        note("note: A few trial steps failed, so the plan's time is an assumption.")
        return run
    lab = run.lab if machine.resources.gpus else replace(run.lab, step_seconds=timed)  # a job's are a core's
    return run.with_lab(lab, replace(machine, step_seconds=timed))


def _within_hours(run: Run, hours: float, keep: bool) -> Run:
    request, lab = run.request, replace(run.lab, budgeted=True)
    if given := set(LENGTH_SETTINGS) & {*request.vary, *(name_of(text) for text in request.settings)}:
        raise UsageError(f"--hours chooses the number of steps, so it does not go with {min(given)}.")

    def taking(steps: int) -> Run:
        return run.with_lab(lab.under([f"training.steps={steps}"]))

    corpus = lab.corpus.fingerprint if lab.corpus.own else None  # a named one may have yet to be downloaded
    models = sorted(job.label for job in lab.models)
    identity = [hours, corpus, lab.settings.deciding(), models, *sorted(request.claims)]
    path = budget_path(run.command.store.path, identity)
    return taking(steps_within(hours, lambda steps: taking(steps).plan.seconds, path, keep))


def _remarks(run: Run) -> list[str]:
    """What may surprise the user in a plan."""
    request, lab, resources = run.request, run.lab, run.command.resources
    remarks = []
    tuned = _optimiser_settings(request)
    chose_recipe = not request.recipe and lab.recipe != default_recipe(lab.paper, lab.scale)
    if tuned and chose_recipe and not isinstance(request, ModelRequest):
        remarks.append(
            f"note: {tuned[0]} is set and --recipe is not, so the other settings are those of "
            "--recipe modern. Add --recipe paper to change the paper's own recipe instead."
        )
    designed = {job.settings["system"] for job in lab.models}
    for system in all_systems():
        if request.plugins and not system.built_in and system.name not in designed:
            remarks.append(
                f"note: This command does not use the plugin's system {system.name}. `train {system.name}` "
                f"trains it, and --add {system.name} gives it a row in a paper."
            )
    if resources.unused_gpus:
        remarks.append(f"warning: {resources.unused_gpus}")
    if _meant_for_gpus(lab) and not resources.gpus:
        remarks.append(
            f"warning: NO GPU IS IN USE, and {lab.scale} scale is meant for one. See the plan's time."
        )
    return remarks


def _meant_for_gpus(lab: Lab) -> bool:
    return lab.scale in _LARGE_SCALES and lab.paper.task != "reverse-copy"
