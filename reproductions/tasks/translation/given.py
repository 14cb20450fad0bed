"""What no job of this command made: stored models, and sentences to score them on. Content is their key."""

import contextlib
import hashlib
import json
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.corpora import PreparedCorpus, TrainedOn, read_test_set
from datamodules.corpora.overlap import TRAINED_ON
from datamodules.errors import DataError
from datamodules.storage.download import offline
from datamodules.storage.stored import DamagedError, file_sha256
from datamodules.text.lines import clean_line
from datamodules.text.names import language_of
from lightning_modules.stored.description import describe_model, locate_model
from lightning_modules.systems import system_named
from reproductions.design.costs import PROCESS_BYTES
from reproductions.design.lab import numbered
from reproductions.errors import UsageError, did_you_mean, note
from reproductions.jobs.files import MODEL, write_lines
from reproductions.jobs.job import Job, JobContext
from reproductions.jobs.records import DONE, StoredJob, find_model, rebuilt, stored_jobs, verified
from reproductions.jobs.store import Store
from reproductions.scoring.bleu import reference_sets
from reproductions.tasks.translation.scoring import SCORING, Items, split_items, training_items, write_items

_MODEL_FILES = ("model.json", "*.safetensors", "*.vocab.json", "*.spm")
_TRAINING_PAIRS = 3000


def taken_in(folder: Path, name: str = "") -> Job:
    """Like a training job, its folder holds the model, which results can therefore outlive."""
    extras = {
        "folder": str(folder.absolute()),
        "kind": name,
        "systems": [describe_model(folder).system],
        "bytes": sum(path.stat().st_size for path in folder.glob("*.safetensors")),
    }
    label = f"copy {name or 'the model'}"
    return Job("copy", label, f"{__name__}:copy_model", _checksums(folder), extras=extras)


def copy_model(context: JobContext) -> dict[str, Any]:
    source, copy = Path(context.extras["folder"]), context.folder / MODEL
    copy.mkdir(exist_ok=True)
    for name in context.settings:
        shutil.copyfile(source / name, copy / name)
    if _checksums(copy) != context.settings:
        raise DataError(f"The model in {source} changed while it was read. Run the command again.")
    TrainedOn(trained_on(source)).save(copy)
    return {}


def _checksums(folder: Path) -> dict[str, str]:
    return {path.name: file_sha256(path) for pattern in _MODEL_FILES for path in folder.glob(pattern)}


def store_items(context: JobContext) -> dict[str, Any]:
    items = Items(*context.extras["items"])
    write_items(context.folder, items)
    write_lines(context.folder / SCORING, [json.dumps([items.lang, items.tokenize])])
    return {}


def training_corpus(model: Path) -> PreparedCorpus | None:
    """None unless the model still lies in its store, beside the whole corpus that it was trained on."""
    job = StoredJob(model.resolve().parent)
    for prepared in stored_jobs(job.folder.parent.parent, "prepare-*").values() if job.done else ():
        if prepared.done and prepared.done.stamp in job.input_stamps:
            with contextlib.suppress(DamagedError):  # the model can do without it
                verified(prepared.folder / DONE)
                return PreparedCorpus(prepared.folder)
    return None


def trained_on(model: Path) -> list[Path]:
    """The folders that tell `TrainedOn` a model's training sources. An older model's own does not."""
    corpus = None if (model / TRAINED_ON).exists() else training_corpus(model)
    return [corpus.folder if corpus else model]


class Model:
    """A stored translator."""

    def __init__(self, name: str, store: Store) -> None:
        self.name, self.folder = name, locate_model(find_model(name, store.path))
        self.store, self.description = store, describe_model(self.folder)
        if system_named(self.description.system).task != "translation":
            raise UsageError(f"{name} is a {self.description.system} model, and not a translator.")
        self.copy, self.corpus = taken_in(self.folder, name), training_corpus(self.folder)
        # Its own training job stands in for the copy where that can share decodes with a paper.
        job_folder, self.trained = self.folder.resolve().parent, None
        job = rebuilt(job_folder) if self.corpus else None
        if job and store.folder(job).resolve() == job_folder and store.is_done(job):
            self.trained = replace(job, extras={**self.copy.extras, "given": True})

    def training(self) -> dict[str, Any]:
        """Which pairs it was trained on, for a job that reads its copy."""
        done = StoredJob(self.folder.resolve().parent).done
        assert self.corpus and done
        return {"corpus": str(self.corpus.folder), "max_words": done.result.get("max_words")}


