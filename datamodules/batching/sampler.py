"""The one length-bucketed sampler. Batch number n depends only on the seed and n, so resuming is exact."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from datamodules.tokens import PAD

EMPTY = -1  # a place in a run of joined pairs that holds none


class Share(NamedTuple):
    """The part of a global batch that one rank computes in one forward pass."""

    indices: np.ndarray
    sentences: int
    tokens: int
    epoch: float
    filler: bool
    shares: int = 1  # of the global batch


class BucketSampler:
    """Shuffles, sorts windows of `window` batches by length (None: the whole epoch), shuffles the batches.

    `rows` restricts it to some of the pairs. Every pair is in exactly one batch of each epoch.
    """

    def __init__(
        self,
        source_lengths: np.ndarray,
        target_lengths: np.ndarray,
        batch_size: int,
        *,
        window: int | None = None,
        seed: int = 1,
        rows: np.ndarray | None = None,
    ) -> None:
        self.source_lengths, self.target_lengths = source_lengths, target_lengths
        self.batch_size, self.window, self.seed, self.rows = batch_size, window, seed, rows
        self.size = len(target_lengths if rows is None else rows)
        if self.size == 0 or batch_size < 1:
            raise ValueError(f"cannot make batches of {batch_size} from {self.size} pairs")
        self.steps_per_epoch = -(-self.size // batch_size)

    def lengths_of(self, examples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.source_lengths[examples], self.target_lengths[examples]

    def shuffled(self, random: np.random.Generator) -> np.ndarray:
        """An epoch's examples."""
        return random.permutation(self.size) if self.rows is None else random.permutation(self.rows)

    def _sort_keys(self, order: np.ndarray) -> np.ndarray:
        """Sixteen bits, which NumPy sorts by radix. The source leads, so few batches pad it."""
        source, target = (np.minimum(lengths, 255).astype(np.uint16) for lengths in self.lengths_of(order))
        # Targets rise and fall in turn, so a batch that spans two source lengths has similar targets too.
        return source << 8 | np.where(source % 2, 255 - target, target)

    def epoch(self, number: int) -> list[np.ndarray]:
        random = np.random.default_rng([self.seed, number])
        order = self.shuffled(random)
        keys = self._sort_keys(order)
        span = self.size if self.window is None else self.window * self.batch_size
        for begin in range(0, self.size, span):
            part = slice(begin, begin + span)
            order[part] = order[part][np.argsort(keys[part], kind="stable")]
        begins = random.permutation(self.steps_per_epoch) * self.batch_size
        return [order[begin : begin + self.batch_size] for begin in begins]

    def shares(self, step: int = 0, rank: int = 0, ranks: int = 1, accumulate: int = 1) -> Iterator[Share]:
        """From optimiser step `step` on, without end: `accumulate` shares a step for this rank."""
        first_epoch, skipped = divmod(step, self.steps_per_epoch)
        parts = ranks * accumulate
        for number in itertools.count(first_epoch):
            for position, batch in itertools.islice(enumerate(self.epoch(number)), skipped, None):
                tokens = int(self.lengths_of(batch)[1].sum()) + len(batch)
                epoch = number + position / self.steps_per_epoch
                for part in range(rank, parts, ranks):
                    filler = part >= len(batch)
                    indices = batch[:1] if filler else batch[part::parts]
                    yield Share(indices, len(batch), tokens, epoch, filler, parts)
            skipped = 0

    def padding_waste(self) -> float:
        """The share of the first epoch's source and target positions that hold padding."""
        batches = self.epoch(0)
        order = np.concatenate(batches)
        sizes = np.array([len(batch) for batch in batches])
        used = held = 0
        for ordered in self.lengths_of(order):
            used += int(ordered.sum(dtype=np.int64))
            held += int(np.maximum.reduceat(ordered, sizes.cumsum() - sizes).astype(np.int64) @ sizes)
        return 1 - used / held if held else 0.0


def draw_runs(
    rows: np.ndarray, most: int, lengths: np.ndarray, limit: int | None, random: np.random.Generator
) -> np.ndarray:
    """Runs [len(rows), most] of 1 to `most` of the pairs `rows`, each of which begins one run.

    `lengths` [pairs, 2] are those of each pair's two sides. A run ends early rather than pass `limit`.
    """
    runs = np.stack([random.permutation(rows) for _ in range(most)], axis=1)
    sizes = random.integers(1, most + 1, len(rows))
    kept = np.arange(most) < sizes[:, None]
    if limit is not None:
        kept[:, 1:] &= lengths[runs].cumsum(axis=1).max(axis=2)[:, 1:] <= limit
    return np.where(kept, runs, EMPTY)


def run_lengths(lengths: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """One side's lengths [pairs] and runs [R, most] -> [R]."""
    return np.where(runs == EMPTY, 0, lengths[runs]).sum(axis=1)


def join_ids(ids: np.ndarray, lengths: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Padded ids [n, L] and lengths [n] of the runs' pairs, in order -> the runs' ids [R, longest]."""
    first_pairs = np.concatenate([[0], (runs != EMPTY).sum(axis=1).cumsum()[:-1]])
    totals = np.add.reduceat(lengths, first_pairs)  # [R]
    joined = np.full((len(runs), totals.max()), PAD, dtype=np.int64)
    joined[np.arange(totals.max()) < totals[:, None]] = ids[np.arange(ids.shape[1]) < lengths[:, None]]
    return joined


class JoiningSampler(BucketSampler):
    """Its batches are runs [B, most], drawn anew each epoch. An epoch has as many runs as there are pairs."""

    def __init__(self, pairs: BucketSampler, most: int, lengths: np.ndarray, limit: int | None) -> None:
        super().__init__(
            pairs.source_lengths,
            pairs.target_lengths,
            pairs.batch_size,
            window=pairs.window,
            seed=pairs.seed,
            rows=pairs.rows,
        )
        self._most, self._lengths, self._limit = most, lengths, limit

    def lengths_of(self, examples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return run_lengths(self.source_lengths, examples), run_lengths(self.target_lengths, examples)

    def shuffled(self, random: np.random.Generator) -> np.ndarray:
        rows = np.arange(self.size) if self.rows is None else self.rows
        return draw_runs(rows, self._most, self._lengths, self._limit, random)
