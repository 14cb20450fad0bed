"""Jobs that turn a corpus into what training and evaluation read, and describe it."""

import json
from typing import Any

import numpy as np

from datamodules.corpora import CorpusOptions, CorpusSource, PreparedCorpus, plain_words, prepare_corpus
from datamodules.sampler import BucketSampler
from datamodules.tokens import UNK
from reproductions.job import JobContext
from reproductions.store.files import ITEMS, MODEL, write_lines


def corpus(context: JobContext) -> dict[str, Any]:
    source, options = CorpusSource.from_json(context.extras["source"]), context.settings["options"]
    model = context.inputs["start"] / MODEL if "start" in context.inputs else None
    return prepare_corpus(source, CorpusOptions(**options), context.folder, context.threads, model)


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


def padding(context: JobContext) -> dict[str, Any]:
    """The per cent of an epoch's positions that hold padding, for each size of the sorted window."""
    pairs, settings = PreparedCorpus(context.inputs["data"]).pairs("train"), context.settings
    samplers = (
        BucketSampler(pairs.source_lengths, pairs.target_lengths, settings["batch_size"], window=window)
        for window in settings["padding"]
    )
    return {"scores": {}, "waste": [100 * sampler.padding_waste() for sampler in samplers]}
