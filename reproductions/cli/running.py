"""What the commands that train share: recipe and settings, the data, the plan, and the run."""

import argparse
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from datamodules.download import offline
from datamodules.errors import DataUnavailableError
from reports.escape import safe_text
from reproductions.cli.outputs import check_redo, note, publish, run_and_warn
from reproductions.experiment.calibration import time_steps
from reproductions.experiment.config import (
    OPTIMISER_SETTINGS,
    RecipeName,
    default_recipe,
    load_settings,
    name_of,
)
from reproductions.experiment.corpus import find_corpus
from reproductions.experiment.design import Design, Paper
from reproductions.experiment.lab import Lab
from reproductions.experiment.plan import Plan
from reproductions.experiment.provenance import Command
from reproductions.experiment.results import gather_results
from reproductions.experiment.tables import check_design
from reproductions.runner import Resources, Store, detect_resources
from reproductions.tasks.captioning.lab import CaptionLab
from reproductions.tasks.reverse_copy.lab import CopyLab
from reproductions.tasks.translation.lab import TextLab
from reproductions.upkeep import recorded_use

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
class Experiment:
    """What a command asks for."""

    paper: Paper
    design: Callable[[Any], Design]
    name: Callable[[Lab, Design], str] = lambda lab, design: run_name(lab)
    conclude: Callable[[Run, bool], dict[str, Any]] = report
    best_model: bool = False  # the user wants that, rather than the paper's own
    start_from: Path | None = None


def carry_out(experiment: Experiment, args: argparse.Namespace, store: Store | None = None) -> Any:
    """What --json prints: a dry run's plan, else `conclude`'s answer. None on a node that only helped."""
    command = Command(args.command_line, store or Store(args.out, args.redo), _resources(args))
    try:
        return _carry_out(experiment, args, command, args.scale or "laptop")
    except DataUnavailableError as error:
        if args.scale or args.data:
            raise
        note(f"{error}\nRunning the demo scale instead, on synthetic data.\n")
    return _carry_out(experiment, args, command, "demo")


def choose_recipe(experiment: Experiment, args: argparse.Namespace, scale: str) -> tuple[RecipeName, str]:
    """The recipe, and why, where that may surprise."""
    paper, usual = experiment.paper, default_recipe(experiment.paper, scale)
    if args.recipe or scale == "paper" or usual == "modern" or not _recipes_differ(paper, scale):
        return args.recipe or usual, ""
    if experiment.best_model:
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


def _carry_out(experiment: Experiment, args: argparse.Namespace, command: Command, scale: str) -> Any:
    paper, store, resources = experiment.paper, command.store, command.resources
    recipe, remark = choose_recipe(experiment, args, scale)
    settings = load_settings(paper, scale, recipe, args.set)
    distributed = bool(args.devices) or args.nodes > 1 or (scale == "paper" and paper.task != "reverse-copy")
    ranks = resources.devices * resources.nodes if distributed else 1

    def finder(fetch: bool) -> Callable[[Any], Any]:
        return cache(partial(find_corpus, paths=args.data, langs=args.langs, fetch=fetch))

    def planned(lab: Lab, **changes: Any) -> tuple[Plan, Design]:
        lab = replace(lab, models={}, disk={}, **changes)
        design = experiment.design(lab)
        check_design(design)
        return Plan(lab, design.jobs(), store, resources), design

    lab = LABS[paper.task](
        paper, scale, recipe, args.set, settings, finder(False), args.seed, ranks, args.with_baseline
    )
    plan, design = planned(lab, start_from=experiment.start_from)
    for line in filter(None, _remarks(remark, plan.lab, resources) if resources.leads else ()):
        note(line)
    check_redo(args.redo, plan.jobs, strictly=args.command != "all")
    unavailable = plan.lab.corpus.absent and offline() and not args.dry_run
    if not (unavailable or plan.obstacles()) and (trials := plan.trials()):
        plan, design = planned(plan.lab, step_seconds=time_steps(trials, resources))
    if args.dry_run:
        return _describe(plan, args.json)
    if resources.leads:
        note(plan.describe())
        plan.require_room()
    if plan.lab.corpus.absent:
        plan, design = planned(plan.lab, find_corpus=finder(True))
    if not resources.leads:
        run_and_warn(design, command)
        return None
    name = experiment.name(plan.lab, design)
    with recorded_use(store, name, plan.jobs, command.line):
        warnings = run_and_warn(design, command, plan.lab.warnings)
        return experiment.conclude(Run(plan.lab, design, command, store.path / name, warnings), args.json)


def _remarks(on_recipe: str, lab: Lab, resources: Resources) -> Iterator[str]:
    yield on_recipe
    yield resources.unused_gpus and f"warning: {resources.unused_gpus}"
    if lab.scale == "paper" and lab.paper.task != "reverse-copy" and not resources.gpus:
        yield "warning: NO GPU IS IN USE. At paper scale, CPUs need months or years. See the plan's time."


def _describe(plan: Plan, quiet: bool) -> dict[str, Any]:
    lab, obstacles = plan.lab, plan.obstacles()
    if not quiet:
        lines = [*plan.describe().split("\n"), *(f"It cannot fit here. {one}" for one in obstacles)]
        print("\n".join(map(safe_text, lines)))
    about = {"format": 1, "paper": lab.paper.name, "scale": lab.scale, "recipe": lab.recipe, "dry_run": True}
    return about | plan.facts() | {"obstacles": obstacles, "settings": asdict(lab.settings)}


def _resources(args: argparse.Namespace) -> Resources:
    if not args.dry_run:
        return detect_resources(args.devices, args.nodes, args.jobs, args.accelerator)
    # A plan may be for a larger machine than this one, such as a cluster seen from its login node.
    here = detect_resources(None, 1, args.jobs, args.accelerator)
    if not args.devices and args.nodes == 1:
        return here
    devices = args.devices or here.devices
    on_gpus = here.gpus or (args.scale == "paper" and args.accelerator != "cpu")
    return replace(
        here, devices=devices, nodes=args.nodes, gpus=tuple(map(str, range(devices) if on_gpus else ()))
    )
