"""Builds each system's LightningModule and DataModule from a training job's settings."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from datamodules.batching.bucketed import BucketedDataModule
from datamodules.captioning import CaptionDataModule
from datamodules.captions import CaptionSource, unchanged_captions
from datamodules.corpora import PreparedCorpus
from datamodules.digit_strings import WORDS
from datamodules.reverse_copy import ReverseCopyDataModule
from datamodules.translation import TranslationDataModule
from lightning_modules.stored.cnn import load_encoder, pinned_encoder
from lightning_modules.stored.model_folder import read_model
from lightning_modules.systems import system_named
from lightning_modules.training.base import Seq2SeqModule
from reproductions.design.settings import Training
from reproductions.jobs.files import MODEL
from reproductions.jobs.job import JobContext
from reproductions.scoring.bleu import tokenizer_for
from reproductions.tasks.captioning import opened_captions
from reproductions.tasks.translation.scoring import tokenize_of


@dataclass(frozen=True)
class Setup:
    module: Seq2SeqModule
    data: BucketedDataModule
    max_words: int | None = None
    all_pairs: int = 0  # with those that `max_words` leaves out
    encoder: str | None = None
    # Guards the user's files, where training reads them.
    reading: AbstractContextManager[None] = nullcontext()


def set_up(context: JobContext, training: Training) -> Setup:
    builders = {"translation": _translator, "captioning": _captioner, "reverse-copy": _copier}
    return builders[system_named(context.settings["system"]).task](context, training)


def _module(context: JobContext, training: Training, *sizes: int, **options: Any) -> Seq2SeqModule:
    """It starts from the weights of the job's input "start" or "frozen", if it has one."""
    settings = context.settings
    module = system_named(settings["system"]).build(
        *sizes, recipe=training.recipe(), **options, **settings["model"]
    )
    if earlier := context.inputs.get("start") or context.inputs.get("frozen"):
        stored = read_model(earlier / MODEL).network
        module.network.load_state_dict(stored.state_dict())
        module.network.length_ratio = stored.length_ratio
    return module


def _loading(context: JobContext, training: Training) -> dict[str, Any]:
    return {
        "batch_size": training.batch_size,
        "sort_window": training.sort_window,
        "validation_pairs": training.validation_pairs,
        "seed": context.settings["seed"],
        "workers": training.loader_workers,
    }


def _translator(context: JobContext, training: Training) -> Setup:
    corpus = PreparedCorpus(context.inputs["data"])
    max_words = _length_limit(corpus, training)
    source, target = corpus.source_vocabulary, corpus.target_vocabulary
    tokenizer = tokenize_of(corpus) or tokenizer_for(corpus.langs[1], [corpus.text("valid")[1]])
    module = _module(context, training, len(source), len(target), bleu_tokenizer=tokenizer)
    join = context.settings.get("join", 1)
    data = TranslationDataModule(corpus.folder, max_words=max_words, join=join, **_loading(context, training))
    return Setup(module, data, max_words, corpus.info["sizes"]["train"])


def _length_limit(corpus: PreparedCorpus, training: Training) -> int | None:
    if training.length_share == 1:
        return training.max_words
    by_share = int(np.quantile(corpus.training_lengths(), training.length_share, method="inverted_cdf"))
    return min(by_share, training.max_words or by_share)


def _captioner(context: JobContext, training: Training) -> Setup:
    prepared, revision = opened_captions(context), context.input_results["features"].get("revision")
    encoder = pinned_encoder(context.extras["encoder"], revision)
    features = np.load(context.inputs["features"] / "train.npy", "r")
    module: Any = _module(context, training, features.shape[1], len(prepared.vocabulary))
    loading = _loading(context, training)
    if "frozen" in context.inputs:
        module.network.cnn = cnn = load_encoder(encoder)
        cnn.requires_grad_(True)
        data = CaptionDataModule(prepared.folder, preprocess=cnn.preprocess, **loading)
        reading = unchanged_captions(CaptionSource.from_json(context.extras["source"]))
    else:
        module.standardise(features)
        data = CaptionDataModule(prepared.folder, features=context.inputs["features"], **loading)
        reading = nullcontext()
    return Setup(module, data, encoder=encoder, reading=reading)


def _copier(context: JobContext, training: Training) -> Setup:
    settings = context.settings
    data = ReverseCopyDataModule(
        settings["length"],
        examples=(training.steps or 1000) * training.batch_size,
        batch_size=training.batch_size,
        seed=settings["seed"],
        shortest=settings.get("shortest"),
    )
    return Setup(_module(context, training, WORDS), data)
