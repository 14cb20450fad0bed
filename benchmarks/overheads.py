"""What Lightning, loading and logging add to a step, and what an ensemble costs beside single decodes.

python -m benchmarks.overheads [--data FOLDER] [--models MODEL...]
"""

import argparse
import copy
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from benchmarks.training import fit, offline_logger
from datamodules import TranslationDataModule
from datamodules.batching.batch import Batch
from datamodules.corpora import CorpusOptions, PreparedCorpus, locate_corpus, open_corpus, prepare_corpus
from lightning_modules import Bahdanau, Sutskever, Translator
from lightning_modules.kernels.layers import summed_loss
from lightning_modules.training.base import Seq2SeqModule
from reproductions.jobs.job import JobContext
from reproductions.jobs.system import keep_freed_memory

_STRETCH, _STRETCHES, _WARM_UP = 10, 22, 6
_PIECES = 2000
_ROUNDS, _SENTENCES = 5, 150


class _Alternating(Callback):
    """After each stretch of real steps, repeats its batches on a copy of the model in a bare loop."""

    def __init__(self, module: Seq2SeqModule) -> None:
        self._copy = copy.deepcopy(module)
        self._optimizer = self._copy.configure_optimizers()
        self._batches: list[Batch] = []
        self._began = time.perf_counter()
        self.shares: list[float] = []

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, out: Any, batch: Batch, index: int
    ) -> None:
        self._batches.append(batch)
        if len(self._batches) < _STRETCH:
            return
        middle, network = time.perf_counter(), self._copy.network
        parameters = list(network.parameters())
        for repeated in self._batches:
            features = network.teach(repeated.source, repeated.lengths, repeated.previous, repeated.positions)
            self._optimizer.zero_grad()
            (summed_loss(network.output, features, repeated.targets) / repeated.tokens).backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            self._optimizer.step()
        end = time.perf_counter()
        self.shares.append(1 - (end - middle) / (middle - self._began))
        self._batches, self._began = [], end


def _loop_overhead(module: Seq2SeqModule, corpus: Path, scratch: Path) -> str:
    job = Path(tempfile.mkdtemp(dir=scratch))
    logger = offline_logger(job)
    alternating, data = _Alternating(module), TranslationDataModule(corpus, batch_size=64, validation_pairs=1)
    fit(module, data, JobContext(job), _STRETCH * _STRETCHES, alternating, logger=logger)
    logger.close()
    low, median, high = statistics.quantiles(alternating.shares[_WARM_UP:])
    return f"{median:.1%} of a step (quartiles {low:.1%} to {high:.1%})"


def _decoding_seconds(models: list[Path], sentences: list[str]) -> float:
    translator, began = Translator(*models), time.perf_counter()
    translator.translate(sentences, beam=12)
    return time.perf_counter() - began


def _ensemble_cost(models: list[Path], sentences: list[str]) -> str:
    """In alternating rounds, since a shared machine's speed drifts by more than the difference."""
    ratios = [
        _decoding_seconds(models, sentences) / sum(_decoding_seconds([model], sentences) for model in models)
        for _ in range(_ROUNDS)
    ]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a corpus (default: Multi30k)")
    parser.add_argument("--models", type=Path, nargs="+", default=[], help="trained members of an ensemble")
    args = parser.parse_args()
    keep_freed_memory()
    source = open_corpus([args.data]) if args.data else locate_corpus("multi30k", ("en", "fr"))
    with tempfile.TemporaryDirectory() as name:
        scratch, corpus = Path(name), Path(name, "corpus")
        prepare_corpus(source, CorpusOptions("pieces", _PIECES, _PIECES), corpus)
        if args.models:
            cost = _ensemble_cost(args.models, PreparedCorpus(corpus).text("valid")[0][:_SENTENCES])
            print(f"An ensemble of {len(args.models)} takes {cost} of the time of its members' decodes")
        torch.set_flush_denormal(True)  # as a training job does, and decoding does not
        modules: dict[str, Seq2SeqModule] = {
            "RNNsearch": Bahdanau(_PIECES, _PIECES, embedding=128, hidden=128, maxout=64, alignment=128),
            "4-layer LSTM": Sutskever(_PIECES, _PIECES, embedding=128, hidden=128),
        }
        for label, module in modules.items():
            print(f"{label}: Lightning, loading and logging take {_loop_overhead(module, corpus, scratch)}")


if __name__ == "__main__":
    main()
