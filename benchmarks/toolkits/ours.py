"""seqrepro, through the training loop and the search that its commands use."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from benchmarks.toolkits.protocol import LSTM_LAYERS, Meter, ModelSize, Request, Translate
from benchmarks.training import SamePairs, fit
from datamodules.batching.batch import Batch, make_batch, padded
from datamodules.batching.bucketed import Examples
from datamodules.text.vocabulary import Vocabulary, WordVocabulary
from datamodules.tokens import EOS, PAD
from lightning_modules import Bahdanau, Recipe, Sutskever
from lightning_modules.decoding.batches import search_all
from lightning_modules.decoding.search import SearchOptions
from lightning_modules.layers.network import Network
from lightning_modules.stored.model_folder import Trained, read_model, write_model
from lightning_modules.systems import system_named
from lightning_modules.training.base import Seq2SeqModule
from reproductions.jobs.resources import keep_freed_memory

# The rate falls to zero at the last step, so the run to a BLEU needs a length. Chosen on validation data.
_QUALITY_STEPS = 800
_ENDLESS = 10**6
_RECIPE = Recipe(learning_rate=0.006, embedding_rate=0.012, decay=0.45, init="uniform", init_scale=0.2)


class _Stop(Exception):
    pass


class _Pairs(Examples):
    def __init__(self, request: Request, vocabularies: dict[str, Vocabulary]) -> None:
        (self.source, self.source_lengths), (self.target, self.target_lengths) = (
            padded([vocabulary.encode(line) for line in request.lines(f"train.{side}")])
            for side, vocabulary in vocabularies.items()
        )

    def batch(self, indices: np.ndarray) -> Batch:
        lengths = self.source_lengths[indices]
        source = self.source[indices, : lengths.max()]
        return make_batch(source, lengths, self.target[indices], self.target_lengths[indices])


class _Metered(Callback):
    def __init__(self, meter: Meter, *start: Any) -> None:
        self._meter, self._start = meter, start

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Batch, index: int
    ) -> None:
        if trainer.global_step == 0:  # `index` begins again with each epoch
            self._meter.start(*self._start)

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Batch, index: int
    ) -> None:
        if self._meter.step(batch.tokens):
            raise _Stop


def train(request: Request, meter: Meter) -> None:
    keep_freed_memory()
    torch.set_flush_denormal(True)
    vocabularies: dict[str, Vocabulary] = {
        side: WordVocabulary(request.lines(f"{side}.vocab"), "", "whitespace")
        for side in ("source", "target")
    }
    source_words, target_words = map(len, vocabularies.values())
    width, quality = request.width, request.task == "quality"
    module: Seq2SeqModule
    shape: dict[str, Any]
    if request.model == "lstm":
        system, shape = "sutskever", {"embedding": width, "hidden": width, "layers": LSTM_LAYERS}
        module = Sutskever(source_words, target_words, recipe=_RECIPE, **shape)
    else:
        system, shape = "bahdanau", dict.fromkeys(("embedding", "hidden", "alignment"), width)
        shape["maxout"] = width // 2  # the paper's ratio
        module = Bahdanau(source_words, target_words, recipe=_RECIPE, **shape)
    size = system_named(system).size(shape, source_words, target_words)
    parameters = sum(parameter.numel() for parameter in module.parameters())
    folder = Path(request.folder)

    def translate(lines: list[str]) -> list[str]:
        outputs = _translator(module.network.eval(), vocabularies, 1)(lines)
        module.network.train()
        return outputs

    def save() -> None:
        shutil.rmtree(folder / "model", ignore_errors=True)
        write_model(folder / "model", module, Trained(vocabularies))

    metered = _Metered(meter, ModelSize(parameters, size.reading, size.writing), translate, save)
    data = SamePairs(_Pairs(request, vocabularies), request.batch, request.seed)
    steps = _QUALITY_STEPS if quality else _ENDLESS
    with suppress(_Stop):
        fit(module, data, steps, metered, request.precision)


def load(request: Request, beam: int) -> Translate:
    keep_freed_memory()
    stored = read_model(Path(request.folder, "model"))
    if request.output_length is not None:
        with torch.no_grad():
            stored.network.output.bias[[EOS, PAD]] = -torch.inf
    return _translator(stored.network, stored.trained.vocabularies, beam, request.output_length)


def _translator(
    network: Network, vocabularies: Mapping[str, Vocabulary], beam: int, max_length: int | None = None
) -> Translate:
    source, target = vocabularies["source"], vocabularies["target"]
    options = SearchOptions(beam, alpha=1.0, max_length=max_length)

    def translate(lines: list[str]) -> list[str]:
        found = search_all([network], [source.encode(line) for line in lines], options)
        return [" ".join(target.tokens(hypotheses[0].tokens)) for hypotheses in found]

    return translate
