"""Choosing from n-best lists: by a mix of their scores and a model's, or by the references (the oracle)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reproductions.scoring.bleu import References, bleu_from_statistics, candidate_statistics
from reproductions.tasks.phrase_based.nbest import Candidate

Lists = Sequence[Sequence[Candidate]]
ModelScores = Sequence[Sequence[float]]  # a log-probability for every candidate, shaped like the lists

_ORACLE_SWEEPS = 5
_STEPS = np.linspace(-1, 1, 21)  # the middle one stays where it is
_REACHES = (1.0, 1.0, 0.5, 0.25)  # one sweep over the features each
_IMPOSSIBLE = -1e9  # stands for a log-probability of -inf, which a zero weight would turn into NaN


class Weights(NamedTuple):
    baseline: float
    model: float
    words: float = 0.0  # a bonus for each word


EQUAL_WEIGHTS = Weights(baseline=0.5, model=0.5)  # Sutskever et al. 2014, section 3.2
BASELINE_WEIGHTS = Weights(baseline=1.0, model=0.0)


def combined_scores(lists: Lists, model_scores: ModelScores, weights: Weights) -> list[np.ndarray]:
    return [features @ np.array(weights) for features in _features(lists, model_scores)]


def rerank(lists: Lists, model_scores: ModelScores, weights: Weights = EQUAL_WEIGHTS) -> list[str]:
    """Each sentence's best candidate; the earlier one wins a tie."""
    scores = combined_scores(lists, model_scores, weights)
    return [candidates[int(row.argmax())].text for candidates, row in zip(lists, scores, strict=True)]


def tune_weights(
    lists: Lists,
    model_scores: ModelScores,
    references: References,
    lang: str | None,
    tokenize: str | None = None,
) -> Weights:
    """The weights with the best BLEU on these lists, which must be of validation sentences."""
    features = _features(lists, model_scores)
    statistics = _statistics(lists, references, lang, tokenize)
    # The baseline's scale is arbitrary, so searches start from mixes that differ a hundredfold.
    starts = [BASELINE_WEIGHTS, EQUAL_WEIGHTS, Weights(0.5, 0.05), Weights(0.05, 0.5)]
    found = [
        maximize_bleu(features, statistics, np.array(start), np.array([0, start.model or 0.5, 1]))
        for start in starts
    ]

    def bleu(weights: np.ndarray) -> float:
        chosen = [each[(rows @ weights).argmax()] for rows, each in zip(features, statistics, strict=True)]
        return float(bleu_from_statistics(np.sum(chosen, axis=0)))

    return Weights(*max(found, key=bleu).tolist())


def oracle(lists: Lists, references: References, lang: str | None, tokenize: str | None = None) -> list[str]:
    """The candidates that give the highest corpus BLEU that changing one sentence at a time can find."""
    statistics = _statistics(lists, references, lang, tokenize)
    chosen = oracle_places(statistics, [int(np.argmax([c.score for c in listed])) for listed in lists])
    return [candidates[index].text for candidates, index in zip(lists, chosen, strict=True)]


def oracle_places(statistics: Sequence[np.ndarray], chosen: list[int]) -> list[int]:
    """Improves on the places `chosen`, given each sentence's BLEU statistics [C, 10]."""
    total = np.sum([counts[index] for counts, index in zip(statistics, chosen, strict=True)], axis=0)
    for _ in range(_ORACLE_SWEEPS):
        before = list(chosen)
        for sentence, counts in enumerate(statistics):
            totals = total - counts[chosen[sentence]] + counts  # [C, 10]
            chosen[sentence] = int(bleu_from_statistics(totals).argmax())
            total = totals[chosen[sentence]]
        if chosen == before:
            break
    return chosen


def _statistics(
    lists: Lists, references: References, lang: str | None, tokenize: str | None
) -> list[np.ndarray]:
    return candidate_statistics([[c.text for c in listed] for listed in lists], references, lang, tokenize)


def _features(lists: Lists, model_scores: ModelScores) -> list[np.ndarray]:
    """[C, 3] a sentence, in the order of `Weights`."""
    if [len(row) for row in model_scores] != [len(candidates) for candidates in lists]:
        raise ValueError("Every candidate needs exactly one model score.")
    if any(np.isnan(row).any() for row in model_scores):
        raise ValueError("A model score is NaN.")
    return [
        np.array([(c.score, max(s, _IMPOSSIBLE), len(c.text.split())) for c, s in zip(cs, row, strict=True)])
        for cs, row in zip(lists, model_scores, strict=True)
    ]


def maximize_bleu(
    features: Sequence[np.ndarray], statistics: Sequence[np.ndarray], start: np.ndarray, reach: np.ndarray
) -> np.ndarray:
    """Minimum error rate training (Och 2003), by coordinate ascent. `start` is kept unless it is beaten.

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
