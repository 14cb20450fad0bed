"""What a model costs, from its settings alone: a plan must know without data or torch."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from reproductions.experiment.settings import Training

# The core on which jobs' seconds are counted. A plan scales them to this machine's.
CORE_FLOPS = 55e9
# Assumptions, never measured. A step launches thousands of small kernels, however many GPUs share it.
GPU_FLOPS = 8e12
GPU_STEP_SECONDS = 0.03
_STEP_SECONDS = 0.004
PROCESS_BYTES = 500 << 20
_OPTIMISER_COPIES = {"sgd": 0, "adadelta": 2, "adam": 2, "muon": 2}
_SAVED_PER_UNIT = 16  # numbers kept for the backward pass, for each hidden unit and position


@dataclass(frozen=True)
class Size:
    """Weights without biases. `reading` and `writing` are those that multiply each token of that side."""

    embeddings: int
    reading: int
    writing: int
    once: int = 0  # those that multiply once a sentence
    units: int = 0  # hidden units of all the layers of one side
    alignment: int = 0

    @property
    def weights(self) -> int:
        return self.embeddings + self.reading + self.writing + self.once


def model_size(system: str, model: Mapping[str, Any], source_words: int, target_words: int) -> Size:
    e, h = model["embedding"], model["hidden"]
    embeddings = e * (source_words + target_words)
    lstm, gated = 4 * h * (e + h), 3 * h * (e + h)
    if system == "sutskever":
        stack = lstm + (model["layers"] - 1) * 8 * h * h
        return Size(embeddings, stack, stack + h * target_words, units=model["layers"] * h)
    if system == "show-and-tell":
        return Size(e * target_words, 0, lstm + h * target_words, source_words * e, h)
    if system == "copier":
        return Size(e * target_words, lstm, lstm + h * target_words + model["attention"] * 2 * h * h, units=h)
    m = model["maxout"]
    if system == "cho":
        fed, rank = h * (model["summary"] == "every-step"), model["output_rank"]
        output = m * rank + rank * target_words if rank else m * target_words
        return Size(embeddings, gated, gated + 2 * m * (h + e + fed) + output, h * h + 3 * h * fed, h)
    a = model["alignment"]
    writing = gated + 6 * h * h + a * h + a + 2 * m * (3 * h + e) + m * target_words
    return Size(embeddings, 2 * gated + 2 * h * a, writing, h * h, 2 * h, a)


def sentence_flops(size: Size, tokens: float) -> float:
    """One forward pass over a pair whose sides have `tokens` tokens."""
    return 2 * (tokens * (size.reading + size.writing) + size.once + 8 * tokens**2 * size.alignment)


def training_steps(training: Training, pairs: int) -> int:
    by_epochs = math.ceil(training.epochs * math.ceil(pairs / training.batch_size))
    return training.steps or min(by_epochs, training.max_steps or by_epochs)


def training_seconds(size: Size, training: Training, steps: int, tokens: float) -> float:
    """On one core."""
    passes = 3 + (training.sampling != "never")
    return steps * (passes * training.batch_size * sentence_flops(size, tokens) / CORE_FLOPS + _STEP_SECONDS)


def training_bytes(size: Size, training: Training, longest: int, ranks: int) -> int:
    """The peak of one rank, on its longest batch: weights, gradients, optimiser state and activations."""
    copies = 3 + _OPTIMISER_COPIES[training.optimizer]  # a step forms the largest gradients twice
    rows = math.ceil(training.batch_size / (ranks * training.accumulate))
    saved = rows * longest * (2 * _SAVED_PER_UNIT * size.units + longest * size.alignment)
    return PROCESS_BYTES + 4 * (copies * size.weights + saved)


def stored_bytes(size: Size, training: Training) -> int:
    """Three checkpoints while one replaces the oldest, and the model folder."""
    return 4 * size.weights * (1 + 3 * (1 + _OPTIMISER_COPIES[training.optimizer]))


def decoding_bytes(size: Size, members: int) -> int:
    return PROCESS_BYTES + 4 * size.weights * (members + 1)
