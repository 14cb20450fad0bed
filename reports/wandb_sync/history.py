"""A training run's history, as kept in its job folder and as W&B receives it.

The job folder is the record. A W&B run is brought up to date from it, starting at the first step the run
lacks, so each step arrives once however often training was interrupted, online or offline.
"""

import html
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, StrictBool

from datamodules.storage.stored import write_atomically
from reports.escape import safe_text
from reports.files import plain_json
from reports.wandb_sync import client

SAMPLES_KEY = "samples"
IDENTITY_FILE = Path("wandb", "run.json")
_SAMPLES_FILE = Path("wandb", "samples.jsonl")

Record = dict[str, Any]


class LoggedRun(BaseModel):
    format: int = 1
    closed: StrictBool  # false while it trains
    identity: Record  # wandb.init's id, name, group, tags and config
    summary: Record = {}  # the validation of the weights that were kept, and any test scores


def model_identity(run_id: str, settings: Mapping[str, Any], extras: Mapping[str, Any]) -> Record:
    """What wandb.init is told of a training job with these settings and extras."""
    config = {**settings, **extras["about"]}
    experiment = [config[key] for key in ("paper", "scale", "recipe", "data")]
    return {
        "id": run_id,
        "name": os.environ.get("WANDB_NAME")
        or f"{extras['name']}, {config['recipe']} recipe, {config['data']}",
        "group": client.group_name(*experiment),
        "job_type": "train",
        "tags": client.tags(*experiment, config["system"]),
        "config": config,
    }


def save_run(job: Path, identity: Record, closed: bool, summary: Record) -> None:
    stored = LoggedRun(closed=closed, identity=plain_json(identity), summary=plain_json(summary))
    write_atomically(job / IDENTITY_FILE, json.dumps(stored.model_dump(), default=str))


def save_samples(job: Path, step: int, rows: list[list[str]]) -> None:
    with (job / _SAMPLES_FILE).open("a", encoding="utf-8") as file:
        file.write("\n" + json.dumps({"step": step, SAMPLES_KEY: rows}))  # a torn line cannot spoil the next


def stored_history(job: Path) -> dict[int, Record]:
    history: dict[int, Record] = {}
    for path in (job / "metrics.jsonl", job / _SAMPLES_FILE):
        for record in _records(path):
            history.setdefault(record.pop("step"), {}).update(record)
    return whole_steps(history)


def whole_steps(history: dict[int, Record]) -> dict[int, Record]:
    """In order, up to the last metrics. Samples beyond them are of a step that a resumed run will redo."""
    last = max((step for step, record in history.items() if record.keys() - {SAMPLES_KEY}), default=-1)
    return {step: history[step] for step in sorted(history) if step <= last}


def _records(path: Path) -> Iterator[Record]:
    for line in path.read_bytes().split(b"\n") if path.is_file() else []:
        try:
            record = json.loads(line)
        except ValueError:  # torn by a kill
            continue
        if isinstance(record, dict) and isinstance(record.get("step"), int):
            yield record


def log_step(run: Any, step: int, record: Record) -> None:
    import wandb

    if SAMPLES_KEY in record:
        page = text_table(["Source", "Reference", "Output"], record[SAMPLES_KEY])
        record = record | {SAMPLES_KEY: wandb.Html(page, inject=False, data_is_not_path=True)}
    run.log(record, step=step, commit=True)


def text_table(headings: list[str], rows: list[list[str]]) -> str:
    """HTML rather than a wandb.Table, which makes an artifact at every step and cannot set text direction."""

    def line(tag: str, cells: list[str]) -> str:
        inner = "".join(f'<{tag} dir="auto">{html.escape(safe_text(cell))}</{tag}>' for cell in cells)
        return f"<tr>{inner}</tr>"

    style = "td,th{font:14px sans-serif;padding:4px 8px;border-bottom:1px solid #ddd;text-align:start}"
    body = line("th", headings) + "".join(line("td", row) for row in rows)
    return f'<!doctype html><meta charset="utf-8"><style>{style}</style><table>{body}</table>'
