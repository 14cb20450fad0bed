"""What the commands that train share: recipe and settings, the data, the plan, and the run."""

import argparse
import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from datamodules.download import offline
from datamodules.errors import DataUnavailableError
from reports.escape import safe_text
from reproductions.cli.machine import find_resources, machine_warnings, rank_choices
from reproductions.cli.outputs import check_redo, note, publish, run_and_warn
from reproductions.experiment.config import (
    OPTIMISER_SETTINGS,
    RecipeName,
    default_recipe,
    load_settings,
    name_of,
)
from reproductions.experiment.corpus import Corpus, find_corpus
from reproductions.experiment.design import Design, Paper
from reproductions.experiment.lab import Lab
from reproductions.experiment.provenance import Command
from reproductions.experiment.results import gather_results
from reproductions.experiment.tables import check_design
from reproductions.plan.budget import fitted_lab
from reproductions.plan.calibration import time_steps
from reproductions.plan.costs import CARDS, UNNAMED_CARD
from reproductions.plan.estimate import Plan
from reproductions.store.store import Store
from reproductions.store.uses import recorded_use
from reproductions.tasks.captioning.lab import CaptionLab
from reproductions.tasks.reverse_copy.lab import CopyLab
from reproductions.tasks.translation.lab import TextLab

LABS: dict[str, type[Lab]] = {"translation": TextLab, "captioning": CaptionLab, "reverse-copy": CopyLab}


@dataclass(frozen=True)
class Run:
    """A design whose jobs are done."""

    lab: Lab
    design: Design
    command: Command
    folder: Path
    warnings: list[str]


def report(run: Run, quiet: bool) -> dict[str, Any]:
    results = gather_results(run.lab, run.design, run.command, run.folder, run.warnings)
    return publish(results, run.folder, quiet)


@dataclass(frozen=True)
class Request:
    """What a command asks for."""

    paper: Paper
    design: Callable[[Any], Design]
    name: Callable[[Lab, Design], str] = lambda lab, design: run_name(lab)
    conclude: Callable[[Run, bool], dict[str, Any]] = report
    best_model: bool = False  # the user wants that, rather than the paper's own
    start_from: Path | None = None


def carry_out(request: Request, args: argparse.Namespace, store: Store | None = None) -> Any:
    """What --json prints: a dry run's plan, else `conclude`'s answer. None on a node that only helped."""
    command = Command(args.command_line, store or Store(args.out, args.redo), find_resources(args))
    try:
        return _carry_out(request, args, command, args.scale or "laptop")
    except DataUnavailableError as error:
        if args.scale or args.data:
            raise
        note(f"{error}\nRunning the demo scale instead, on synthetic data.\n")
    return _carry_out(request, args, command, "demo")


def choose_recipe(request: Request, args: argparse.Namespace, scale: str) -> tuple[RecipeName, str]:
    """The recipe, and why, where that may surprise."""
    paper, usual = request.paper, default_recipe(request.paper, scale)
    if args.recipe or scale == "paper" or usual == "modern" or not _recipes_differ(paper, scale):
        return args.recipe or usual, ""
    if request.best_model:
        return "modern", ""
    if tuned := [name for name in map(name_of, args.set) if name in OPTIMISER_SETTINGS]:
        return "modern", (
            f"note: {tuned[0]} is set and --recipe is not, so the other settings are those of "
            "--recipe modern. Add --recipe paper to change the paper's own recipe instead."
        )
    return usual, ""


