"""The paired bootstrap over test items (Koehn 2004), for any function of summed statistics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

Verdict = Literal["holds", "unresolved", "contradicted"]

_PERCENTILES = (2.5, 97.5)
_DRAWS_AT_ONCE = 1 << 22  # bounds memory on a very large test set


@dataclass(frozen=True)
class Estimate:
    """An effect on the whole test set, with its 95% interval."""

    effect: float
    low: float
    high: float

    @property
    def verdict(self) -> Verdict:
        if self.low > 0:
            return "holds"
        return "contradicted" if self.high < 0 else "unresolved"


def paired_bootstrap(
    statistics: Mapping[str, np.ndarray],
    effect: Callable[[Mapping[str, np.ndarray]], np.ndarray],
    samples: int = 1000,
    seed: int = 12345,
) -> Estimate:
    """Resamples the N test items, the same ones for every system.

    `statistics` gives each system's [N, K] array. `effect` maps their sums over R resamples, [R, K], to [R].
    Resamples on which the effect is not finite, such as those that miss a small subset, are left out.
    """
    counts = {name: len(rows) for name, rows in statistics.items()}
    if len(set(counts.values())) != 1 or 0 in counts.values():
        raise ValueError(
            f"A paired test needs the same items from every system, but their counts are {counts}."
        )
    items = next(iter(counts.values()))
    columns = {name: np.asarray(rows, dtype=np.float64) for name, rows in statistics.items()}

    def effects(weights: np.ndarray) -> np.ndarray:  # [R, N] -> [R]
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(effect({name: weights @ rows for name, rows in columns.items()}), np.float64)

    observed = float(effects(np.ones((1, items)))[0])
    if not np.isfinite(observed):
        raise ValueError("The effect is not finite on the whole test set.")
    block = max(1, _DRAWS_AT_ONCE // items)
    resampled = np.concatenate(
        [effects(_draw(items, min(block, samples - done), seed, done)) for done in range(0, samples, block)]
    )
    low, high = np.percentile(resampled[np.isfinite(resampled)], _PERCENTILES)
    return Estimate(observed, float(low), float(high))


@lru_cache(maxsize=1)  # all claims of a paper resample the same test set
def _draw(items: int, resamples: int, seed: int, first: int) -> np.ndarray:
    """[resamples, items]: how often each resample holds each item."""
    drawn = np.random.default_rng([seed, first]).integers(items, size=(resamples, items), dtype=np.int32)
    return np.array([np.bincount(row, minlength=items) for row in drawn], dtype=np.float64)
