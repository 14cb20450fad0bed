"""What the commands that run jobs print: a plan, or results."""

import json
import sys
from dataclasses import asdict
from typing import Any

from reports.escape import safe_text
from reports.files import plain_json
from reports.terminal import print_results
from reproductions.design.plan.describe import pending_kinds, rough_time
from reproductions.design.plan.estimate import estimate
from reproductions.design.request import Request
from reproductions.run import Run, open_lab, plan_run
from reproductions.verdicts.notices import note
from reproductions.verdicts.reproduction import Reproduction
from reproductions.verdicts.selection import jobs_of, remedy_of


def print_json(answer: dict[str, Any]) -> None:
    print(json.dumps(plain_json(answer), indent=1))


def show_results(reproduction: Reproduction, quiet: bool) -> dict[str, Any]:
    """Prints the tables unless `quiet`. Returns what --json prints."""
    if not quiet:
        print_results(reproduction.results)
        sys.stdout.flush()
    note(f"Report: {reproduction.report}")
    return reproduction.results.model_dump()


def show_plan(request: Request, quiet: bool) -> dict[str, Any]:
    """The same for --dry-run."""
    run = plan_run(request, open_lab(request), dry_run=True)
    lab, plan, obstacles, claims = run.lab, run.plan, run.obstacles(), _claim_costs(run)
    if not quiet:
        lines = run.describe().split("\n")
        if claims:
            width = max(len(claim["id"]) for claim in claims)
            lines.append("Each claim alone, with --claim ID:")
            lines += [f"  {claim['id']:<{width}}  {claim['cost']}" for claim in claims]
        for line in [*lines, *(f"It cannot fit here. {obstacle}" for obstacle in obstacles)]:
            print(safe_text(line))
    pending = set(plan.pending)
    return {
        "format": 1,
        "paper": lab.paper.name,
        "scale": lab.scale,
        "recipe": lab.recipe,
        "dry_run": True,
        "data": {"name": lab.corpus.name, "pairs": lab.corpus.pairs},
        "jobs": [{"kind": job.kind, "label": job.label, "done": job not in pending} for job in plan.jobs],
        "claims": claims,
        "ranks": plan.ranks,
        "ranks_per_model": plan.ranks,
        "weights": plan.weights,
        "download_bytes": lab.corpus.download_bytes,
        "data_disk_bytes": lab.corpus.disk_bytes,
        "store_disk_bytes": plan.store_disk_bytes,
        "memory_per_device_bytes": plan.memory_per_device_bytes,
        "reduced_bytes_per_step": plan.reduced_bytes_per_step,
        "training_flops": plan.training_flops,
        "seconds": plan.seconds,
        "obstacles": obstacles,
        "settings": asdict(lab.settings),
    }


def _claim_costs(run: Run) -> list[dict[str, Any]]:
    """What each claim still needs. `jobs` and `seconds` are None for a claim that this run cannot test."""
    done, costs = set(run.plan.jobs) - set(run.plan.pending), []
    for claim in run.design.claims:
        facts: dict[str, Any] = {"id": claim.id, "statement": claim.statement, "jobs": None, "seconds": None}
        if jobs := jobs_of(claim):
            alone = estimate(jobs, done, run.lab.models, run.lab.disk, run.plan.machine)
            cost = f"roughly {rough_time(alone.seconds)}: {pending_kinds(alone)}" if alone.pending else "done"
            costs.append(facts | {"jobs": len(alone.pending), "seconds": alone.seconds, "cost": cost})
        else:
            costs.append(facts | {"cost": f"not run: {remedy_of(claim)}"})
    return costs