def in_order(model: Job) -> tuple[int, str]:
    """By seed, as a paper has them, so that an ensemble is one job however its members were named."""
    return model.settings.get("seed", 0), model.key


def alike_models(names: Sequence[str], store: Store, as_ensemble: bool) -> list[Model]:
    models = [Model(name, store) for name in names]
    first = models[0].description
    for model in models:
        its = model.description
        if [*map(language_of, its.langs)] != [*map(language_of, first.langs)]:
            pairs = "-".join(its.langs), "-".join(first.langs)
            raise UsageError(f"{model.name} is for {pairs[0]}, and {models[0].name} for {pairs[1]}.")
        if as_ensemble and its.vocabularies != first.vocabularies:
            raise UsageError(
                f"{models[0].name} and {model.name} cannot form an ensemble: their vocabularies differ."
            )
    return models


@dataclass(frozen=True)
class HeldOut:
    """Sentences to decode. `own` is a paper's job for them, if they are a split of every model's corpus."""

    name: str
    items: Items
    synthetic: bool = False
    own: Job | None = None

    @property
    def checksum(self) -> str:
        return hashlib.sha256(json.dumps(self.items).encode()).hexdigest()

    @property
    def job(self) -> Job:
        content, extras = {"content": self.checksum}, {"items": self.items}
        return self.own or Job(
            "items", f"store {self.name}", f"{__name__}:store_items", content, extras=extras
        )

    def without(self, unwanted: Any) -> "HeldOut":
        """Less the items whose cleaned source is in `unwanted`."""
        kept = [i for i, source in enumerate(self.items.sources) if clean_line(source) not in unwanted]
        if len(kept) == len(self.items.sources):
            return self
        sources, *references = (
            [lines[i] for i in kept] for lines in (self.items.sources, *self.items.references)
        )
        return replace(self, items=self.items._replace(sources=sources, references=references), own=None)

    def decode(self, models: Sequence[Model], beam: int, alpha: float, **changes: Any) -> Job:
        # Normalisation ranks finished hypotheses, and greedy search has only one.
        search = {"width": beam, "alpha": float(alpha) if beam > 1 else 0.0}
        search |= {name: value for name, value in changes.items() if value}
        settings: dict[str, Any] = {"search": search}
        inputs, jobs = {"items": self.job}, [model.copy for model in models]
        if self.own:  # the very job that a paper would ask for
            data = self.own.inputs["data"]
            words = data.settings["options"]["vocabulary"] != "pieces"
            settings = {"search": {**search, "penalty": "power", "allow_unknown": words}}
            settings["split"], inputs["data"] = self.own.settings["split"], data
            jobs = [model.trained for model in models if model.trained]
        who = models[0].name if len(models) == 1 else f"ensemble of {len(models)}"
        weights = sum(model.copy.extras["bytes"] for model in models)
        as_named = Job(
            "decode",
            f"decode {who}, beam {beam}, on {self.name}",
            "reproductions.tasks.translation.jobs:translate",
            settings,
            {**inputs, **numbered("model", jobs)},
            {} if self.own else {"systems": [model.description.system for model in models]},
            needs="device",
            seconds=1 + weights * beam * len(self.items.sources) / 1e9,
            memory=PROCESS_BYTES + 2 * weights,
        )
        ordered = replace(as_named, inputs={**inputs, **numbered("model", sorted(jobs, key=in_order))})
        return as_named if models[0].store.folder(as_named).exists() else ordered


def held_out(given: Sequence[str] | None, split: str, models: Sequence[Model]) -> HeldOut:
    """The set that was given, or else a part of the first model's corpus."""
    if given:
        return _given_set(given, models)
    if (corpus := models[0].corpus) is None:
        raise UsageError(
            f"{models[0].name} does not lie in its store, beside its corpus, so it has no {split} split. "
            "Use --test SOURCE REFERENCE."
        )
    name, synthetic = f"{corpus.info['name']}, {split} split", corpus.info["synthetic"]
    if split == "train":
        items = training_items(corpus, _TRAINING_PAIRS, np.ones(corpus.info["sizes"][split], bool))
        return HeldOut(f"{name} ({len(items.sources):,} sources drawn)", items, synthetic)
    whole = HeldOut(name, split_items(corpus, split), synthetic)
    prepared = {model.trained and model.trained.inputs["data"] for model in models}
    if len(prepared) == 1 and (data := prepared.pop()):
        grouped, plain = items_job(data, split, {"grouped": True}), items_job(data, split, {})
        differs = len(whole.items.sources) < corpus.info["sizes"][split]
        whole = replace(whole, own=grouped if differs or models[0].store.is_done(grouped) else plain)
    # A paper's corpus stays as published. A user's may have been prepared with its overlap in it.
    published = corpus.folder if corpus.info.get("kind") != "own" else None
    return _unseen(whole, [model for model in models if not model.corpus or model.corpus.folder != published])


