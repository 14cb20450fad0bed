"""What a model costs, from its settings alone: a plan must know without data or torch."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from lightning_modules.settings import Size

# The core on which jobs' seconds are counted, until a few steps have been timed on this machine.
CORE_FLOPS = 55e9
PROCESS_BYTES = 500 << 20
_MOST_FREED_BYTES = 1 << 30  # that a job's allocator holds on to
_FREED_BATCHES = 7  # whose blocks it was seen to hold, after some hundred steps on joined sentences
_STEP_OVERHEAD_SECONDS = 0.004
_OPTIMISER_COPIES = {"sgd": 0, "adadelta": 2, "adam": 2, "muon": 2}
_UPDATE_FLOPS = 12  # for each weight
_CAPTION_SECONDS = 0.06  # in which the phrase-based system translates 12 words
_SAVED_PER_UNIT = 16  # numbers kept for the backward pass, for each hidden unit and position


class Step(NamedTuple):
    """All that decides the time of one training step."""

    system: str
    shape: str  # the model's settings, as JSON
    sizes: tuple[int, int]  # source words or CNN features, and target words
    tokens: int  # of each side of an average example
    batch_size: int
    optimizer: str
    kernels: str
    sampling: bool
    precision: str = "32"


@dataclass(frozen=True)
class Model:
    """What a plan knows of one training job."""

    size: Size
    step: Step
    steps: int

    @property
    def step_flops(self) -> float:
        passes = 4 if self.step.sampling else 3  # the backward pass counts as two
        network = passes * self.step.batch_size * sentence_flops(self.size, self.step.tokens)
        return network + _UPDATE_FLOPS * self.size.weights

    @property
    def assumed_step_seconds(self) -> float:
        """On one core."""
        return self.step_flops / CORE_FLOPS + _STEP_OVERHEAD_SECONDS

    @property
    def reduced_bytes(self) -> int:
        """What DDP exchanges in a step. Of the embeddings, only the batch's rows travel."""
        touched = min(1.0, 2 * self.step.batch_size * self.step.tokens / sum(self.step.sizes))
        return round(4 * (self.size.weights - self.size.embeddings * (1 - touched)))

    @property
    def checkpoint_bytes(self) -> int:
        """Of three, while one replaces the oldest."""
        return 3 * 4 * self.size.weights * (1 + _OPTIMISER_COPIES[self.step.optimizer])

    def peak_bytes(self, longest: int, parts: int) -> int:
        """Of one rank, on the longest batch, which ranks and accumulation split into so many `parts`."""
        size = self.size
        copies = 3 + _OPTIMISER_COPIES[self.step.optimizer]  # a step forms the largest gradients twice
        positions = math.ceil(self.step.batch_size / parts) * longest
        # The plain step keeps the attention's hidden layer for every pair of positions. The kernel does not.
        attention = size.alignment * (longest if self.step.kernels == "plain" else 5)
        saved = 4 * positions * (2 * _SAVED_PER_UNIT * size.units + attention)
        # Batches differ in size, so the blocks that one frees are kept and often do not suit the next.
        freed = min(_FREED_BATCHES * saved, _MOST_FREED_BYTES)
        return PROCESS_BYTES + 4 * copies * size.weights + saved + freed


def sentence_flops(size: Size, tokens: float) -> float:
    """One forward pass over a pair whose sides have `tokens` tokens."""
    return 2 * (tokens * (size.reading + size.writing) + size.once + 8 * tokens**2 * size.alignment)


def phrase_based_seconds(pairs: int, tuning_seconds: float, mean_words: float) -> float:
    """Of training and tuning. `tuning_seconds` buys a number of rounds, and is their time on captions."""
    return 0.01 * pairs + tuning_seconds * phrase_based_sentence_seconds(mean_words) / _CAPTION_SECONDS


def phrase_based_sentence_seconds(words: float) -> float:
    """Fitted to Thot's time for the n-best lists of sentences of 12, 23 and 46 words."""
    return _CAPTION_SECONDS * (words / 12) ** 1.35


def decoding_bytes(size: Size, members: int) -> int:
    return PROCESS_BYTES + 4 * size.weights * (members + 1)
