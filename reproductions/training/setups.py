"""Builds each system's LightningModule and DataModule from a training job's settings."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from datamodules.bucketed import BucketedDataModule
from datamodules.captioning import CaptionDataModule
from datamodules.corpora import PreparedCorpus
from datamodules.reverse_copy import WORDS, ReverseCopyDataModule
from datamodules.translation import TranslationDataModule
from datamodules.vocabulary import Vocabulary
from lightning_modules.base import Seq2SeqModule
from lightning_modules.layers.cnn import load_encoder
from lightning_modules.model_folder import read_model
from lightning_modules.show_and_tell import ShowAndTellNetwork
from lightning_modules.systems import SYSTEMS, Copier, ShowAndTell
from reproductions.experiment.files import MODEL
from reproductions.experiment.settings import Training
from reproductions.metrics.translation import tokenizer_for
from reproductions.runner import JobContext
from reproductions.tasks.prepare import opened_captions

_STATISTICS_IMAGES = 10_000


@dataclass(frozen=True)
class Setup:
    module: Seq2SeqModule
    data: BucketedDataModule
    vocabularies: dict[str, Vocabulary] = field(default_factory=dict)
    langs: tuple[str, ...] = ()
    max_words: int | None = None
    encoder_name: str | None = None

    def encoder(self) -> str | None:
        """The CNN's name for the model folder. One from a local folder is attached, so as to be stored."""
        network = self.module.network
        if isinstance(network, ShowAndTellNetwork) and network.cnn is None:
            assert self.encoder_name is not None
            if Path(self.encoder_name).is_dir():
                network.cnn = load_encoder(self.encoder_name)
        return self.encoder_name


def set_up(context: JobContext, training: Training) -> Setup:
    builder = {"show-and-tell": _captioner, "copier": _copier}.get(context.settings["system"], _translator)
    return builder(context, training)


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
    module = SYSTEMS[context.settings["system"]](
        len(source),
        len(target),
        recipe=training.recipe(),
        bleu_tokenizer=tokenizer_for(corpus.langs[1], [corpus.text("valid")[1]]),
        **context.settings["model"],
    )
    data = TranslationDataModule(corpus.folder, max_words=max_words, **_loading(context, training))
    return Setup(module, data, {"source": source, "target": target}, corpus.langs, max_words)


def _length_limit(corpus: PreparedCorpus, training: Training) -> int | None:
    if training.length_share == 1:
        return training.max_words
    pairs = corpus.pairs("train")
    longer = np.maximum(pairs.source_words, pairs.target_words)
    by_share = int(np.quantile(longer, training.length_share, method="inverted_cdf"))
    return min(by_share, training.max_words or by_share)


def _captioner(context: JobContext, training: Training) -> Setup:
    prepared, encoder = opened_captions(context), context.extras["encoder"]
    sample = torch.tensor(np.load(context.inputs["features"] / "train.npy", "r")[:_STATISTICS_IMAGES])
    module = ShowAndTell(
        sample.shape[1], len(prepared.vocabulary), recipe=training.recipe(), **context.settings["model"]
    )
    network, loading = module.network, _loading(context, training)
    assert isinstance(network, ShowAndTellNetwork)
    if "frozen" in context.inputs:
        network.load_state_dict(read_model(context.inputs["frozen"] / MODEL).network.state_dict())
        network.cnn = cnn = load_encoder(encoder)
        cnn.set_trainable(True)
        data = CaptionDataModule(prepared.folder, preprocess=cnn.preprocess, **loading)
    else:
        # Every CNN's features then suit the same initial weights and learning rate.
        network.feature_mean.copy_(sample.mean(0))
        network.feature_scale.fill_(float((sample - sample.mean(0)).square().mean().sqrt()) or 1.0)
        data = CaptionDataModule(prepared.folder, features=context.inputs["features"], **loading)
    return Setup(module, data, {"target": prepared.vocabulary}, encoder_name=encoder)


def _copier(context: JobContext, training: Training) -> Setup:
    settings = context.settings
    data = ReverseCopyDataModule(
        settings["length"],
        examples=(training.steps or 1000) * training.batch_size,
        batch_size=training.batch_size,
        seed=settings["seed"],
    )
    return Setup(Copier(WORDS, recipe=training.recipe(), **settings["model"]), data)
