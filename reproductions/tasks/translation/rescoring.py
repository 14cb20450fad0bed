"""Jobs that make a phrase-based system's n-best lists, and choose from them."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

from datamodules.corpora import PreparedCorpus
from datamodules.storage.prepared import unchanged
from datamodules.storage.stored import file_sha256
from reproductions.jobs.job import JobContext
from reproductions.tasks.phrase_based import nbest
from reproductions.tasks.phrase_based.nbest import Candidate, detokenize_lists, read_nbest, write_nbest
from reproductions.tasks.phrase_based.thot import train_and_decode
from reproductions.tasks.translation.jobs import translator_of
from reproductions.tasks.translation.scoring import Items, evaluate, split_items


def phrase_based(context: JobContext) -> dict[str, Any]:
    corpus = PreparedCorpus(context.inputs["data"])
    for scratch in context.folder.glob("thot-*"):  # of an attempt that was killed
        shutil.rmtree(scratch)
    valid = split_items(corpus, "valid")
    return train_and_decode(
        corpus.iter_text("train"),
        valid.sources,
        valid.references,
        split_items(corpus, "test").sources,
        corpus.langs,
        context.folder,
        context.settings["candidates"],
        context.settings["tuning_seconds"],
        tokenized=corpus.tokenized,
    )


def own_lists(context: JobContext) -> dict[str, Any]:
    corpus = PreparedCorpus(context.inputs["data"])
    for split, path in context.extras["paths"].items():
        planned = context.settings["splits"][split]
        with unchanged(path, [path], partial(_has_checksum, path, planned)):
            lists = read_nbest(Path(path), len(corpus.items(split)))
        write_nbest(
            context.folder / f"{split}.nbest", detokenize_lists(lists, corpus.langs[1], corpus.tokenized)
        )
    return {}


def _has_checksum(path: str, checksum: str) -> bool:
    return file_sha256(path) == checksum


def choose(context: JobContext) -> dict[str, Any]:
    """`by` is "baseline", "oracle", or the models with "equal" weights or ones "tuned" on validation."""
    corpus, by = PreparedCorpus(context.inputs["data"]), context.settings["by"]

    def listed(split: str) -> tuple[Items, list[list[Candidate]]]:
        items = split_items(corpus, split)
        return items, read_nbest(context.inputs["lists"] / f"{split}.nbest", len(items.sources))

    items, lists = listed(context.settings["split"])
    if by == "baseline":
        return evaluate(context, [max(candidates, key=lambda one: one.score).text for candidates in lists])
    if by == "oracle":
        return evaluate(context, nbest.oracle(lists, items.references, items.lang, items.tokenize))
    translator = translator_of(context)

    def model_scores(items: Items, lists: list[list[Candidate]]) -> list[list[float]]:
        sources = [""] * len(lists) if context.settings.get("without_source") else items.sources
        texts = [[candidate.text for candidate in candidates] for candidates in lists]
        return translator.score(sources, texts, context.progress)

    weights = nbest.EQUAL_WEIGHTS
    if by == "tuned":
        valid, valid_lists = listed("valid")
        scores = model_scores(valid, valid_lists)
        weights = nbest.tune_weights(valid_lists, scores, valid.references, valid.lang, valid.tokenize)
    chosen = nbest.rerank(lists, model_scores(items, lists), weights)
    return evaluate(context, chosen) | {"weights": weights._asdict()}
