"""Jobs that prepare a caption set, caption its evaluation images with models or without, and score them."""

import time
from collections.abc import Sequence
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
from datamodules.text.lines import clean_line
from lightning_modules.decoding.search import SearchOptions
from lightning_modules.description import OWN_ENCODER
from lightning_modules.layers.cnn import extract_features, load_encoder
from lightning_modules.locating import encoder_revision
from lightning_modules.stored.captioner import CaptionPipeline
from reproductions.errors import RunError
from reproductions.jobs.files import (
    HYPOTHESES,
    SUBMISSION,
    model_folders,
    stored_lines,
    write_lines,
    write_statistics,
)
from reproductions.jobs.job import JobContext
from reproductions.scoring import captions as metrics

_QUERIES_AT_ONCE = 256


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
        for split, files in paths.items():
            shape = len(files), encoder.feature_size
            stored = np.lib.format.open_memmap(context.folder / f"{split}.npy", "w+", np.float32, shape)
            extract_features(encoder, files, context.device, advance, stored)
            stored.flush()
    return {"features": encoder.feature_size} | ({"revision": revision} if revision else {})


def caption(context: JobContext) -> dict[str, Any]:
    folders, split = model_folders(context.inputs), context.settings["split"]
    captioner = CaptionPipeline(*folders, device=context.device)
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
    write_lines(context.folder / HYPOTHESES, (clean_line(texts[0]) for texts in references))
    scores = metrics.human_scores(references, stored_lines(context.inputs["system"] / HYPOTHESES))
    return {"scores": scores or None}


def meteor(context: JobContext) -> dict[str, Any]:
    pairs = list(zip(stored_lines(context.inputs["output"] / HYPOTHESES), _references(context), strict=True))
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
    write_lines(context.folder / HYPOTHESES, captions)
    ids = [image.image_id for image in prepared.images(context.settings["split"])]
    metrics.write_submission(context.folder / SUBMISSION, ids, captions)
    write_statistics(context.folder, metrics.item_statistics(captions, references))
    seen = {tuple(ptb_tokenize(text)) for image in prepared.images("train") for text in image.captions}
    copied = 100 * float(np.mean([tuple(ptb_tokenize(text)) in seen for text in captions]))
    return {"scores": metrics.score_captions(captions, references) | {"in_training": copied} | measures}
