"""The paired bootstrap over test items (Koehn 2004), with intervals that also cover the seeds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

Verdict = Literal["holds", "unresolved", "contradicted"]

MISS_RATE = 0.05  # how often an interval misses the truth

_PERCENTILES = (2.5, 97.5)
_NORMAL_95 = 1.96
_SAMPLES, _SEED = 1000, 12345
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
    samples: int = _SAMPLES,
    seed: int = _SEED,
) -> Estimate:
    """Over the items alone. `statistics` are each system's [N, K], and `effect` maps sums [R, K] to [R]."""
    with np.errstate(divide="ignore", invalid="ignore"):
        effects = np.asarray(effect(resampled_sums(statistics, samples, seed)), np.float64)
    return estimate_from(effects)


def resampled_sums(
    statistics: Mapping[str, np.ndarray], samples: int = _SAMPLES, seed: int = _SEED
) -> dict[str, np.ndarray]:
    """[N, K] -> [1 + R, K]: the sum over all N items, then over R resamples that every system shares."""
    counts = {name: len(rows) for name, rows in statistics.items()}
    if len(set(counts.values())) != 1 or 0 in counts.values():
        raise ValueError(
            f"A paired test needs the same items from every system, but their counts are {counts}."
        )
    items = next(iter(counts.values()))
    columns = {name: np.asarray(rows, dtype=np.float64) for name, rows in statistics.items()}
    sums = {name: [rows.sum(0, keepdims=True)] for name, rows in columns.items()}
    block = max(1, _DRAWS_AT_ONCE // items)
    for done in range(0, samples, block):
        weights = _draw(items, min(block, samples - done), seed, done)
        for name, rows in columns.items():
            sums[name].append(weights @ rows)
    return {name: np.concatenate(blocks) for name, blocks in sums.items()}


def estimate_from(
    effects: np.ndarray, seed_scores: Sequence[Sequence[float]] = (), lent_scores: Sequence[float] = ()
) -> Estimate:
    """`effects` [1 + R] are those of `resampled_sums`. A resample that missed a small subset is left out.

    `seed_scores` has, for each arm of trained models whose mean enters the effect, each seed's contribution
    on the whole test set. An arm of one seed is taken to vary as much as the most varied of the others.
    Where every arm has one seed, they vary as `lent_scores` do, which are no part of the effect.
    """
    observed, resampled = float(effects[0]), effects[1:][np.isfinite(effects[1:])]
    if not np.isfinite(observed):
        raise ValueError("The effect is not finite on the whole test set.")
    if all(len(set(scores)) <= 1 for scores in [*seed_scores, lent_scores]):
        low, high = np.percentile(resampled, _PERCENTILES)
        return Estimate(observed, float(low), float(high))
    variances = _lend([_variance(scores) for scores in seed_scores], _variance(lent_scores))
    seeds = [len(scores) for scores in seed_scores]
    reach = _half_width(float(resampled.var()), variances, seeds, len(lent_scores))
    return Estimate(observed, observed - reach, observed + reach)


def _variance(scores: Sequence[float] | np.ndarray) -> float | None:
    return float(np.var(scores, ddof=1)) if len(scores) > 1 else None


def _lend(variances: Sequence[float | None], lent: float | None) -> list[float]:
    """An arm that has no variance of its own takes the largest that there is."""
    largest = max(variance for variance in [*variances, lent] if variance is not None)
    return [largest if variance is None else variance for variance in variances]


def _half_width(item_variance: float, variances: Sequence[float], seeds: list[int], lent_seeds: int) -> float:
    """Percentiles of a few seeds would cover the truth far less often than they claim, so this is Student's.

    Welch and Satterthwaite's degrees of freedom need enough seeds to measure their spread. With fewer, each
    variance is weighted by its own t (Banerjee 1961), which errs on the wide side.
    """
    measured = [(variance, count) for variance, count in zip(variances, seeds, strict=True) if count > 1]
    if measured:
        measured.sort(reverse=True)
        parts = np.array([variance / count for variance, count in measured])
        parts[0] += measured[0][0] * seeds.count(1)  # what the most varied arm lends is as unsure as its own
        freedoms = np.array([count - 1 for _, count in measured])
    else:
        parts, freedoms = np.array([sum(variances)]), np.array([lent_seeds - 1])
    if not parts.any() or freedoms.min() < 2 or freedoms.sum() < 4:
        weights = np.array([_student(freedom) for freedom in freedoms]) ** 2
        return float(np.sqrt(_NORMAL_95**2 * item_variance + weights @ parts))
    total = item_variance + parts.sum()
    freedom = total**2 / (parts**2 / freedoms).sum()
    return _student(min(freedom, 1000)) * float(np.sqrt(total))


@lru_cache(maxsize=256)
def _student(freedom: float) -> float:
    """The 97.5th percentile of t = sqrt(freedom) tan(angle). The angle's density is cos^(freedom - 1)."""
    angles = np.linspace(0, np.pi / 2, 20_000)
    mass = np.cumsum(np.cos(angles) ** (freedom - 1))
    return float(np.sqrt(freedom) * np.tan(np.interp(0.95, mass / mass[-1], angles)))


@lru_cache(maxsize=8)  # a paper's claims resample the same test set, or its few joined forms
def _draw(items: int, resamples: int, seed: int, first: int) -> np.ndarray:
    """[resamples, items]: how often each resample holds each item."""
    drawn = np.random.default_rng([seed, first]).integers(items, size=(resamples, items), dtype=np.int32)
    return np.array([np.bincount(row, minlength=items) for row in drawn], dtype=np.float64)
