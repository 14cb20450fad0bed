"""`ls`: the store's runs, its running and stopped jobs, and its models."""

import argparse
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from reports.escape import safe_text
from reports.files import plain_json
from reports.peers import flattened
from reproductions.cli.flags import add_json, add_out
from reproductions.jobs.files import MODEL
from reproductions.jobs.inventory import Inventory, StoredRun, superseded_runs
from reproductions.jobs.models import named_models, system_of
from reproductions.jobs.store import Store
from reproductions.jobs.stored_jobs import StoredJob, files_in

_SCORES = ("valid_perplexity", "valid_bleu")
_SHOWN_DIFFERENCES = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_out(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    found = _listing(Store(args.out).path)
    if args.json:
        print(json.dumps(plain_json(found), indent=1))
        return
    sections: list[tuple[str, Callable[[Any], list[str]], list[str]]] = [
        ("runs", _run_row, ["Run", "State", "Finished", "Models", "Size", "Data", "Claims"]),
        ("running", lambda job: [job["name"], job["label"]], ["Running job", ""]),
        ("stopped", _stopped_row, ["Stopped job", "", "Size", "Used by"]),
        (
            "models",
            _model_row,
            ["Model", "Trained as", "Valid perplexity", "Valid BLEU", "Size", "Used by", "Differs in"],
        ),
    ]
    tables = [
        _table([headings, *(row_of(item) for item in found[key])])
        for key, row_of, headings in sections
        if found[key]
    ]
    print("\n\n".join(tables) or safe_text(f"{args.out} holds no runs or models."))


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
        if job.is_running:
            running.append(facts)
        elif job.can_resume:
            stopped.append(facts | {"bytes": sizes[name]} | _users(name, inventory))
    return {"format": 1, "models": models, "runs": runs, "running": running, "stopped": stopped}


def _run(run: StoredRun, superseded: str | None) -> dict[str, Any]:
    results = run.results
    if run.is_running:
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
        "system": system_of(job),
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


def _table(rows: Sequence[Sequence[str]]) -> str:
    """One unbroken line for each row, so that names can be copied and lines searched."""
    rows = [[safe_text(cell) for cell in row] for row in rows]
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    lines = ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]
    return "\n".join(line.rstrip() for line in lines)
