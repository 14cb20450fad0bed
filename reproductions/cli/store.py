"""`ls`, `rm` and `prune`: what a store holds, and removing it."""

import argparse
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from reports.build import build_index
from reports.files import plain_json, run_folders, written_files
from reports.words import flattened, safe_text
from reproductions.cli.flags import add_json, add_out
from reproductions.errors import UsageError
from reproductions.jobs.files import MODEL
from reproductions.jobs.inventory import (
    Inventory,
    StoredRun,
    can_resume,
    files_in,
    prune,
    remove,
    superseded_runs,
)
from reproductions.jobs.records import StoredJob, named_models, stored_jobs
from reproductions.jobs.store import Store, is_running

_SCORES = ("valid_perplexity", "valid_bleu")
_SHOWN_DIFFERENCES = 5


def add_ls_arguments(parser: argparse.ArgumentParser) -> None:
    add_out(parser)
    add_json(parser)


def run_ls(args: argparse.Namespace) -> None:
    found = _listing(Store(args.out).path)
    if args.json:
        print(json.dumps(plain_json(found), indent=1))
        return
    scores = ["Valid perplexity", "Valid BLEU"]
    tables = [
        _table(
            ["Run", "State", "Finished", "Models", "Size", "Data", "Claims"], map(_run_row, found["runs"])
        ),
        _table(["Running job", ""], ([job["name"], job["label"]] for job in found["running"])),
        _table(["Stopped job", "", "Size", "Used by"], map(_stopped_row, found["stopped"])),
        _table(
            ["Model", "Trained as", *scores, "Size", "Used by", "Differs in"],
            map(_model_row, found["models"]),
        ),
    ]
    print("\n\n".join(filter(None, tables)) or safe_text(f"{args.out} holds no runs or models."))


def add_rm_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="+", metavar="RUN", help="a run, a model or a stopped job, as `ls` names it"
    )
    add_ls_arguments(parser)


def run_rm(args: argparse.Namespace) -> None:
    store = _existing_store(args.out)
    removals = remove(store, args.names)
    if "index.html" in written_files(store):
        build_index(store)
    if args.json:
        print(json.dumps({"format": 1, "removed": [removal.name for removal in removals]}, indent=1))
        return
    for removal in removals:
        left = f" Your own files stay in {removal.folder}." if removal.folder.exists() else ""
        print(safe_text(f"Removed {removal.name}.{left}"))
    print("`prune` lists the jobs that nothing uses any more.")


def add_prune_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--yes", action="store_true", help="delete them, instead of listing them")
    add_ls_arguments(parser)


def run_prune(args: argparse.Namespace) -> None:
    store = _existing_store(args.out)
    removals = prune(store) if args.yes else Inventory(store).prunable()
    total = sum(removal.bytes for removal in removals)
    if args.json:
        jobs = [
            {"name": removal.name, "label": removal.label, "bytes": removal.bytes} for removal in removals
        ]
        print(json.dumps({"format": 1, "deleted": args.yes, "jobs": jobs, "bytes": total}, indent=1))
        return
    for removal in removals:
        left = f" (other files stay in {removal.folder})" if args.yes and removal.folder.exists() else ""
        print(safe_text(f"{removal.name:<26} {decimal(removal.bytes):>10}  {removal.label}{left}"))
    amount = f"{len(removals):,} {'job' if len(removals) == 1 else 'jobs'} ({decimal(total)})"
    if not removals:
        print("There is nothing to prune.")
    else:
        print(f"Deleted {amount}." if args.yes else f"No run uses {amount}. Add --yes to delete them.")


def _existing_store(out: Path) -> Path:
    path = Store(out).path
    if not ((path / "store.json").exists() or stored_jobs(path) or run_folders(path)):
        raise UsageError(f"{out} holds no runs or models. Run a paper first, or name the store with --out.")
    return path


def _listing(store: Path) -> dict[str, Any]:
    """What --json prints."""
    inventory, superseded = Inventory(store), superseded_runs(store)
    named = named_models(inventory.jobs.values())
    sizes = {name: _bytes_in(job.folder) for name, job in inventory.jobs.items()}
    models = [_model(name, job, inventory) | {"bytes": sizes[job.name]} for name, job in named.items()]
    models.sort(key=lambda model: (model["system"], model["label"], model["name"]))
    for model in models:
        model["differences"] = _differences(model, models)
    runs, running, stopped = [], [], []
    for name, stored in inventory.runs.items():
        facts = _run(stored, superseded.get(name))
        facts["models"] = [short for short, job in named.items() if job.name in stored.jobs]
        facts["bytes"] = _bytes_in(stored.folder) + sum(sizes[job] for job in stored.jobs)
        runs.append(facts)
    for name, job in inventory.jobs.items():
        facts = {"name": name, "label": job.label, "folder": str(job.folder)}
        if is_running(store, name):
            running.append(facts)
        elif can_resume(job):
            stopped.append(facts | {"bytes": sizes[name]} | _users(name, inventory))
    return {"format": 1, "models": models, "runs": runs, "running": running, "stopped": stopped}


