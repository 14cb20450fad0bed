"""Jobs that turn a corpus or a caption set into what training and evaluation read."""

import json
from typing import Any

import numpy as np

from datamodules.captions import CaptionOptions, CaptionSource, PreparedCaptions, prepare_captions
from datamodules.corpora import CorpusOptions, CorpusSource, PreparedCorpus, plain_words, prepare_corpus
from datamodules.tokens import UNK
from reproductions.experiment.files import ITEMS, write_lines
from reproductions.runner import JobContext


def corpus(context: JobContext) -> dict[str, Any]:
    source, options = CorpusSource.from_json(context.extras["source"]), context.settings["options"]
    return prepare_corpus(source, CorpusOptions(**options), context.folder, context.threads)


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
    from lightning_modules.layers.cnn import extract_features, load_encoder
    from lightning_modules.model_folder import OWN_ENCODER

    prepared, model = opened_captions(context), context.inputs.get("model")
    encoder = load_encoder(model / "model" / OWN_ENCODER if model else context.extras["encoder"])
    paths = {split: [image.path for image in prepared.images(split)] for split in context.settings["splits"]}
    done, total = 0, sum(map(len, paths.values()))

    def advance(count: int) -> None:
        nonlocal done
        done += count
        context.progress(done, total)

    for split, files in paths.items():
        shape = len(files), encoder.feature_size
        stored = np.lib.format.open_memmap(context.folder / f"{split}.npy", "w+", np.float32, shape)
        extract_features(encoder, files, context.device, advance, stored)
        stored.flush()
    return {"features": encoder.feature_size}


def sentences(context: JobContext) -> dict[str, Any]:
    """The evaluation sentences, and what the figures and the No-UNK column sort them by."""
    prepared, split = PreparedCorpus(context.inputs["data"]), context.settings["split"]
    sources, references = prepared.text(split)
    items = ({"source": s, "references": [r]} for s, r in zip(sources, references, strict=True))
    write_lines(context.folder / ITEMS, map(json.dumps, items))
    counts = prepared.source_word_counts()
    rank = {word: place for place, word in enumerate(sorted(counts, key=lambda w: (-counts[w], w)), 1)}
    words = [plain_words(source) for source in sources]
    encoded = prepared.pairs(split).take(np.arange(len(sources)))
    return {
        "words": [len(sentence) for sentence in words],
        "rarity": [sum(rank.get(w, len(rank) + 1) for w in own) / max(1, len(own)) for own in words],
        "known": (np.concatenate(encoded, 1) != UNK).all(1).tolist(),
    }
