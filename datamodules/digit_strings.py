"""The held-out strings of the reverse-copy task. They need no torch, so that outputs can be checked alone."""

from collections.abc import Sequence

import numpy as np

from datamodules.tokens import EOS, UNK

# The task has no unknown words, so the digit 0 takes UNK's id: ten digits and three special tokens.
DIGITS = np.array([UNK, *range(EOS + 1, EOS + 10)])
WORDS = int(DIGITS.max()) + 1
HELD_OUT = {"valid": (1, 256), "test": (2, 1000)}  # each split's random stream and size


def as_text(ids: Sequence[int]) -> str:
    names = {int(token): str(digit) for digit, token in enumerate(DIGITS)}
    return " ".join(names.get(int(token), "?") for token in ids)


def held_out(split: str, length: int) -> np.ndarray:
    """The same strings [count, length] for every model."""
    stream, count = HELD_OUT[split]
    return np.random.default_rng([stream, length]).choice(DIGITS, (count, length))
