"""Jobs that prepare a corpus, describe its evaluation sentences, and translate them with stored models."""

import json
import time
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch

from datamodules.batching.sampler import BucketSampler
from datamodules.corpora import CorpusOptions, CorpusSource, PreparedCorpus, plain_words, prepare_corpus
from datamodules.tokens import UNK
from lightning_modules.decoding.batches import count_capped, length_caps
from lightning_modules.decoding.search import Hypothesis, SearchOptions
from lightning_modules.stored.translator import TranslationPipeline
from reproductions.jobs.files import ALIGNMENTS, MODEL, model_folders, write_lines
from reproductions.jobs.job import JobContext
from reproductions.tasks.translation.scoring import evaluate, read_items, split_items, write_items


def corpus(context: JobContext) -> dict[str, Any]:
    source, options = CorpusSource.from_json(context.extras["source"]), context.settings["options"]
    model = context.inputs["start"] / MODEL if "start" in context.inputs else None
    return prepare_corpus(source, CorpusOptions(**options), context.folder, context.threads, model)


def sentences(context: JobContext) -> dict[str, Any]:
    """The evaluation sentences, and what the figures and the further columns sort them by."""
    prepared, split = PreparedCorpus(context.inputs["data"]), context.settings["split"]
    write_items(context.folder, split_items(prepared, split))
    items, counts = prepared.items(split), prepared.source_word_counts()
    rank = {word: place for place, word in enumerate(sorted(counts, key=lambda w: (-counts[w], w)), 1)}
    words = [plain_words(item.source) for item in items]
    encoded = prepared.pairs(split).take([item.row for item in items])
    facts: dict[str, Any] = {
        "words": [len(sentence) for sentence in words],
        "rarity": [sum(rank.get(w, len(rank) + 1) for w in own) / max(1, len(own)) for own in words],
        "known": (np.concatenate(encoded, 1) != UNK).all(1).tolist(),
    }
    if context.settings.get("grouped"):
        facts["novel"] = novel(words, (plain_words(source) for source, _ in prepared.iter_text("train")))
    return facts


def novel(held_out: Sequence[list[str]], training: Iterable[list[str]]) -> list[bool]:
    """Whether each sentence is more than one changed, added or dropped word from every training sentence."""

    def patterns(words: list[str]) -> set[tuple[str | None, ...]]:
        """With a gap in place of one word, or between two. Sentences one edit apart share one."""
        spans = [(i, end) for i in range(len(words) + 1) for end in (i, i + 1) if end <= len(words)]
        return {(*words[:begin], None, *words[end:]) for begin, end in spans}

    unseen = set().union(*map(patterns, held_out))
    vocabulary = set().union(*held_out)
    for words in training:
        if sum(word not in vocabulary for word in words) <= 1:
            unseen -= patterns(words)
    return [patterns(words) <= unseen for words in held_out]


def padding(context: JobContext) -> dict[str, Any]:
    """The per cent of an epoch's positions that hold padding, for each size of the sorted window."""
    pairs, settings = PreparedCorpus(context.inputs["data"]).pairs("train"), context.settings
    samplers = (
        BucketSampler(pairs.source_lengths, pairs.target_lengths, settings["batch_size"], window=window)
        for window in settings["padding"]
    )
    return {"scores": {}, "waste": [100 * sampler.padding_waste() for sampler in samplers]}


def translate(context: JobContext) -> dict[str, Any]:
    pipeline = TranslationPipeline(*model_folders(context.inputs), device=context.device)
    options, items = SearchOptions(**context.settings["search"]), read_items(context.inputs)
    began = time.perf_counter()
    sources = pipeline.encode(items.sources)
    found = pipeline.search(sources, options, context.progress)
    outputs = [pipeline.text(hypotheses) for hypotheses in found]
    speed = len(sources) / (time.perf_counter() - began)
    if options.keep_attention:
        alignments = [pipeline.alignment(*pair) for pair in zip(sources, found, strict=True)]
        write_lines(context.folder / ALIGNMENTS, [json.dumps(alignment) for alignment in alignments])
    length_cap = {
        "sentences": len(sources),
        "reached": count_capped(found),
        "cut_short": _count_cut_short(pipeline, options, sources, found, items.references[0]),
    }
    return evaluate(context, outputs, sentences_per_second=speed) | {"length_cap": length_cap}


def _count_cut_short(
    pipeline: TranslationPipeline,
    options: SearchOptions,
    sources: list[list[int]],
    found: list[list[Hypothesis]],
    references: Sequence[str],
) -> int:
    """The outputs that reached a cap which their reference exceeds too. The others were running on."""
    lengths = torch.tensor([len(source) for source in sources], dtype=torch.long)
    caps = length_caps(pipeline.networks, lengths, options).tolist()
    too_long = [len(pipeline.target.encode(text)) > cap for text, cap in zip(references, caps, strict=True)]
    return count_capped(list(compress(found, too_long)))
