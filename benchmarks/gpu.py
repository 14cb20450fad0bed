"""Training and decoding speed of each system at its published size, on random sentences.

python -m benchmarks.gpu [--scale paper] [--out gpu-figures.md]
"""

import argparse
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from benchmarks.training import SamePairs, fit
from datamodules.batching.batch import Batch, make_batch
from datamodules.batching.bucketed import Examples
from datamodules.tokens import EOS
from lightning_modules.decoding.batches import search_all
from lightning_modules.decoding.search import SearchOptions
from lightning_modules.systems import system_named
from reproductions.design.config import load_settings
from reproductions.design.papers import PAPER_OF_SYSTEM, load_paper

_TOKENS = 28  # of each side: about WMT'14's mean
_FEATURES, _CAPTION_WORDS = 2048, 10_000
_PAIRS = 1024
_SYSTEMS = ("bahdanau", "sutskever", "cho", "show-and-tell")  # the most informative first


class _RandomPairs(Examples):
    def __init__(self, source_size: int, target_size: int, images: bool) -> None:
        random = np.random.default_rng(0)
        self.target = random.integers(EOS + 1, target_size, (_PAIRS, _TOKENS))
        words = random.integers(EOS + 1, source_size, (_PAIRS, _TOKENS))
        self.source = random.standard_normal((_PAIRS, source_size), np.float32) if images else words
        self.source_lengths = self.target_lengths = np.full(_PAIRS, _TOKENS)

    def batch(self, indices: np.ndarray) -> Batch:
        lengths = self.target_lengths[indices]
        return make_batch(self.source[indices], lengths, self.target[indices], lengths)


class _Clock(Callback):
    """Times the later two thirds of the steps."""

    began = seconds = 0.0
    tokens = 0

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, out: Any, batch: Batch, index: int
    ) -> None:
        self.tokens += batch.tokens
        if trainer.global_step in (trainer.max_steps // 3, trainer.max_steps):
            if module.device.type == "cuda":
                torch.cuda.synchronize()
            if not self.began:
                self.began, self.tokens = time.perf_counter(), 0
            self.seconds = time.perf_counter() - self.began


def measure(
    system: str, scale: str, device: str, precision: Any, steps: int, sentences: int
) -> dict[str, float]:
    settings = load_settings(load_paper(PAPER_OF_SYSTEM[system]), scale, "paper")
    images = system == "show-and-tell"
    sizes = (_FEATURES, _CAPTION_WORDS) if images else (settings.data.source_size, settings.data.target_size)
    module = system_named(system).module(*sizes, recipe=settings.training.recipe(), **asdict(settings.model))
    pairs, clock, on_gpu = _RandomPairs(sizes[0], sizes[1], images), _Clock(), device != "cpu"
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    fit(module, SamePairs(pairs, settings.training.batch_size), steps, clock, precision, on_gpu)
    network = module.network.to(device).eval()
    with torch.no_grad():
        network.output.bias[EOS] = -torch.inf
    began, sources = time.perf_counter(), pairs.source[:sentences]
    search_all([network], sources if images else sources.tolist(), SearchOptions(12, max_length=_TOKENS))
    return {
        "tokens_per_second": clock.tokens / clock.seconds,
        "sentences_per_second": sentences / (time.perf_counter() - began),
        "peak_gigabytes": torch.cuda.max_memory_allocated() / 1e9 if on_gpu else 0.0,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", default="paper", choices=["demo", "laptop", "paper"])
    parser.add_argument("--out", type=Path, default=Path("gpu-figures.md"), help="grows with each figure")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA device, and a build of torch for it.")
    with args.out.open("w", encoding="utf-8") as file:
        for line in _table(args.scale):
            print(line, flush=True)
            print(line, file=file, flush=True)


def _table(scale: str) -> Iterator[str]:
    card = torch.cuda.get_device_name()
    yield f"{card}, torch {torch.__version__}, {scale} scale, {_TOKENS} tokens a side\n"
    yield "| system | precision | training, target tokens/s | beam 12, sentences/s | peak GB |"
    yield "| --- | --- | ---: | ---: | ---: |"
    for system in _SYSTEMS:
        for precision in ("32", "tf32", "bf16-mixed", "16-mixed"):
            tokens, sentences, peak = measure(system, scale, "cuda:0", precision, 45, 256).values()
            yield f"| {system} | {precision} | {tokens:,.0f} | {sentences:,.0f} | {peak:.1f} |"


if __name__ == "__main__":
    main()
