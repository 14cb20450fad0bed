"""From a lab to a planned run: its design, and what that takes on this machine. Nothing is trained."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from rich.filesize import decimal

from datamodules.storage.download import data_home, offline
from lightning_modules.precision import resolve_precision
from lightning_modules.systems import all_systems
from reproductions.design.config import default_recipe, name_of, recipes_differ
from reproductions.design.design import Design
from reproductions.design.estimate import (
    Plan,
    budget_path,
    describe,
    estimate,
    lack_of_disk,
    lack_of_memory,
    steps_within,
    steps_worth_timing,
)
from reproductions.design.lab import Lab
from reproductions.design.machine import (
    Machine,
    choose_ranks,
    described_machine,
    this_machine,
    time_steps,
)
from reproductions.design.request import ModelRequest, Request
from reproductions.design.settings import LENGTH_SETTINGS
from reproductions.errors import RunError, UsageError, did_you_mean, note
from reproductions.jobs.job import Job, with_dependencies
from reproductions.jobs.store import Store

_LARGE_SCALES = ("workstation", "paper")


@dataclass(frozen=True)
class Run:
    request: Request
    lab: Lab
    design: Design
    plan: Plan

    @property
    def store(self) -> Store:
        return self.lab.store

    def with_lab(self, lab: Lab, machine: Machine | None = None) -> "Run":
        return _planned(self.request, lab, machine or self.plan.machine)

    def obstacles(self) -> list[str]:
        disk = {data_home(): self.lab.corpus.disk_bytes, self.store.path: self.plan.store_disk_bytes}
        return lack_of_disk(disk) + lack_of_memory(self.plan)

    def describe(self) -> str:
        lab, corpus, training = self.lab, self.lab.corpus, self.lab.settings.training
        steps = [model.steps for model in self.plan.models.values()] or [0]
        length = f"{min(steps):,} to {max(steps):,}" if min(steps) < max(steps) else f"{steps[0]:,}"
        rates = [f"{training.optimizer} at rate {training.learning_rate:g}"]
        if training.embedding_rate:
            rates.append(f"embeddings at {training.embedding_rate:g}")
        if training.optimizer == "muon":
            rates.append(f"matrices at {training.matrix_rate:g}")
        lines = {
            "Data": f"{corpus.name}, about {corpus.pairs:,} training pairs" if corpus.pairs else corpus.name,
            "Recipe": f"{lab.recipe}: {', '.join(rates)}, {length} batches of {training.batch_size}",
        }
        if corpus.absent:
            sizes = f"{decimal(corpus.download_bytes)}, which take {decimal(corpus.disk_bytes)}"
            lines["Download"] = f"{sizes} in {data_home()}"
        lines |= describe(self.plan, self.store.path)
        heading = f"Plan: {lab.paper.name} at {lab.scale} scale"
        return "\n".join([heading, *(f"  {name:<9}{text}" for name, text in lines.items())])

    @property
    def name(self) -> str:
        """Of its folder. Other data, settings or seeds get another, so that different results never meet."""
        request, lab, paper = self.request, self.lab, self.lab.paper
        words = [paper.name, lab.scale]
        variant: list[Any] = list(request.vary.items())
        if lab.on_tuned_corpus:
            words.append(lab.settings.data.corpus)
        if request.grid:
            words.append("compare")
            variant.append({name: sorted(set(values or ())) for name, values in request.grid})
        usual_recipe = "paper" if lab.scale == "paper" else "modern"
        if lab.recipe != usual_recipe and recipes_differ(paper, lab.scale):
            words.append(f"{lab.recipe}-recipe")
        if lab.with_baseline and paper.has_baseline:
            words.append("baseline")
        if request.add:
            words.append("added")
            variant.append({"add": request.add, "recipe": request.recipe})
        if request.claims:
            words.append("claims")
            variant.append({"claims": sorted(set(request.claims))})
        other_langs = getattr(lab.corpus.source, "langs", ("en", "fr")) != ("en", "fr")
        settings = lab.settings.deciding()
        changed = lab.seed != 1 or settings != replace(lab, overrides=()).under(()).settings.deciding()
        if variant or lab.corpus.own or other_langs or changed:
            identity = json.dumps([lab.corpus.fingerprint, lab.seed, settings, *variant], sort_keys=True)
            words.append(hashlib.sha256(identity.encode()).hexdigest()[:8])
        return "-".join(words) + request.folder_suffix


def plan_run(request: Request, lab: Lab, dry_run: bool = False) -> Run:
    """The design, and its plan for this machine: its ranks, its speed, and the steps that --hours allows."""
    machine = described_machine(request, lab.scale in _LARGE_SCALES) if dry_run else this_machine(request)
    resolve_precision(lab.settings.training.precision, on_gpu=bool(machine.resources.gpus or request.gpu))
    run = _planned(request, lab, machine)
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


def _planned(request: Request, lab: Lab, machine: Machine) -> Run:
    lab = replace(lab, models={}, disk={})
    design = lab.paper.design(lab)
    if lab.budgeted:
        design.departures.append(f"--hours {request.hours:g} chose {lab.settings.training.steps:,} steps.")
    jobs = with_dependencies(design.jobs())
    done = set(jobs) - set(lab.store.unfinished(jobs))
    return Run(request, lab, design, estimate(jobs, done, lab.models, lab.disk, machine))


def check_redo(kinds: Sequence[str], jobs: Sequence[Job]) -> None:
    known = sorted({job.kind for job in with_dependencies(jobs)})
    for kind in kinds:
        if kind not in known:
            raise UsageError(
                f"This command has no job of the kind {kind!r}.{did_you_mean(kind, known)} "
                f"--redo takes {', '.join(known)}."
            )


def _with_ranks(run: Run) -> Run:
    def on(ranks: int) -> Run:
        return run.with_lab(replace(run.lab, ranks=ranks))

    ranks = choose_ranks(
        run.request,
        run.plan.machine.resources,
        models=sum(job.kind == "train" for job in run.plan.pending),
        meant_for_gpus=_meant_for_gpus(run.lab),
        fits=lambda ranks: not on(ranks).obstacles(),
    )
    return run if ranks == run.lab.ranks else on(ranks)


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
    path = budget_path(run.store.path, identity)
    return taking(steps_within(hours, lambda steps: taking(steps).plan.seconds, path, keep))


def _remarks(run: Run) -> list[str]:
    """What may surprise the user in a plan."""
    request, lab, resources = run.request, run.lab, run.plan.machine.resources
    remarks = []
    tuned = request.optimiser_settings()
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
