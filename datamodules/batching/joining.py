"""Long sentences made of short ones: runs of pairs, each side joined end to end."""

import numpy as np

from datamodules.batching.sampler import BucketSampler
from datamodules.tokens import PAD

EMPTY = -1  # a place in a run that holds no pair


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