def run_name(lab: Lab, suffix: str = "", variant: Sequence[Any] = ()) -> str:
    """Other data, settings or seeds get another folder, so that no result replaces a different one."""
    paper = lab.paper
    unnamed = "paper" if lab.scale == "paper" else "modern"  # as in stores from before there were two
    name = f"{paper.name}-{lab.scale}{suffix}"
    name += f"-{lab.recipe}-recipe" * (lab.recipe != unnamed and _recipes_differ(paper, lab.scale))
    name += "-baseline" * (lab.with_baseline and paper.has_baseline)
    other_langs = getattr(lab.corpus.source, "langs", ("en", "fr")) != ("en", "fr")
    settings = lab.settings.deciding()
    changed = lab.seed != 1 or settings != load_settings(paper, lab.scale, lab.recipe).deciding()
    if variant or lab.corpus.own or other_langs or changed:
        identity = json.dumps([lab.corpus.fingerprint, lab.seed, settings, *variant], sort_keys=True)
        name += "-" + hashlib.sha256(identity.encode()).hexdigest()[:8]
    return name


def _recipes_differ(paper: Paper, scale: str) -> bool:
    return load_settings(paper, scale, "paper") != load_settings(paper, scale, "modern")


def _carry_out(request: Request, args: argparse.Namespace, command: Command, scale: str) -> Any:
    paper, store, leads = request.paper, command.store, command.resources.leads
    recipe, remark = choose_recipe(request, args, scale)
    settings = load_settings(paper, scale, recipe, args.set)

    def finder(fetch: bool) -> Callable[[Any], Corpus]:
        return cache(partial(find_corpus, paths=args.data, langs=args.langs, fetch=fetch))

    def planned(lab: Lab) -> Plan:
        lab = replace(lab, models={}, disk={})
        return Plan(lab, request.design(lab), store, command.resources, CARDS.get(args.gpu, UNNAMED_CARD))

    lab = LABS[paper.task](paper, scale, recipe, args.set, settings, finder(fetch=False)).under([])
    plan = planned(
        replace(lab, seed=args.seed, with_baseline=args.with_baseline, start_from=request.start_from)
    )
    check_design(plan.design)
    check_redo(args.redo, plan.jobs, strictly=args.command != "all")
    plan = _fitted(plan, planned, args)
    for line in filter(None, [remark, *machine_warnings(plan)] if leads else ()):
        note(line)
    if args.dry_run:
        return _describe(plan, args.json)
    if leads:
        note(plan.describe())
        plan.require_room()
    if plan.lab.corpus.absent:
        plan = planned(replace(plan.lab, find_corpus=finder(fetch=True)))
    lab, design = plan.lab, plan.design
    if not leads:
        run_and_warn(design, command)
        return None
    if args.hours:
        design.departures.append(f"--hours {args.hours:g} chose {lab.settings.training.steps:,} steps.")
    name = request.name(lab, design)
    with recorded_use(store, name, plan.jobs, command.line):
        warnings = run_and_warn(design, command, lab.warnings)
        return request.conclude(Run(lab, design, command, store.path / name, warnings), args.json)


def _fitted(plan: Plan, planned: Callable[[Lab], Plan], args: argparse.Namespace) -> Plan:
    """The plan for this machine: with its ranks, its speed, and the steps that --hours allows."""
    by_ranks = [planned(replace(plan.lab, ranks=ranks)) for ranks in rank_choices(plan, args)]
    plan = next((one for one in by_ranks if not one.obstacles()), by_ranks[0])
    will_stop = plan.obstacles() or (plan.lab.corpus.absent and offline() and not args.dry_run)
    if not will_stop and (trials := plan.trials(always=bool(args.hours))):
        plan = planned(replace(plan.lab, step_seconds=time_steps(trials, plan.resources)))
    if args.hours:
        plan = planned(fitted_lab(plan, args.hours, planned, keep=not (args.dry_run or will_stop)))
    return plan


def _describe(plan: Plan, quiet: bool) -> dict[str, Any]:
    lab, obstacles = plan.lab, plan.obstacles()
    if not quiet:
        lines = [*plan.describe().split("\n"), *(f"It cannot fit here. {one}" for one in obstacles)]
        print("\n".join(map(safe_text, lines)))
    about = {"format": 1, "paper": lab.paper.name, "scale": lab.scale, "recipe": lab.recipe, "dry_run": True}
    return about | plan.facts() | {"obstacles": obstacles, "settings": asdict(lab.settings)}
