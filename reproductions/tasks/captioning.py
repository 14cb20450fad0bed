"""Captioning: the jobs that a paper can ask for, the functions that run them, and their rows."""

import importlib.util
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.captions import (
    CaptionOptions,
    CaptionSource,
    PreparedCaptions,
    prepare_captions,
    ptb_tokenize,
    unchanged_captions,
)
from datamodules.storage.stored import file_sha256
from datamodules.text.lines import clean_line
from datamodules.text.names import SPLITS
from reports.schema import Column
from reproductions.design.design import Jobs, Row, each
from reproductions.design.lab import Lab, numbered
from reproductions.design.settings import Training
from reproductions.errors import RunError
from reproductions.jobs import files
from reproductions.jobs.job import Job, JobContext
from reproductions.jobs.store import Store
from reproductions.scoring import captions as metrics
from reproductions.verdicts.tables import BLEU4, CIDER

COLUMNS = [BLEU4, Column(key="meteor", label="METEOR", digits=1), CIDER]
METEOR_NOTE = "Our METEOR needs Java and pycocoevalcap, and is of the first seed."
_QUERIES_AT_ONCE = 256
_FEATURES = 2048  # for estimates only, like the next three
_IMAGE_SECONDS = 0.1
_WORDS_PER_ROOT_IMAGE = 28
_METEOR_BYTES = 2 << 30


class CaptionLab(Lab):
    @property
    def vocabulary_sizes(self) -> tuple[int, int]:
        return _FEATURES, round(_WORDS_PER_ROOT_IMAGE * self.corpus.images**0.5)

    @cached_property
    def data(self) -> Job:
        options = {name: getattr(self.settings.data, name) for name in ("min_count", "max_words", "seed")}
        return Job(
            "prepare",
            "check the images and captions",
            "reproductions.tasks.captioning:captions",
            {"content": self.corpus.fingerprint, "options": options},
            extras=self._whereabouts,
            needs="all-cores",
            seconds=2 + 0.003 * self.corpus.images,
        )

    @cached_property
    def _whereabouts(self) -> dict[str, Any]:
        encoder = Path(self.settings.data.encoder).expanduser()
        name = str(encoder.absolute()) if encoder.is_dir() else self.settings.data.encoder
        return {"encoder": name} | ({"source": self.corpus.source.to_json()} if self.corpus.source else {})

    @cached_property
    def features(self) -> Job:
        name = self._whereabouts["encoder"]
        stored = [path for path in sorted(Path(name).glob("*")) if path.suffix in (".json", ".safetensors")]
        settings = {"encoder": [file_sha256(path) for path in stored] or name, "splits": list(SPLITS)}
        return self._features_job(settings, {}, self.corpus.images)

    def _features_job(self, settings: dict[str, Any], inputs: dict[str, Job], images: int) -> Job:
        job = Job(
            "features",
            "compute CNN features",
            "reproductions.tasks.captioning:features",
            settings,
            {"data": self.data, **inputs},
            self._whereabouts,
            needs="device",
            seconds=2 + images * self._image_seconds,
        )
        self.disk[job] = 4 * _FEATURES * images
        return job

    @property
    def _image_seconds(self) -> float:
        return _IMAGE_SECONDS / (50 if self.settings.data.encoder == "random" else 1)

    def _train(self, name: str, member: int, shape: dict[str, Any], training: Training) -> Job:
        inputs = {"data": self.data, "features": self.features}
        frozen = self._training_job(name, member, shape, training, inputs)
        if not training.finetune_steps:
            return frozen
        steps, rate = training.finetune_steps, training.finetune_rate
        plain_sgd = replace(training, optimizer="sgd", embedding_rate=None, schedule="constant")
        second = replace(plain_sgd, steps=steps, learning_rate=rate)
        name, inputs = f"{name}, fine-tuned", inputs | {"frozen": frozen}
        seconds = 3 * steps * training.batch_size * self._image_seconds
        return self._training_job(name, member, shape, second, inputs, further_seconds=seconds)

    def _features_of(self, model: Job) -> Job:
        if "frozen" not in model.inputs:
            return self.features
        settings = {"splits": [self.settings.decoding.split]}
        return self._features_job(settings, {"model": model}, self.corpus.held_out)

    def decode(self, models: Sequence[Job], beam: int | None = None, **search: Any) -> Job:
        shuffled = search.pop("shuffled", False)
        inputs = {"data": self.data, **numbered("features", [self._features_of(model) for model in models])}
        order = {"shuffled": shuffled, "seed": self.seed if shuffled else 0}
        return self._decoding_job("captioning:caption", models, self._search(beam, search), inputs, **order)

    def retrieve(self, by: str) -> Job:
        settings = {"by": by, "seed": self.seed, "split": self.settings.decoding.split}
        label, inputs = f"take {by} captions", {"data": self.data, "features": self.features}
        return Job("retrieve", label, "reproductions.tasks.captioning:retrieve", settings, inputs)

    def human(self, system: Job) -> Job:
        settings, inputs = {"split": self.settings.decoding.split}, {"data": self.data, "system": system}
        return Job("human", "score the references", "reproductions.tasks.captioning:human", settings, inputs)

    def meteor(self, outputs: Jobs) -> dict[str, Jobs]:
        """For a row's `borrowed`. Its own job, so that installing Java later fills the column."""
        available = shutil.which("java") and importlib.util.find_spec("pycocoevalcap")
        if not (each(outputs) and self.settings.experiment.meteor and available):
            return {}
        output = each(outputs)[0]  # Java is slow to start, so a mean over seeds goes without
        job = Job(
            "meteor",
            "score METEOR",
            "reproductions.tasks.captioning:meteor",
            {"split": self.settings.decoding.split, "first_held_out": output.kind == "human"},
            {"data": self.data, "output": output},
            seconds=15,
            memory=_METEOR_BYTES,
        )
        return {"meteor": job}

    def warnings(self, job: Job, store: Store) -> list[str]:
        if job == self.data:
            return store.result(job).get("warnings", [])
        if job.kind == "meteor" and (failure := store.result(job).get("failure")):
            return [f"METEOR was not computed ({failure}). To try again, add --redo meteor."]
        return super().warnings(job, store)

    def recount(self, store: Store, output: Job) -> Mapping[str, np.ndarray]:
        images = PreparedCaptions(store.folder(self.data)).images(self.settings.decoding.split)
        captions = files.stored_lines(store.folder(output) / files.HYPOTHESES)
        return metrics.item_statistics(captions, [image.captions for image in images])