def items_job(data: Job, split: str, grouping: dict[str, bool]) -> Job:
    function, settings = "reproductions.tasks.translation.jobs:sentences", {"split": split, **grouping}
    return Job("items", f"describe the {split} split", function, settings, {"data": data})


def _given_set(given: Sequence[str], models: Sequence[Model]) -> HeldOut:
    """A source with its references, one file that holds both, or the name of one of sacreBLEU's sets."""
    langs = models[0].description.langs
    named = len(given) == 1 and given[0] != "-" and not Path(given[0]).exists()
    source, *references = _of_sacrebleu(given[0], langs) if named else map(Path, given)
    target = models[0].description.load_vocabularies()["target"]
    writes_tokens = getattr(target, "tokenizer", None) == "whitespace"
    sources, targets = read_test_set(source, references or [source], langs or None, named or writes_tokens)
    if not any(map(clean_line, sources)):
        raise UsageError(f"{source} is empty: it has no sentence to translate.")
    if not references and targets == [sources]:
        raise UsageError(f"{source} holds one language. Give SOURCE REFERENCE.")
    items = Items(sources, targets, langs[1] if langs else "", None)
    if named:  # it stays as it was published
        return HeldOut(given[0], items)
    return _unseen(HeldOut(source.name, _grouped(items)), models)


def _grouped(items: Items) -> Items:
    """A source that recurs becomes one item, with all its translations."""
    groups: dict[str, tuple[str, dict[str, None]]] = {}
    for source, *references in zip(items.sources, *items.references, strict=True):
        groups.setdefault(clean_line(source), (source, {}))[1].update(dict.fromkeys(references))
    if len(groups) == len(items.sources):
        return items
    references = reference_sets([text for text in texts if text] or [""] for _, texts in groups.values())
    return items._replace(sources=[source for source, _ in groups.values()], references=references)


def _unseen(whole: HeldOut, models: Sequence[Model]) -> HeldOut:
    unseen = whole.without(TrainedOn({folder for model in models for folder in trained_on(model.folder)}))
    if not unseen.items.sources:
        raise UsageError(
            f"Every sentence of {whole.name} is in a model's training data. Give others, or score the "
            "training data with `evaluate --split train`."
        )
    if not (seen := len(whole.items.sources) - len(unseen.items.sources)):
        return whole
    note(f"note: {seen:,} sources of {whole.name} are in a model's training data, and are left out.")
    return replace(unseen, name=f"{whole.name} (without {seen:,} that were trained on)")


def _of_sacrebleu(name: str, langs: list[str]) -> list[Path]:
    from sacrebleu import DATASETS, utils

    if name not in DATASETS:
        raise UsageError(
            f"{name} is neither a file nor one of sacreBLEU's test sets.{did_you_mean(name, DATASETS)}"
        )
    if (pair := "-".join(langs)) not in DATASETS[name].langpairs:
        raise UsageError(
            f"{name} has no {pair or 'unnamed languages'}, only {', '.join(DATASETS[name].langpairs)}."
        )
    folder = Path(utils.SACREBLEU_DIR, name)
    if offline() and not all(any(folder.glob(f"*.{pair}.{side}*")) for side in ("src", "ref")):
        raise UsageError(f"{name} is not in {folder}, and SEQREPRO_OFFLINE forbids downloading it.")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            files = [utils.get_source_file(name, pair), *utils.get_reference_files(name, pair)]
    except (OSError, SystemExit) as error:  # sacreBLEU exits where a download fails its checksum
        raise UsageError(f"sacreBLEU could not download {name} into {folder}: {error}") from error
    return [Path(file) for file in files]
