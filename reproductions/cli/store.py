"""`ls`, `rm` and `prune`: what a store holds, and removing it."""

import argparse
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.filesize import decimal
from tabulate import tabulate

from reports.build import build_index
from reports.files import run_folders, written_files
from reports.words import flattened, safe_text
from reproductions.cli.flags import add_json, add_out, answer
from reproductions.errors import UsageError
from reproductions.jobs.files import MODEL
from reproductions.jobs.inventory import Inventory, can_resume, prune, remove, superseded_runs
from reproductions.jobs.records import StoredJob, files_in, named_models, stored_jobs
from reproductions.jobs.store import Store, is_running

_SCORES = {"valid_perplexity": "Valid perplexity", "valid_bleu": "Valid BLEU"}
_SHOWN_DIFFERENCES = 5


def add_ls_arguments(parser: argparse.ArgumentParser) -> None:
    add_out(parser)
    add_json(parser)


def run_ls(args: argparse.Namespace) -> None:
    found = _listing(Store(args.out).path)
    tables = [
        list(map(_run_row, found["runs"])),
        [{"Running job": job["name"], "Label": job["label"]} for job in found["running"]],
        [{"Stopped job": job["name"], "Label": job["label"], **_usage(job)} for job in found["stopped"]],
        list(map(_model_row, found["models"])),
    ]
    text = "\n\n".join(map(_table, filter(None, tables)))
    answer(args, found, text.split("\n") if text else [f"{args.out} holds no runs or models."])


def add_rm_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="+", metavar="RUN", help="a run, model or stopped job that `ls` shows")
    add_ls_arguments(parser)


def run_rm(args: argparse.Namespace) -> None:
    removals = remove(store := _existing_store(args.out), args.names)
    if "index.html" in written_files(store):
        build_index(store)
    lines = [f"Removed {one.name}.{_what_stays(one.folder)}" for one in removals]
    lines.append("`prune` lists the jobs that nothing uses any more.")
    answer(args, {"removed": [one.name for one in removals]}, lines)


def add_prune_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--yes", action="store_true", help="delete them, instead of listing them")
    add_ls_arguments(parser)


def run_prune(args: argparse.Namespace) -> None:
    store = _existing_store(args.out)
    removals = prune(store) if args.yes else Inventory(store).prunable()
    jobs = [{"name": one.name, "label": one.label, "bytes": one.bytes} for one in removals]
    total = sum(one.bytes for one in removals)
    lines = [
        f"{one.name:<26} {decimal(one.bytes):>10}  {one.label}.{_what_stays(one.folder) * args.yes}"
        for one in removals
    ]
    amount = f"{len(jobs):,} {'job' if len(jobs) == 1 else 'jobs'} ({decimal(total)})"
    lines.append(f"Deleted {amount}." if args.yes else f"No run uses {amount}. Add --yes to delete them.")
    facts = {"deleted": args.yes, "jobs": jobs, "bytes": total}
    answer(args, facts, lines if jobs else ["There is nothing to prune."])


def _what_stays(folder: Path) -> str:
    return f" Your own files stay in {folder}." if folder.exists() else ""


def _existing_store(out: Path) -> Path:
    path = Store(out).path
    if not ((path / "store.json").exists() or stored_jobs(path) or run_folders(path)):
        raise UsageError(f"{out} holds no runs or models. Run a paper first, or name the store with --out.")
    return path


