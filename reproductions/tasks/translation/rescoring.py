"""Jobs that make a phrase-based system's n-best lists, and choose from them."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

from datamodules.corpora import PreparedCorpus
from datamodules.storage.checksums import file_sha256
from datamodules.storage.prepared import unchanged
from lightning_modules.stored.translator import TranslationPipeline
from reproductions.jobs.files import model_folders
from reproductions.jobs.job import JobContext
from reproductions.tasks.phrase_based import rescoring
from reproductions.tasks.phrase_based.nbest import Candidate, detokenize_lists, read_nbest, write_nbest
from reproductions.tasks.translation.scoring import evaluate, tokenize_of


def phrase_based(context: JobContext) -> dict[str, Any]:
    from reproductions.tasks.phrase_based.thot import train_and_decode

    corpus = PreparedCorpus(context.inputs["data"])
    for scratch in context.folder.glob("thot-*"):  # of an attempt that was killed
        shutil.rmtree(scratch)
    return train_and_decode(
        corpus.iter_text("train"),
        corpus.iter_text("valid"),
        corpus.text("test")[0],
        corpus.langs,
        context.folder,
        context.settings["candidates"],
        context.settings["tuning_seconds"],
        context.threads,
        tokenized=corpus.tokenized,
    )


def own_lists(context: JobContext) -> dict[str, Any]:
    corpus = PreparedCorpus(context.inputs["data"])
    for split, path in context.extras["paths"].items():
        planned = context.settings["splits"][split]
        with unchanged(path, [path], partial(_has_checksum, path, planned)):
            lists = read_nbest(Path(path), corpus.info["sizes"][split])
        write_nbest(
            context.folder / f"{split}.nbest", detokenize_lists(lists, corpus.langs[1], corpus.tokenized)
        )
    return {}


def _has_checksum(path: str, checksum: str) -> bool:
    return file_sha256(path) == checksum


def choose(context: JobContext) -> dict[str, Any]:
    """`by` is "baseline", "oracle", or the models with "equal" weights or ones "tuned" on validation."""
    corpus, split, by = (
        PreparedCorpus(context.inputs["data"]),
        context.settings["split"],
        context.settings["by"],
    )

    def lists_of(name: str) -> list[list[Candidate]]:
        return read_nbest(context.inputs["lists"] / f"{name}.nbest", corpus.info["sizes"][name])

    lists, scoring = lists_of(split), (corpus.langs[1], tokenize_of(corpus))
    if by == "baseline":
        return evaluate(context, [max(listed, key=lambda one: one.score).text for listed in lists])
    if by == "oracle":
        return evaluate(context, rescoring.oracle(lists, [corpus.text(split)[1]], *scoring))
    pipeline = TranslationPipeline(*model_folders(context.inputs), device=context.device)

    def model_scores(name: str, candidates: list[list[Candidate]]) -> list[list[float]]:
        texts = [[candidate.text for candidate in listed] for listed in candidates]
        return pipeline.score(corpus.text(name)[0], texts, context.progress)

    weights = rescoring.EQUAL_WEIGHTS
    if by == "tuned":
        valid = lists_of("valid")
        weights = rescoring.tune_weights(
            valid, model_scores("valid", valid), [corpus.text("valid")[1]], *scoring
        )
    chosen = rescoring.rerank(lists, model_scores(split, lists), weights)
    return evaluate(context, chosen) | {"weights": weights._asdict()}