def _run(run: StoredRun, superseded: str | None) -> dict[str, Any]:
    results = run.results
    if is_running(run.folder.parent, run.folder.name):
        state = "running"
    elif run.problem:
        state = "damaged"
    elif superseded:
        state = "superseded"
    else:
        state = "finished" if results else "unfinished"
    return {
        "name": run.folder.name,
        "folder": str(run.folder),
        "state": state,
        "problem": run.problem or superseded,
        "data": results.data.name if results else None,
        "finished": results.provenance.finished if results else None,
        "claims": dict(Counter(claim.verdict for claim in results.claims)) if results else {},
    }


def _model(name: str, job: StoredJob, inventory: Inventory) -> dict[str, Any]:
    settings = {key: value for key, value in job.settings.items() if key != "system"}
    for data in (inventory.jobs[other] for other in sorted(inventory.inputs_of(job.name))):
        if data.kind == "prepare" and data.done:
            settings["data"] = data.settings.get("options", {})
            settings["data.name"] = data.done.result.get("name")
    result = job.done.result if job.done and not job.done.is_altered else {}
    return {
        "name": name,
        "label": job.label.removeprefix("train "),
        "folder": str(job.folder / MODEL),
        "system": job.system,
        "settings": flattened(settings),
        "scores": {key: result[key] for key in _SCORES if isinstance(result.get(key), int | float)},
        **_users(job.name, inventory),
    }


def _users(job: str, inventory: Inventory) -> dict[str, Any]:
    runs = [name for name, run in inventory.runs.items() if job in run.jobs]
    return {"runs": runs, "kept": job in inventory.kept_models}


def _differences(model: Mapping[str, Any], models: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """The settings that some other model of the same system does not share, the rarest first."""
    others = [other["settings"] for other in models if other["system"] == model["system"]]
    settings = model["settings"]
    sharing = {key: sum(other.get(key) == value for other in others) for key, value in settings.items()}
    rarest_first = sorted(sharing, key=lambda key: sharing[key])
    return {key: settings[key] for key in rarest_first if sharing[key] < len(others)}


def _bytes_in(folder: Path) -> int:
    total = 0
    for name in files_in(folder):
        with suppress(FileNotFoundError):  # a running job has just moved it
            total += (folder / name).lstat().st_size
    return total


def _run_row(run: dict[str, Any]) -> list[str]:
    claims = ", ".join(f"{verdict} {count}" for verdict, count in sorted(run["claims"].items()))
    day, count = (run["finished"] or "")[:10], str(len(run["models"]))
    size = decimal(run["bytes"])
    return [run["name"], run["state"], day, count, size, run["data"] or "", run["problem"] or claims]


def _stopped_row(job: dict[str, Any]) -> list[str]:
    return [job["name"], job["label"], decimal(job["bytes"]), _used_by(job)]


def _model_row(model: dict[str, Any]) -> list[str]:
    scores = [f"{model['scores'][key]:.2f}" if key in model["scores"] else "" for key in _SCORES]
    differences = [f"{key}={value}" for key, value in model["differences"].items()]
    if len(differences) > _SHOWN_DIFFERENCES:
        differences[_SHOWN_DIFFERENCES:] = [f"and {len(differences) - _SHOWN_DIFFERENCES} more"]
    size = decimal(model["bytes"])
    return [model["name"], model["label"], *scores, size, _used_by(model), " ".join(differences)]


def _used_by(job: dict[str, Any]) -> str:
    users = ["you"] if job["kept"] else []
    if job["runs"]:
        users.append("1 run" if len(job["runs"]) == 1 else f"{len(job['runs'])} runs")
    return ", ".join(users) or "nothing"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """One unbroken line for each row, so that names can be copied and lines searched."""
    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(safe_text, row))
    console = Console(width=10_000, color_system=None, markup=False, emoji=False, force_jupyter=False)
    with console.capture() as printed:
        console.print(table)
    return "\n".join(line.rstrip() for line in printed.get().splitlines()) if table.rows else ""
