"""Gathers a design's finished jobs into the stored results that every renderer reads."""

import json
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from datamodules.captions import PreparedCaptions
from datamodules.corpora import PreparedCorpus
from reports.schema import Data, EvaluationSet, Results, TrainedModel
from reproductions.design.config import load_settings, origin
from reproductions.design.corpus import Corpus
from reproductions.design.design import Design, Paper
from reproductions.design.lab import Lab
from reproductions.design.request import Request
from reproductions.design.settings import Settings, in_use
from reproductions.jobs import files
from reproductions.jobs.job import Job, with_dependencies
from reproductions.jobs.store import Store
from reproductions.verdicts.outcome import Outcome
from reproductions.verdicts.provenance import Command
from reproductions.verdicts.tables import keep, relative, tabulate

_SOURCES = {"paper": "paper", "released_code": "released code", "ours": "ours at paper scale"}
_PAPERS_DATA = {"wmt14": "12M pairs of WMT'14 English-French", "coco": "all of COCO"}
_FEWEST_PAIRS, _FEWEST_IMAGES = 11_000_000, 115_000
_CURVE_POINTS = 120
_MODEL_FACTS = (
    "steps",
    "best_step",
    "kernels",
    "precision",
    "parameters",
    "valid_perplexity",
    "valid_bleu",
    "tokens_per_second",
    "padding_waste",
    "seconds",
)


def gather_results(
    request: Request, lab: Lab, design: Design, command: Command, folder: Path, warnings: Sequence[str]
) -> Results:
    paper, store, jobs = lab.paper, command.store, with_dependencies(design.jobs())
    outcome = Outcome(store, paper.task, lab.items, lab.recount)
    request = _settled(request, lab)
    info: dict[str, Any] = store.result(lab.data) if lab.data else {"synthetic": True}
    data = Data.model_validate(info | {"name": lab.corpus.name, "own": lab.corpus.own})
    if lab.items and lab.data:  # a source with several translations counts once
        corpus = PreparedCorpus(store.folder(lab.data))
        data.sizes |= {split: len(corpus.items(split)) for split in ("valid", "test")}
    outcome.evidence.sizes = data.sizes
    checksums = {lab.corpus.name: info["sha256"]} if "sha256" in info else {}
    return Results(
        paper=paper.name,
        title=paper.title,
        citation=paper.citation,
        task=paper.task,
        scale=lab.scale,
        recipe="mixed" if "recipe" in design.varied else lab.recipe,
        dir=str(folder),
        data=data,
        varied={name: request.vary.get(name, []) for name in [*request.vary, *design.varied]},
        **tabulate(design, outcome, folder),
        departures=[
            *(departures(paper, lab.settings, lab.corpus, design.varied) if paper.config else ()),
            *dict.fromkeys([*getattr(lab.corpus.source, "notes", ()), *info.get("notes", ())]),
            *design.departures,
            _which_weights([job for job in jobs if job.kind == "train"], store),
        ],
        warnings=list(warnings),
        test=_evaluation_set(lab, store, folder),
        training=[_trained_model(job, outcome, folder) for job in jobs if job.kind == "train"],
        provenance=command.provenance(jobs, asdict(lab.settings), checksums, request.stored()),
    )


def model_facts(lab: Lab, design: Design, store: Store, warnings: Sequence[str]) -> dict[str, Any]:
    """What `train` tells of its model, in place of results."""
    model, *decoded = design.further_jobs
    test = None
    if decoded:
        hypotheses = str(store.folder(decoded[0]) / files.HYPOTHESES)
        test = {"split": lab.settings.decoding.split, "hypotheses": hypotheses, **store.result(decoded[0])}
    result = store.result(model)
    return {
        "format": 1,
        "model": str(store.folder(model) / files.MODEL),
        "scale": lab.scale,
        "recipe": lab.recipe,
        "data": {"name": lab.corpus.name, "synthetic": lab.corpus.source.synthetic},
        **{name: result.get(name) for name in _MODEL_FACTS},
        "test": test,
        "memorisation": store.result(decoded[1]) if decoded[1:] else None,
        "warnings": list(warnings),
    }


def _settled(request: Request, lab: Lab) -> Request:
    """The request with what was chosen for it, so that it gives the same on another machine."""
    steps = [f"training.steps={lab.settings.training.steps}"] if lab.budgeted else []
    return request.model_copy(update={"scale": lab.scale, "settings": [*request.settings, *steps]})


def _which_weights(models: Sequence[Job], store: Store) -> str:
    results = [store.result(model) for model in models]
    if all(result.get("best_step", result["steps"]) == result["steps"] for result in results):
        return "Every model is scored with its last weights, and not with those that validated best."
    return (
        "A model with training.patience is scored with the weights of its lowest validation perplexity, "
        "and any other with its last weights."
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
            "curves": {key: _thinned(points) for key, points in curves.items()},
        }
    )


def _thinned(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """Evenly spaced points, the last among them."""
    spacing = 1 + len(points) // _CURVE_POINTS
    return points[(len(points) - 1) % spacing :: spacing]


def _evaluation_set(lab: Lab, store: Store, folder: Path) -> EvaluationSet | None:
    if lab.items:
        items = (store.folder(lab.items) / files.ITEMS).read_bytes()
        return EvaluationSet(items=keep(items, folder, files.ITEMS))
    if lab.data is None:
        return None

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


def departures(paper: Paper, ours: Settings, corpus: Corpus, varied: Sequence[str] = ()) -> list[str]:
    """How a run differs from its paper, derived from the settings so that the list cannot go stale."""
    published, found = load_settings(paper, "paper", "paper"), []
    wanted = getattr(published.data, "corpus", None)
    if wanted and not _is_all_of(wanted, corpus):
        found.append(
            f"The data is {corpus.name}, and the paper's is {_PAPERS_DATA[wanted]}: "
            "our scores cannot be compared with the published ones."
        )
    ignored = {*varied, "training.kernels"}  # the kernels equal the plain steps
    if corpus.own:
        ignored.add("data.images")
    for section in (declared.name for declared in fields(ours) if declared.name not in ignored):
        our_section, their_section, changes = getattr(ours, section), getattr(published, section), []
        for declared in fields(our_section):
            key = declared.name
            counts = declared.metadata.get("departure", True) and f"{section}.{key}" not in ignored
            if not (counts and in_use(our_section, key)):
                continue
            value = getattr(our_section, key)
            theirs = getattr(their_section, key) if in_use(their_section, key) else None
            if value != theirs:
                changes.append(
                    f"{key} {_shown(value)} ({_SOURCES[origin(paper, section, key)]}: {_shown(theirs)})"
                )
        if changes:
            found.append(f"{section.capitalize()}: {', '.join(changes)}.")
    return found


def _is_all_of(name: str, corpus: Corpus) -> bool:
    source = corpus.source
    if name == "coco":
        return corpus.images >= _FEWEST_IMAGES and (source is None or source.kind in ("coco", "karpathy"))
    return corpus.pairs >= _FEWEST_PAIRS and (
        source is None or (source.kind, source.langs) == (name, ("en", "fr"))
    )


def _shown(value: Any) -> str:
    if value is None:
        return "unset"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return " / ".join(_shown(item) for item in value)
    if isinstance(value, float):
        return f"{value:g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