def row(
    lab: CaptionLab, name: str, label: str, jobs: Jobs, published: tuple[float, ...] = (), note: str = ""
) -> Row:
    """`published` is in the order of COLUMNS."""
    values = dict(zip((column.key for column in COLUMNS), published, strict=False))
    return Row(name, label, jobs, values, note, lab.meteor(jobs))


def nic(lab: CaptionLab, member: int) -> Job:
    return lab.train("nic", member)


def departures(lab: CaptionLab) -> list[str]:
    encoder = lab.settings.data.encoder
    cnn = "a small untrained one" if encoder == "random" else encoder
    return [
        f"The CNN is {cnn}, with its features centred and scaled. The paper's is of the GoogLeNet family.",
        "The LSTM cell is the standard one. The paper prints one without biases or the output's tanh.",
        "The paper states no recipe, so the one called the paper's is that of the authors' released code.",
    ]


def captions(context: JobContext) -> dict[str, Any]:
    source, options = CaptionSource.from_json(context.extras["source"]), context.settings["options"]
    return prepare_captions(source, CaptionOptions(**options), context.folder, context.threads)


def opened_captions(context: JobContext) -> PreparedCaptions:
    """The job's caption set, with its images where this command found them."""
    prepared = PreparedCaptions(context.inputs["data"])
    prepared.follow(CaptionSource.from_json(context.extras["source"]))
    return prepared


def features(context: JobContext) -> dict[str, Any]:
    """The frozen CNN's features of every image, or those of a model's own fine-tuned CNN."""
    from lightning_modules.stored.cnn import encoder_revision, extract_features, load_encoder
    from lightning_modules.stored.description import OWN_ENCODER

    prepared, model = opened_captions(context), context.inputs.get("model")
    name = str(model / "model" / OWN_ENCODER) if model else context.extras["encoder"]
    encoder, revision = load_encoder(name), encoder_revision(name)
    paths = {split: [image.path for image in prepared.images(split)] for split in context.settings["splits"]}
    done, total = 0, sum(map(len, paths.values()))

    def advance(count: int) -> None:
        nonlocal done
        done += count
        context.progress(done, total)

    with unchanged_captions(CaptionSource.from_json(context.extras["source"])):
        for split, images in paths.items():
            shape = len(images), encoder.feature_size
            stored = np.lib.format.open_memmap(context.folder / f"{split}.npy", "w+", np.float32, shape)
            extract_features(encoder, images, context.device, advance, stored)
            stored.flush()
    return {"features": encoder.feature_size} | ({"revision": revision} if revision else {})


