"""Minimum error rate training (Och 2003): the linear weights under which n-best lists give the best BLEU."""

from collections.abc import Sequence

import numpy as np

from reproductions.scoring.bleu import bleu_from_statistics

_STEPS = np.linspace(-1, 1, 21)  # the middle one stays where it is
_REACHES = (1.0, 1.0, 0.5, 0.25)  # one sweep over the features each


def maximize_bleu(
    features: Sequence[np.ndarray], statistics: Sequence[np.ndarray], start: np.ndarray, reach: np.ndarray
) -> np.ndarray:
    """Coordinate ascent from `start`, which is kept unless other weights score strictly higher.

    Each sentence gives its candidates' features [C, F] and BLEU statistics [C, 10].
    One move changes weight f by at most `reach[f]`; 0 holds it fixed.
    """
    values = _padded(features)  # [N, C, F]
    counts = _padded(statistics)  # [N, C, 10]
    sentences = np.arange(len(values))

    def bleu(scores: np.ndarray) -> float:  # [N, C]
        return float(bleu_from_statistics(counts[sentences, scores.argmax(axis=1)].sum(axis=0)))

    weights = np.array(start, dtype=np.float64)
    for share in _REACHES:
        for feature in np.flatnonzero(reach):
            scores, slope = values @ weights, np.ascontiguousarray(values[..., feature])
            moves = _STEPS * share * reach[feature]
            curve = np.array([bleu(scores + move * slope) for move in moves])
            # BLEU is ragged in a weight: a broad rise carries over to new sentences, a spike does not.
            smoothed = np.convolve(np.pad(curve, 1, mode="edge"), [0.25, 0.5, 0.25], mode="valid")
            best = np.lexsort((np.abs(moves), -smoothed))[0]
            if curve[best] > curve[len(moves) // 2]:
                weights[feature] += moves[best]
    return weights


def _padded(rows: Sequence[np.ndarray]) -> np.ndarray:
    """Repeats each list's last candidate, which changes no winner."""
    longest = max(len(row) for row in rows)
    return np.stack([np.pad(row, ((0, longest - len(row)), (0, 0)), mode="edge") for row in rows])
