"""What a command that runs jobs tells its user: early rows, warnings, tables and pages."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from reports.build import build_index, build_report
from reports.escape import safe_text
from reports.files import plain_json, save_results
from reports.measures import metric_name
from reports.schema import Results
from reports.terminal import print_results
from reports.wandb_sync import log_rows
from reproductions.errors import UsageError, did_you_mean
from reproductions.experiment.design import Design, each
from reproductions.experiment.provenance import Command
from reproductions.job import Job, with_dependencies
from reproductions.runner import run_jobs
from reproductions.store.store import Store

_EARLY_SCORES = ("bleu_tokenized", "bleu", "cider", "per_word")


def note(text: str) -> None:
    print("\n".join(map(safe_text, text.split("\n"))), file=sys.stderr, flush=True)


def print_answer(answer: Any, args: argparse.Namespace) -> None:
    if args.json and answer is not None:
        print(json.dumps(plain_json(answer), indent=1))


def check_redo(kinds: Sequence[str], jobs: Sequence[Job], strictly: bool = True) -> None:
    known = sorted({job.kind for job in with_dependencies(jobs)})
    for kind in kinds if strictly else ():
        if kind not in known:
            raise UsageError(
                f"This command has no job of the kind {kind!r}.{did_you_mean(kind, known)} "
                f"--redo takes {', '.join(known)}."
            )


def run_and_warn(
    design: Design, command: Command, warnings_of: Callable[[Job, Store], list[str]] = lambda job, store: []
) -> list[str]:
    """Runs the jobs. Each warning is told once, as soon as it is known, and all are returned."""
    store, jobs, told = command.store, with_dependencies(design.jobs()), list[str]()

    def new(warnings: list[str]) -> Iterator[str]:
        for warning in warnings:
            if warning not in told:
                told.append(warning)
                yield f"warning: {warning}"

    def on_finished(job: Job) -> list[str]:
        return [*new(warnings_of(job, store)), *_early_rows(job, design, store)]

    def tell(warnings: list[str]) -> None:
        for line in new(warnings):
            note(line)

    if not command.resources.leads:
        run_jobs(jobs, store, command.resources)
        return told
    pending = set(store.unfinished(jobs))
    tell([warning for job in jobs if job not in pending for warning in warnings_of(job, store)])
    run_jobs(jobs, store, command.resources, on_finished, design.first)
    # Another command on this store may have run some of them.
    tell([warning for job in jobs if job in pending for warning in warnings_of(job, store)])
    tell(_changed_code(store.outdated(jobs)))
    return told


def _early_rows(job: Job, design: Design, store: Store) -> Iterator[str]:
    for row in design.rows if job in design.first else ():
        if job in each(row.jobs)[:1]:
            scores = store.result(job)["scores"]
            shown = (f"{metric_name(key)} {scores[key]:.2f}" for key in _EARLY_SCORES if key in scores)
            yield f"{row.label}, first seed: {', '.join(shown)}"
            return  # a grid may hold the same job


def _changed_code(outdated: list[Job]) -> list[str]:
    counts = Counter(job.kind for job in outdated)
    which = ", ".join(f"{count} {kind}" for kind, count in counts.items())
    return [
        f"The code has changed since some jobs ran ({which}), and these results are the old code's. "
        f"To run them again, add --redo {' '.join(counts)}."
    ] * bool(outdated)


def publish(results: Results, folder: Path, quiet: bool) -> dict[str, Any]:
    """Stores the results, prints their tables and renders their pages."""
    save_results(results, folder)
    if not quiet:
        print_results(results)
        sys.stdout.flush()
    page = build_report(folder)
    build_index(folder.parent)
    log_rows(folder)
    note(f"Report: {page}")
    return results.model_dump()
