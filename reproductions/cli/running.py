"""What PAPER, `compare` and `train` share: settings, data, the plan, the run and its reports."""

import argparse
import hashlib
import json
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from datamodules.errors import DataUnavailableError
from reports.build import build_index, build_report
from reports.files import plain_json
from reports.terminal import print_results, safe_text
from reports.wandb_sync import log_rows
from reproductions.experiment.config import load_settings
from reproductions.experiment.corpus import find_corpus
from reproductions.experiment.design import Design, Paper
from reproductions.experiment.lab import Lab
from reproductions.experiment.plan import Plan
from reproductions.experiment.results import write_results
from reproductions.runner import Resources, Store, detect_resources, run_jobs
from reproductions.tasks.captioning.lab import CaptionLab
from reproductions.tasks.reverse_copy.lab import CopyLab
from reproductions.tasks.translation.lab import TextLab

_LABS: dict[str, type[Lab]] = {"translation": TextLab, "captioning": CaptionLab, "reverse-copy": CopyLab}


@dataclass(frozen=True)
class Run:
    lab: Lab
    design: Design
    store: Store
    resources: Resources
    began: float


def note(text: str) -> None:
    print("\n".join(map(safe_text, text.split("\n"))), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(plain_json(value), indent=1))


def carry_out(
    paper: Paper,
    args: argparse.Namespace,
    design: Callable[[Any], Design],
    conclude: Callable[[Run], dict[str, Any]],
) -> dict[str, Any] | None:
    """What --json prints: a dry run's plan, else `conclude`'s answer. None on a node that only helped."""
    try:
        return _carry_out(paper, args, args.scale or "laptop", design, conclude)
    except DataUnavailableError as error:
        if args.scale or args.data:
            raise
        note(f"{error}\nRunning the demo scale instead, on synthetic data.\n")
    return _carry_out(paper, args, "demo", design, conclude)


def _carry_out(
    paper: Paper,
    args: argparse.Namespace,
    scale: str,
    design_of: Callable[[Any], Design],
    conclude: Callable[[Run], dict[str, Any]],
) -> dict[str, Any] | None:
    began, settings, store = time.monotonic(), load_settings(paper, scale, args.set), Store(args.out)
    resources = _resources(args)
    distributed = bool(args.devices) or args.nodes > 1 or (scale == "paper" and paper.task != "reverse-copy")
    ranks = resources.devices * resources.nodes if distributed else 1

    def planned(fetch: bool) -> tuple[Plan, Design]:
        corpus = find_corpus(settings.data, args.data, args.langs, fetch)
        lab = _LABS[paper.task](paper, scale, settings, corpus, args.seed, ranks, args.with_baseline)
        design = design_of(lab)
        return Plan(lab, design.jobs(), store, resources), design

    plan, design = planned(fetch=False)
    if args.dry_run:
        obstacles = plan.obstacles()
        if not args.json:
            print(
                "\n".join(
                    map(
                        safe_text,
                        [*plan.describe().split("\n"), *(f"It cannot fit here. {one}" for one in obstacles)],
                    )
                )
            )
        about = {"format": 1, "paper": paper.name, "scale": scale, "dry_run": True}
        return about | plan.facts() | {"obstacles": obstacles, "settings": asdict(settings)}
    if resources.leads:
        note(plan.describe())
        plan.require_room()
    if plan.lab.corpus.absent:
        plan, design = planned(fetch=True)
    _run_and_warn(plan)
    return conclude(Run(plan.lab, design, store, resources, began)) if resources.leads else None


def _run_and_warn(plan: Plan) -> None:
    """A user's corpus is prepared first, so that its warnings come before the training that they concern."""
    lab, resources, stages = plan.lab, plan.resources, [plan.jobs]
    if lab.corpus.own and lab.data and resources.nodes == 1:  # several nodes join for one stage only
        stages.insert(0, [lab.data])
    told: list[str] = []
    for jobs in stages:
        run_jobs(jobs, plan.store, resources)
        for warning in lab.warnings(jobs, plan.store) if resources.leads else ():
            if warning not in told:
                told.append(warning)
                note(f"warning: {warning}")


def _resources(args: argparse.Namespace) -> Resources:
    if not args.dry_run:
        return detect_resources(args.devices, args.nodes, args.jobs)
    # A plan may be for a larger machine than this one, such as a cluster seen from its login node.
    here = detect_resources(None, 1, args.jobs)
    if not args.devices and args.nodes == 1:
        return here
    devices = args.devices or here.devices
    gpus = tuple(map(str, range(devices))) if here.gpus or args.scale == "paper" else ()
    return replace(here, devices=devices, nodes=args.nodes, gpus=gpus)


def report(
    run: Run, args: argparse.Namespace, suffix: str = "", variant: Sequence[Any] = ()
) -> dict[str, Any]:
    """Stores the results, renders them and prints their tables."""
    folder = _folder(run, suffix, variant)
    seconds = time.monotonic() - run.began
    results = write_results(run.lab, run.design, run.store, folder, run.resources, args.command_line, seconds)
    if not args.json:
        print_results(results)
        sys.stdout.flush()
    page = build_report(folder)
    build_index(run.store.path)
    log_rows(folder)
    note(f"Report: {page}")
    return results.model_dump()


def _folder(run: Run, suffix: str, variant: Sequence[Any]) -> Path:
    """Other data, settings or seeds get another folder, so that no result replaces a different one."""
    lab = run.lab
    name = f"{lab.paper.name}-{lab.scale}{suffix}" + "-baseline" * (
        lab.with_baseline and lab.paper.has_baseline
    )
    other_langs = getattr(lab.corpus.source, "langs", ("en", "fr")) != ("en", "fr")
    settings = lab.settings.deciding()
    if (
        variant
        or lab.corpus.own
        or other_langs
        or lab.seed != 1
        or settings != load_settings(lab.paper, lab.scale).deciding()
    ):
        identity = json.dumps([lab.corpus.fingerprint, lab.seed, settings, *variant], sort_keys=True)
        name += "-" + hashlib.sha256(identity.encode()).hexdigest()[:8]
    return run.store.path / name
