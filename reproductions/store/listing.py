"""What `ls` tells of a store, as plain data."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from reproductions.store.files import MODEL
from reproductions.store.inventory import Inventory, StoredRun
from reproductions.store.models import named_models, system_of
from reproductions.store.stored_jobs import StoredJob, files_in

_SCORES = ("valid_perplexity", "valid_bleu")


def listing(store: Path) -> dict[str, Any]:
    inventory = Inventory(store)
    named = named_models(inventory.jobs.values())
    sizes = {name: _bytes_in(job.folder) for name, job in inventory.jobs.items()}
    models = [_model(name, job, inventory) | {"bytes": sizes[job.name]} for name, job in named.items()]
    for model in models:
        model["differences"] = _differences(model, models)
    return {
        "format": 1,
        "models": sorted(models, key=lambda model: (model["system"], model["label"], model["name"])),
        "runs": [
            _run(run)
            | {"models": [own for own, job in named.items() if job.name in run.jobs]}
            | {"bytes": _bytes_in(run.folder) + sum(sizes[name] for name in run.jobs)}
            for run in inventory.runs.values()
        ],
        "running": [
            {"name": name, "label": job.label, "folder": str(job.folder)}
            for name, job in inventory.jobs.items()
            if job.is_running
        ],
    }


def _run(run: StoredRun) -> dict[str, Any]:
    results = run.results
    state = "finished" if results else "unfinished"
    return {
        "name": run.folder.name,
        "folder": str(run.folder),
        "state": "running" if run.is_running else "damaged" if run.problem else state,
        "problem": run.problem,
        "data": results.data.name if results else None,
        "finished": results.provenance.finished if results else None,
        "claims": dict(Counter(claim.verdict for claim in results.claims)) if results else {},
    }


def _model(name: str, job: StoredJob, inventory: Inventory) -> dict[str, Any]:
    settings = {key: value for key, value in job.settings.items() if key != "system"}
    for data in (inventory.jobs[other] for other in sorted(inventory.inputs_of(job.name))):
        if data.kind == "prepare" and data.done:
            settings |= _flat({"data": data.settings.get("options", {})})
            settings["data.name"] = data.done.result.get("name")
    result = job.done.result if job.done and not job.done.is_altered else {}
    return {
        "name": name,
        "label": job.label.removeprefix("train "),
        "folder": str(job.folder / MODEL),
        "system": system_of(job),
        "settings": _flat(settings),
        "scores": {key: result[key] for key in _SCORES if isinstance(result.get(key), int | float)},
        "runs": [own for own, run in inventory.runs.items() if job.name in run.jobs],
        "kept": job.name in inventory.kept_models,
    }


def _flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With the keys that --set takes."""
    flat: dict[str, Any] = {}
    for section, value in settings.items():
        flat |= (
            {f"{section}.{key}": value[key] for key in value} if isinstance(value, dict) else {section: value}
        )
    return flat


def _differences(model: Mapping[str, Any], models: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """The settings that some other model of the same system does not share, the rarest first."""
    others = [other["settings"] for other in models if other["system"] == model["system"]]
    settings = model["settings"]
    sharing = {key: sum(other.get(key) == value for other in others) for key, value in settings.items()}
    return {
        key: settings[key] for key in sorted(sharing, key=sharing.__getitem__) if sharing[key] < len(others)
    }


def _bytes_in(folder: Path) -> int:
    total = 0
    for name in files_in(folder):
        with suppress(FileNotFoundError):  # a running job has just moved it
            total += (folder / name).lstat().st_size
    return total
