"""The reverse-copy task: write a random string of digits backwards."""

from collections.abc import Sequence

import numpy as np

from datamodules.batch import Batch, make_batch
from datamodules.bucketed import BucketedDataModule, Examples
from datamodules.tokens import EOS, UNK

# The task has no unknown words, so the digit 0 takes UNK's id: ten digits and three special tokens.
DIGITS = np.array([UNK, *range(EOS + 1, EOS + 10)])
WORDS = int(DIGITS.max()) + 1
_HELD_OUT = {"valid": (1, 256), "test": (2, 1000)}  # each split's random stream and size


def as_text(ids: Sequence[int]) -> str:
    names = {int(token): str(digit) for digit, token in enumerate(DIGITS)}
    return " ".join(names.get(int(token), "?") for token in ids)


def held_out(split: str, length: int) -> np.ndarray:
    """The same strings [count, length] for every model."""
    stream, count = _HELD_OUT[split]
    return np.random.default_rng([stream, length]).choice(DIGITS, (count, length))


def training_strings(count: int, length: int, seed: int) -> np.ndarray:
    """Fresh strings [count, length], none of which is held out."""
    random = np.random.default_rng([0, length, seed])
    barred = {row.tobytes() for split in _HELD_OUT for row in held_out(split, length)}
    strings = np.empty((0, length), dtype=DIGITS.dtype)
    while len(strings) < count:
        drawn = random.choice(DIGITS, (count, length))
        strings = np.concatenate([strings, drawn[[row.tobytes() not in barred for row in drawn]]])
    return strings[:count]


class _Strings(Examples):
    def __init__(self, strings: np.ndarray) -> None:
        self.strings = strings
        self.source_lengths = self.target_lengths = np.full(len(strings), strings.shape[1])

    def batch(self, indices: np.ndarray) -> Batch:
        source, lengths = self.strings[indices], self.source_lengths[indices]
        return make_batch(source, lengths, source[:, ::-1], lengths)


class ReverseCopyDataModule(BucketedDataModule):
    def __init__(self, length: int, *, examples: int, batch_size: int = 64, seed: int = 1) -> None:
        if length < 4:
            raise ValueError("strings of fewer than 4 digits are too few to hold any out")
        super().__init__(batch_size, None, seed, 0)
        self._length, self._count = length, examples

    def examples(self, split: str) -> Examples:
        if split == "train":
            return _Strings(training_strings(self._count, self._length, self._seed))
        examples = _Strings(held_out(split, self._length))
        examples.references = [[as_text(row[::-1])] for row in examples.strings]
        examples.decode = as_text
        return examples