def _listing(store: Path) -> dict[str, list[dict[str, Any]]]:
    inventory, superseded = Inventory(store), superseded_runs(store)
    named = named_models(inventory.jobs.values())
    sizes = {name: _bytes_in(job.folder) for name, job in inventory.jobs.items()}

    def usage(job: str) -> dict[str, Any]:
        runs = [user for user in inventory.users_of(job) if user in inventory.runs]
        return {"bytes": sizes[job], "runs": runs, "kept": job in inventory.needs}

    models = [_model(name, job, inventory) | usage(job.name) for name, job in named.items()]
    models.sort(key=lambda model: (model["system"], model["label"], model["name"]))
    for model in models:
        alike = [other["settings"] for other in models if other["system"] == model["system"]]
        model["differences"] = _differences(model["settings"], alike)
    runs, running, stopped = [], [], []
    for name, run in inventory.runs.items():
        states = {
            "running": is_running(store, name),
            "damaged": run.problem,
            "superseded": name in superseded,
        }
        states |= {"finished": run.results is not None, "unfinished": True}
        facts = {
            "name": name,
            "folder": str(run.folder),
            "state": next(filter(states.get, states)),  # the first that holds
            "problem": run.problem or superseded.get(name),
            "data": run.results and run.results.data.name,
            "finished": run.results and run.results.provenance.finished,
            "claims": Counter(claim.verdict for claim in run.results.claims) if run.results else {},
            "models": [short for short, job in named.items() if job.name in run.jobs],
            "bytes": _bytes_in(run.folder) + sum(sizes[job] for job in run.jobs),
        }
        runs.append(facts)
    for name, job in inventory.jobs.items():
        facts = {"name": name, "label": job.label, "folder": str(job.folder)}
        if is_running(store, name):
            running.append(facts)
        elif can_resume(job):
            stopped.append(facts | usage(name))
    return {"models": models, "runs": runs, "running": running, "stopped": stopped}


def _model(name: str, job: StoredJob, inventory: Inventory) -> dict[str, Any]:
    settings = {key: value for key, value in job.settings.items() if key != "system"}
    for data in (inventory.jobs[other] for other in sorted(inventory.inputs_of(job.name))):
        if data.kind == "prepare" and data.done:
            settings |= {"data": data.settings.get("options", {}), "data.name": data.done.result.get("name")}
    result = job.done.result if job.done and not job.done.is_altered else {}
    return {
        "name": name,
        "label": job.label.removeprefix("train "),
        "folder": str(job.folder / MODEL),
        "system": job.system,
        "settings": flattened(settings),
        "scores": {key: result[key] for key in _SCORES if isinstance(result.get(key), int | float)},
    }


def _differences(settings: dict[str, Any], alike: list[dict[str, Any]]) -> dict[str, Any]:
    """The settings that some model of the same system does not share, the rarest first."""
    sharing = {key: sum(other.get(key) == value for other in alike) for key, value in settings.items()}
    return {
        key: settings[key] for key in sorted(sharing, key=sharing.__getitem__) if sharing[key] < len(alike)
    }


def _bytes_in(folder: Path) -> int:
    total = 0
    for name in files_in(folder):
        with suppress(FileNotFoundError):  # a running job has just moved it
            total += (folder / name).lstat().st_size
    return total


def _run_row(run: dict[str, Any]) -> dict[str, str]:
    claims = ", ".join(f"{verdict} {count}" for verdict, count in sorted(run["claims"].items()))
    return {
        "Run": run["name"],
        "State": run["state"],
        "Finished": (run["finished"] or "")[:10],
        "Models": str(len(run["models"])),
        "Size": decimal(run["bytes"]),
        "Data": run["data"] or "",
        "Claims": run["problem"] or claims,
    }


def _model_row(model: dict[str, Any]) -> dict[str, str]:
    scores = {_SCORES[key]: f"{score:.2f}" for key, score in model["scores"].items()}
    differences = [f"{key}={value}" for key, value in model["differences"].items()]
    if len(differences) > _SHOWN_DIFFERENCES:
        differences[_SHOWN_DIFFERENCES:] = [f"and {len(differences) - _SHOWN_DIFFERENCES} more"]
    names = {"Model": model["name"], "Trained as": model["label"]}
    return names | scores | _usage(model) | {"Differs in": " ".join(differences)}


def _usage(job: dict[str, Any]) -> dict[str, str]:
    count = len(job["runs"])
    users = ["you"] * job["kept"] + [f"{count} {'run' if count == 1 else 'runs'}"] * bool(count)
    return {"Size": decimal(job["bytes"]), "Used by": ", ".join(users) or "nothing"}


def _table(rows: list[dict[str, str]]) -> str:
    """One unbroken line for each row, so that names can be copied and lines searched."""
    cells = [{heading: safe_text(cell) for heading, cell in row.items()} for row in rows]
    return tabulate(cells, "keys", "plain", disable_numparse=True)
