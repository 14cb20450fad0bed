"""Jobs that caption the evaluation images, with models or without, and score the captions."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from datamodules.captions import PreparedCaptions, ptb_tokenize
from datamodules.text import clean_line
from lightning_modules.captioner import CaptionPipeline
from lightning_modules.decoding.search import SearchOptions
from reproductions.errors import RunError
from reproductions.job import JobContext
from reproductions.metrics import captions as metrics
from reproductions.store.files import (
    HYPOTHESES,
    SUBMISSION,
    model_folders,
    stored_lines,
    write_lines,
    write_statistics,
)
from reproductions.tasks.captioning.scoring import item_statistics

_QUERIES_AT_ONCE = 256


def caption(context: JobContext) -> dict[str, Any]:
    folders, split = model_folders(context.inputs), context.settings["split"]
    captioner = CaptionPipeline(*folders, device=context.device)
    features = [np.load(context.inputs[f"features-{i}"] / f"{split}.npy") for i in range(len(folders))]
    if context.settings["shuffled"]:
        # One cycle through all the images, so that none keeps its own features.
        order = np.random.default_rng(context.settings["seed"]).permutation(len(features[0]))
        features = [own[np.roll(order, 1)[np.argsort(order)]] for own in features]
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
    return _evaluate(context, [clean_line(own[random.integers(len(own))]) for own in choices])


def human(context: JobContext) -> dict[str, Any]:
    """Each reference against the others. The captioner's output is needed only for BLEU's correction."""
    references = _references(context)
    write_lines(context.folder / HYPOTHESES, (clean_line(own[0]) for own in references))
    scores = metrics.human_scores(references, stored_lines(context.inputs["system"] / HYPOTHESES))
    return {"scores": scores or None}


def meteor(context: JobContext) -> dict[str, Any]:
    pairs = list(zip(stored_lines(context.inputs["output"] / HYPOTHESES), _references(context), strict=True))
    if context.settings["first_held_out"]:
        pairs = [(caption, own[1:]) for caption, own in pairs if len(own) > 1]
    try:
        score = metrics.meteor([text for text, _ in pairs], [own for _, own in pairs]) if pairs else None
    except RunError as error:  # the other scores stand
        return {"scores": {}, "failure": str(error)}
    return {"scores": {} if score is None else {"meteor": score}}


def _references(context: JobContext) -> list[list[str]]:
    images = PreparedCaptions(context.inputs["data"]).images(context.settings["split"])
    return [image.captions for image in images]


def _evaluate(context: JobContext, captions: Sequence[str], **measures: float) -> dict[str, Any]:
    prepared, references = PreparedCaptions(context.inputs["data"]), _references(context)
    write_lines(context.folder / HYPOTHESES, captions)
    ids = [image.image_id for image in prepared.images(context.settings["split"])]
    metrics.write_submission(context.folder / SUBMISSION, ids, captions)
    write_statistics(context.folder, item_statistics(captions, references))
    seen = {tuple(ptb_tokenize(text)) for image in prepared.images("train") for text in image.captions}
    copied = 100 * float(np.mean([tuple(ptb_tokenize(text)) in seen for text in captions]))
    return {"scores": metrics.score_captions(captions, references) | {"in_training": copied} | measures}