def caption(context: JobContext) -> dict[str, Any]:
    from lightning_modules.decoding.search import SearchOptions  # here, so that a plan needs no torch
    from lightning_modules.stored.pipelines import Captioner

    folders, split = files.model_folders(context.inputs), context.settings["split"]
    captioner = Captioner(*folders, device=context.device)
    features = [np.load(context.inputs[f"features-{i}"] / f"{split}.npy") for i in range(len(folders))]
    if context.settings["shuffled"]:
        # One cycle through all the images, so that none keeps its own features.
        order = np.random.default_rng(context.settings["seed"]).permutation(len(features[0]))
        features = [rows[np.roll(order, 1)[np.argsort(order)]] for rows in features]
    began = time.perf_counter()
    captions = captioner.describe(features, SearchOptions(**context.settings["search"]), context.progress)
    return _evaluate(context, captions, sentences_per_second=len(captions) / (time.perf_counter() - began))


def retrieve(context: JobContext) -> dict[str, Any]:
    """A training caption: of a "random" image, or of the "nearest" by the cosine of the CNN's features."""
    prepared, settings = PreparedCaptions(context.inputs["data"]), context.settings
    training, random = prepared.images("train"), np.random.default_rng(settings["seed"])
    stored, queries = (np.load(context.inputs["features"] / f"{s}.npy") for s in ("train", settings["split"]))
    if settings["by"] == "random":
        rows = random.integers(len(training), size=len(queries))
    else:
        stored /= np.linalg.norm(stored, axis=1, keepdims=True).clip(1e-12)
        blocks = np.array_split(queries, -(-len(queries) // _QUERIES_AT_ONCE))
        rows = np.concatenate([(block @ stored.T).argmax(1) for block in blocks])
    choices = (training[row].captions for row in rows)
    return _evaluate(context, [clean_line(texts[random.integers(len(texts))]) for texts in choices])


def human(context: JobContext) -> dict[str, Any]:
    """Each reference against the others. The captioner's output is needed only for BLEU's correction."""
    references = _references(context)
    files.write_lines(context.folder / files.HYPOTHESES, (clean_line(texts[0]) for texts in references))
    scores = metrics.human_scores(references, files.stored_lines(context.inputs["system"] / files.HYPOTHESES))
    return {"scores": scores or None}


def meteor(context: JobContext) -> dict[str, Any]:
    hypotheses = files.stored_lines(context.inputs["output"] / files.HYPOTHESES)
    pairs = list(zip(hypotheses, _references(context), strict=True))
    if context.settings["first_held_out"]:
        pairs = [(caption, texts[1:]) for caption, texts in pairs if len(texts) > 1]
    try:
        score = metrics.meteor([text for text, _ in pairs], [texts for _, texts in pairs]) if pairs else None
    except RunError as error:  # the other scores stand
        return {"scores": {}, "failure": str(error)}
    return {"scores": {} if score is None else {"meteor": score}}


def _references(context: JobContext) -> list[list[str]]:
    images = PreparedCaptions(context.inputs["data"]).images(context.settings["split"])
    return [image.captions for image in images]


def _evaluate(context: JobContext, captions: Sequence[str], **measures: float) -> dict[str, Any]:
    prepared, references = PreparedCaptions(context.inputs["data"]), _references(context)
    files.write_lines(context.folder / files.HYPOTHESES, captions)
    ids = [image.image_id for image in prepared.images(context.settings["split"])]
    metrics.write_submission(context.folder / files.SUBMISSION, ids, captions)
    files.write_statistics(context.folder, metrics.item_statistics(captions, references))
    seen = {tuple(ptb_tokenize(text)) for image in prepared.images("train") for text in image.captions}
    copied = 100 * float(np.mean([tuple(ptb_tokenize(text)) in seen for text in captions]))
    return {"scores": metrics.score_captions(captions, references) | {"in_training": copied} | measures}
