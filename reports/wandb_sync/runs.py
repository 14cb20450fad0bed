"""What each W&B run holds, worked out from the store without wandb."""

import hashlib
import json
import math
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from datamodules.errors import DataError
from datamodules.storage.stored import read_record
from reports.claims import status
from reports.files import stored_path
from reports.outputs import read_items, read_outputs, thumbnails
from reports.schema import Results, Row, TrainedModel
from reports.sheets import row_label
from reports.wandb_sync import client
from reports.wandb_sync.history import IDENTITY_FILE, LoggedRun, Record, stored_history
from reports.wording import data_name

PHOTOGRAPHS_KEY = "photographs"
_PHOTOGRAPHS = 16


@dataclass
class Picture:
    content: bytes  # PNG or JPEG
    caption: str


@dataclass
class PlannedRun:
    identity: Record  # wandb.init's id, name, group, tags, job_type and config
    summary: Record = field(default_factory=dict)
    history: dict[int, Record] = field(default_factory=dict)
    pictures: dict[str, list[Picture]] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return str(self.identity["id"])

    def keys(self) -> set[str]:
        return {key for record in self.history.values() for key in record} | {*self.summary, *self.pictures}

    def digest(self) -> str:
        return _digest(ascii(self))


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:20]


def _common_fields(results: Results, folder: Path) -> Record:
    return {
        "paper": results.paper,
        "scale": results.scale,
        "recipe": results.recipe,
        "data": data_name(results),
        "synthetic": results.data.synthetic,
        "results": folder.resolve().name,
    }


def _group_and_tags(results: Results, system: str | None = None) -> Record:
    experiment = results.paper, results.scale, results.recipe, results.data.name
    return {"group": client.group_name(*experiment), "tags": client.tags(*experiment, system)}


def row_run(results: Results, folder: Path, row: Row) -> PlannedRun:
    """The id follows the experiment: a rerun updates the run, and other models or data make a new one."""
    models = [PurePath(model).parts[-2:] for model in row.models]
    experiment = (folder.resolve().name, row.id, results.data.sha256, models, row.beam, row.alpha)
    tables = [table for table in results.tables if row.id in table.rows]
    config = _common_fields(results, folder) | {
        "row": row.id,
        "system": row.system,
        "ensemble": row.ensemble,
        "beam": row.beam,
        "alpha": row.alpha,
        "seeds": row.seeds,
        "published": row.published,
        "published_on": next((table.published_on for table in tables if table.published_on), None),
        "was_run": row.scores is not None,
    }
    scores = (row.scores or {}) | {f"published_{key}": value for key, value in row.published_scores.items()}
    for key, (low, high) in row.intervals.items():
        scores |= {f"{key}_low": low, f"{key}_high": high}
    return PlannedRun(
        {
            "id": "row" + _digest(*experiment),
            "name": row_label(row),
            **_group_and_tags(results, row.system),
            "job_type": "row",
            "config": config,
        },
        summary={key: value for key, value in scores.items() if math.isfinite(value)},
    )


def figure_key(figure_id: str) -> str:
    return "figure_" + "".join(letter if letter.isalnum() else "_" for letter in figure_id)


def overview_run(results: Results, folder: Path, figures: dict[str, Path]) -> PlannedRun:
    """One run for what belongs to no row: figures, photographs, verdicts and provenance."""
    pictures = {
        figure_key(figure.id): [Picture(figures[figure.id].read_bytes(), figure.title)]
        for figure in results.figures
        if figure.id in figures
    }
    if photographs := _photographs(results, folder):
        pictures[PHOTOGRAPHS_KEY] = photographs
    provenance = results.provenance.model_dump(exclude={"finished", "seconds"})
    return PlannedRun(
        {
            "id": "overview" + _digest(folder.resolve().name, results.data.sha256, results.provenance.seeds),
            "name": f"{folder.resolve().name} overview",
            **_group_and_tags(results),
            "job_type": "overview",
            "config": _common_fields(results, folder) | {"provenance": provenance},
        },
        summary={f"claim_{claim.id}": claim.verdict for claim in results.claims}
        | {f"reason_{claim.id}": status(claim) for claim in results.claims if claim.verdict == "unresolved"},
        pictures=pictures,
    )


def _photographs(results: Results, folder: Path) -> list[Picture]:
    """The first test photographs, captioned by the last row that has a model of its own."""
    rows = sorted((row for row in results.rows if row.hypotheses), key=lambda row: bool(row.models))
    if results.task != "captioning" or not rows:
        return []
    try:
        items = read_items(results, folder)
        captions = read_outputs(rows[-1], folder, len(items))
    except DataError:
        return []
    found = thumbnails(items, folder, _PHOTOGRAPHS, 384)
    return [Picture(jpeg, f"{captions[index]} ({rows[-1].label})") for index, jpeg in found.items()]


def logged_job_run(job: Path) -> PlannedRun | None:
    """The run that the training logger began in `job`, unless it is still training."""
    if not (job / IDENTITY_FILE).is_file():
        return None
    stored = read_record(job / IDENTITY_FILE, LoggedRun)
    if not stored.closed or "id" not in stored.identity:
        return None
    return PlannedRun(stored.identity | {"job_type": "train"}, stored.summary, stored_history(job))


def model_run(results: Results, folder: Path, model: TrainedModel) -> PlannedRun:
    """A model trained with W&B disabled, or whose job folder has gone, has its curves in the results."""
    job = stored_path(folder, model.job)
    logged = logged_job_run(job)
    if logged and logged.history:
        return logged
    history = stored_history(job)
    if not history:
        for key, curve in model.curves.items():
            for step, value in curve:
                history.setdefault(step, {})[key] = value
    identity = {
        "id": model.wandb_id,
        "name": model.name,
        **_group_and_tags(results, model.system),
        "job_type": "train",
        "config": {
            "system": model.system,
            "seed": model.seed,
            "parameters": model.parameters,
            "scale": results.scale,
            "recipe": results.recipe,
            "data": results.data.name,
        },
    }
    return PlannedRun(identity, history=dict(sorted(history.items())))
