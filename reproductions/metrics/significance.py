"""The paired bootstrap over test items (Koehn 2004) and seeds, for any function of summed statistics."""

from collections.abc import Callable, Mapping, Sequence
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
    seed_scores: Sequence[Sequence[float]] = (),
) -> Estimate:
    """Resamples the N test items, the same ones for every system.

    `statistics` gives each system's [N, K] array. `effect` maps their sums over R resamples, [R, K], to [R].
    Resamples on which the effect is not finite, such as those that miss a small subset, are left out.
    `seed_scores` has, for each group of models whose mean enters the effect, each model's contribution on
    the whole test set. These are resampled too.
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
    resampled = resampled[np.isfinite(resampled)]
    if groups := [np.array(scores) for scores in seed_scores if len(set(scores)) > 1]:
        reach = _reach_over_seeds(resampled, groups, np.random.default_rng(seed))
        return Estimate(observed, observed - reach, observed + reach)
    low, high = np.percentile(resampled, _PERCENTILES)
    return Estimate(observed, float(low), float(high))


def _reach_over_seeds(over_items: np.ndarray, groups: list[np.ndarray], random: np.random.Generator) -> float:
    """Half the interval. Percentiles of three seeds would cover the truth far less often than they claim.

    So each resample draws one seed fewer than there are, which undoes the bootstrap's shrinking of the
    variance, and the spread is multiplied by Student's t at Welch and Satterthwaite's degrees of freedom.
    """
    over_seeds = [random.choice(own, (len(over_items), len(own) - 1)).mean(1) for own in groups]
    variances = [own.var(ddof=1) / len(own) for own in groups]
    uncertainty = sum(variance**2 / (len(own) - 1) for variance, own in zip(variances, groups, strict=True))
    freedom = (over_items.var() + sum(variances)) ** 2 / uncertainty
    return _student(min(freedom, 1000)) * float((over_items + sum(over_seeds)).std())


def _student(freedom: float) -> float:
    """The 97.5th percentile of t = sqrt(freedom) tan(angle). The angle's density is cos^(freedom - 1)."""
    angles = np.linspace(0, np.pi / 2, 20_000)
    mass = np.cumsum(np.cos(angles) ** (freedom - 1))
    return float(np.sqrt(freedom) * np.tan(np.interp(0.95, mass / mass[-1], angles)))


@lru_cache(maxsize=1)  # all claims of a paper resample the same test set
def _draw(items: int, resamples: int, seed: int, first: int) -> np.ndarray:
    """[resamples, items]: how often each resample holds each item."""
    drawn = np.random.default_rng([seed, first]).integers(items, size=(resamples, items), dtype=np.int32)
    return np.array([np.bincount(row, minlength=items) for row in drawn], dtype=np.float64)
