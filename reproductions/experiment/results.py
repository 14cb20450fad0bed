"""Gathers a design's finished jobs into the stored results that every renderer reads."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from typing import Any

from reports.files import save_results, write_atomically
from reports.schema import Data, EvaluationSet, Provenance, Results, Row, TrainedModel
from reports.wandb_sync.history import stored_history
from reproductions.experiment import files, provenance
from reproductions.experiment.claims import judge
from reproductions.experiment.config import load_settings
from reproductions.experiment.departures import departures
from reproductions.experiment.design import Design, Entry
from reproductions.experiment.lab import Lab
from reproductions.experiment.outcome import Outcome
from reproductions.runner import Job, Resources, Store
from reproductions.runner.job import with_dependencies

_MAIN_SCORE = {"translation": "bleu", "captioning": "cider", "reverse-copy": "per_word"}
_CURVE_POINTS = 120


def write_results(
    lab: Lab,
    design: Design,
    store: Store,
    folder: Path,
    resources: Resources,
    command: Sequence[str],
    seconds: float,
) -> Results:
    paper, jobs = lab.paper, with_dependencies(design.jobs())
    outcome = Outcome(store, paper.task, getattr(lab, "items", None))
    info: dict[str, Any] = (
        store.result(lab.data) if lab.data else {"name": lab.corpus.name, "synthetic": True}
    )
    models = [_trained_model(job, store, folder) for job in jobs if job.kind == "train"]
    signatures = {result["signature"] for result in map(store.result, jobs) if "signature" in result}
    results = Results(
        paper=paper.name,
        title=paper.title,
        citation=paper.citation,
        task=paper.task,
        scale=lab.scale,
        dir=str(folder),
        data=Data.model_validate(info | {"name": lab.corpus.name}),
        rows=[_row(entry, design, outcome, folder) for entry in design.rows],
        tables=design.tables,
        claims=[judge(finding, outcome, _MAIN_SCORE[paper.task]) for finding in design.claims],
        figures=design.figures(outcome),
        departures=[
            *departures(load_settings(paper, "paper"), lab.settings, lab.corpus),
            *dict.fromkeys([*getattr(lab.corpus.source, "notes", ()), *info.get("notes", ())]),
            *design.departures,
        ],
        test=_evaluation_set(lab, store, folder),
        training=models,
        provenance=Provenance(
            command=list(command),
            settings=asdict(lab.settings),
            seeds=sorted({model.seed for model in models}),
            data_checksums={lab.corpus.name: info["sha256"]} if "sha256" in info else {},
            commit=provenance.commit(),
            versions=provenance.versions(),
            hardware=provenance.hardware(resources),
            finished=datetime.now(UTC).isoformat(timespec="seconds"),
            seconds=seconds,
            job_seconds=sum(map(store.seconds, jobs)),
            signatures={"bleu": min(signatures)} if signatures else {},
        ),
    )
    save_results(results, folder)
    return results


def _row(entry: Entry, design: Design, outcome: Outcome, folder: Path) -> Row:
    first_column = next((table.columns[0].key for table in design.tables if entry.id in table.rows), "")
    row = Row(
        id=entry.id,
        label=entry.label,
        published=entry.published.get(first_column, next(iter(entry.published.values()), None)),
        published_scores=dict(entry.published),
        note=entry.note if isinstance(entry.note, str) else entry.note(outcome),
    )
    job, store = entry.job, outcome.store
    if job is None or (own := outcome.scores(job)) is None:
        return row
    row.scores = {key: fmean(outcome.scores(one)[key] for one in (job, *entry.other_seeds)) for key in own}
    for key, lender in entry.borrowed.items():
        if lender is not None and key in outcome.scores(lender):
            row.scores[key] = outcome.scores(lender)[key]
    for field, name in (("hypotheses", files.HYPOTHESES), ("submission", files.SUBMISSION)):
        if (made := store.folder(job) / name).exists():
            setattr(row, field, _copy(made.read_bytes(), folder, f"{field}/{entry.id}{made.suffix}"))
    if (store.folder(job) / files.ALIGNMENTS).exists():
        row.alignments = _relative(store.folder(job) / files.ALIGNMENTS, folder)
    members = [needed for name, needed in job.inputs.items() if name.startswith("model-")]
    if members:
        row.models = [_relative(store.folder(member) / files.MODEL, folder) for member in members]
        row.system, row.ensemble = members[0].extras["name"].rpartition(",")[0], len(members)
    if search := job.settings.get("search"):
        row.beam, row.alpha = search["width"], search["alpha"] if entry.alpha is None else entry.alpha
    return row


def _trained_model(job: Job, store: Store, folder: Path) -> TrainedModel:
    curves: dict[str, list[tuple[int, float]]] = {}
    for step, record in stored_history(store.folder(job)).items():
        for key, value in record.items():
            if isinstance(value, int | float):
                curves.setdefault(key, []).append((step, value))
    return TrainedModel.model_validate(
        store.result(job)
        | {
            "name": job.extras["name"],
            "folder": _relative(store.folder(job) / files.MODEL, folder),
            "job": _relative(store.folder(job), folder),
            "system": job.settings["system"],
            "seed": job.settings["seed"],
            "curves": {key: own[:: -1 - len(own) // _CURVE_POINTS][::-1] for key, own in curves.items()},
        }
    )


def _evaluation_set(lab: Lab, store: Store, folder: Path) -> EvaluationSet | None:
    if items := getattr(lab, "items", None):
        return EvaluationSet(
            items=_copy((store.folder(items) / files.ITEMS).read_bytes(), folder, files.ITEMS)
        )
    if lab.data is None:
        return None
    from datamodules.captions import PreparedCaptions

    prepared = PreparedCaptions(store.folder(lab.data))
    prepared.follow(lab.corpus.source)
    listed: list[dict[str, Any]] = [
        {"source": image.name, "references": image.captions, "image": _relative(image.path, folder)}
        for image in prepared.images(lab.settings.decoding.split)
    ]
    return EvaluationSet(
        items=_copy("".join(json.dumps(one) + "\n" for one in listed).encode(), folder, files.ITEMS)
    )


def _copy(content: bytes, folder: Path, name: str) -> str:
    if not (folder / name).is_file() or (folder / name).read_bytes() != content:
        write_atomically(folder / name, content)
    return name


def _relative(path: Path, folder: Path) -> str:
    return os.path.relpath(path.resolve(), folder.resolve())
