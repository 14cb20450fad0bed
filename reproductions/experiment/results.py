"""Gathers a design's finished jobs into the stored results that every renderer reads."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from reports.schema import Data, EvaluationSet, Results, TrainedModel
from reproductions.experiment.departures import departures
from reproductions.experiment.design import Design
from reproductions.experiment.lab import Lab
from reproductions.experiment.outcome import Outcome
from reproductions.experiment.provenance import Command
from reproductions.experiment.tables import keep, relative, tabulate
from reproductions.job import Job, with_dependencies
from reproductions.store import files
from reproductions.store.store import Store

_CURVE_POINTS = 120


def gather_results(
    lab: Lab, design: Design, command: Command, folder: Path, warnings: Sequence[str]
) -> Results:
    paper, store, jobs = lab.paper, command.store, with_dependencies(design.jobs())
    outcome = Outcome(store, paper.task, lab.items, lab.recount)
    info: dict[str, Any] = store.result(lab.data) if lab.data else {"synthetic": True}
    checksums = {lab.corpus.name: info["sha256"]} if "sha256" in info else {}
    return Results(
        paper=paper.name,
        title=paper.title,
        citation=paper.citation,
        task=paper.task,
        scale=lab.scale,
        recipe="mixed" if "recipe" in design.varied else lab.recipe,
        dir=str(folder),
        data=Data.model_validate(info | {"name": lab.corpus.name}),
        **tabulate(design, outcome, folder),
        departures=[
            *(departures(paper, lab.settings, lab.corpus, design.varied) if paper.config else ()),
            *dict.fromkeys([*getattr(lab.corpus.source, "notes", ()), *info.get("notes", ())]),
            *design.departures,
            "Every model is scored with its last weights, and not with those that validated best.",
        ],
        warnings=list(warnings),
        test=_evaluation_set(lab, store, folder),
        training=[_trained_model(job, outcome, folder) for job in jobs if job.kind == "train"],
        provenance=command.provenance(jobs, asdict(lab.settings), checksums),
    )


def _trained_model(job: Job, outcome: Outcome, folder: Path) -> TrainedModel:
    store, curves = outcome.store, outcome.curves(job)
    return TrainedModel.model_validate(
        store.result(job)
        | {
            "name": job.extras["name"],
            "folder": relative(store.folder(job) / files.MODEL, folder),
            "job": relative(store.folder(job), folder),
            "system": job.settings["system"],
            "seed": job.settings["seed"],
            "curves": {key: own[:: -1 - len(own) // _CURVE_POINTS][::-1] for key, own in curves.items()},
        }
    )


def _evaluation_set(lab: Lab, store: Store, folder: Path) -> EvaluationSet | None:
    if lab.items:
        return EvaluationSet(
            items=keep((store.folder(lab.items) / files.ITEMS).read_bytes(), folder, files.ITEMS)
        )
    if lab.data is None:
        return None
    from datamodules.captions import PreparedCaptions

    def located(image: Path) -> str:
        """So that it is found from a copy of the store, at whatever depth."""
        path = image.resolve()
        return relative(path, folder) if path.is_relative_to(store.path.resolve()) else str(path)

    prepared = PreparedCaptions(store.folder(lab.data))
    prepared.follow(lab.corpus.source)
    lines = (
        json.dumps({"source": image.name, "references": image.captions, "image": located(image.path)}) + "\n"
        for image in prepared.images(lab.settings.decoding.split)
    )
    return EvaluationSet(items=keep("".join(lines).encode(), folder, files.ITEMS))
