"""What a model costs, from its settings alone: a plan must know without data or torch."""

import math
from typing import NamedTuple

from lightning_modules.system_settings import Size
from reproductions.experiment.settings import Training

# The core on which jobs' seconds are counted, until a few steps have been timed on this machine.
CORE_FLOPS = 55e9
# A step launches thousands of small kernels, however many GPUs share it. This has never been measured.
GPU_STEP_SECONDS = 0.03
_STEP_SECONDS = 0.004
PROCESS_BYTES = 500 << 20
_OPTIMISER_COPIES = {"sgd": 0, "adadelta": 2, "adam": 2, "muon": 2}
_SAVED_PER_UNIT = 16  # numbers kept for the backward pass, for each hidden unit and position


class Card(NamedTuple):
    """Assumptions, never measured: about half of the maker's peak in float32, and a PCIe link."""

    memory: int
    flops: float
    link_bytes_per_second: float


CARDS = {
    "t4": Card(15 << 30, 4e12, 12e9),
    "a100": Card(40 << 30, 10e12, 24e9),
    "h100": Card(79 << 30, 26e12, 48e9),
}
UNNAMED_CARD = Card(0, 8e12, 12e9)


def sentence_flops(size: Size, tokens: float) -> float:
    """One forward pass over a pair whose sides have `tokens` tokens."""
    return 2 * (tokens * (size.reading + size.writing) + size.once + 8 * tokens**2 * size.alignment)


def training_steps(training: Training, pairs: int) -> int:
    by_epochs = math.ceil(training.epochs * math.ceil(pairs / training.batch_size))
    return training.steps or min(by_epochs, training.max_steps or by_epochs)


def step_flops(size: Size, training: Training, tokens: float) -> float:
    passes = 3 + (training.sampling != "never")
    return passes * training.batch_size * sentence_flops(size, tokens)


def step_seconds(size: Size, training: Training, tokens: float) -> float:
    """On one core."""
    return step_flops(size, training, tokens) / CORE_FLOPS + _STEP_SECONDS


def reduced_bytes(size: Size, training: Training, words: int, tokens: float) -> int:
    """What DDP exchanges in a step. Of the embeddings of `words` words, only the batch's rows travel."""
    touched = min(1.0, 2 * training.batch_size * tokens / words)
    return round(4 * (size.weights - size.embeddings * (1 - touched)))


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
