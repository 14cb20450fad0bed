"""The reverse-copy task: write a random string of digits backwards."""

from collections.abc import Sequence

import numpy as np

from datamodules.batching.batch import Batch, make_batch
from datamodules.batching.bucketed import BucketedDataModule, Examples
from datamodules.digit_strings import DIGITS, HELD_OUT, as_text, held_out
from datamodules.tokens import PAD


def training_strings(count: int, length: int, seed: int) -> np.ndarray:
    """Fresh strings [count, length], none of which is held out."""
    random = np.random.default_rng([0, length, seed])
    barred = {row.tobytes() for split in HELD_OUT for row in held_out(split, length)}
    strings = np.empty((0, length), dtype=DIGITS.dtype)
    while len(strings) < count:
        drawn = random.choice(DIGITS, (count, length))
        strings = np.concatenate([strings, drawn[[row.tobytes() not in barred for row in drawn]]])
    return strings[:count]


class _Strings(Examples):
    def __init__(self, groups: Sequence[np.ndarray]) -> None:
        """Each group is strings [count, length] of one length."""
        lengths = np.concatenate([np.full(len(group), group.shape[1]) for group in groups])
        self.source_lengths = self.target_lengths = lengths
        self.strings, self.reversed = (
            np.concatenate([_padded(group[:, ::step], lengths.max()) for group in groups]) for step in (1, -1)
        )

    def batch(self, indices: np.ndarray) -> Batch:
        lengths = self.source_lengths[indices]
        return make_batch(self.strings[indices, : lengths.max()], lengths, self.reversed[indices], lengths)


def _padded(strings: np.ndarray, width: int) -> np.ndarray:
    return np.pad(strings, ((0, 0), (0, width - strings.shape[1])), constant_values=PAD)


class ReverseCopyDataModule(BucketedDataModule):
    """With `shortest`, it trains on equally many strings of every length from that to `length`."""

    def __init__(
        self, length: int, *, examples: int, batch_size: int = 64, seed: int = 1, shortest: int | None = None
    ) -> None:
        self._lengths = range(shortest or length, length + 1)
        if self._lengths[0] < 4:
            raise ValueError("strings of fewer than 4 digits are too few to hold any out")
        super().__init__(batch_size, None, seed, 0)
        self._count = -(-examples // len(self._lengths))

    def examples(self, split: str) -> Examples:
        if split == "train":
            return _Strings([training_strings(self._count, length, self._seed) for length in self._lengths])
        examples = _Strings([held_out(split, self._lengths[-1])])
        examples.references = [[as_text(row)] for row in examples.reversed]
        examples.decode = as_text
        return examples
