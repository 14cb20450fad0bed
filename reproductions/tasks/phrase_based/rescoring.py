"""Choosing from n-best lists: by a mix of their scores and a model's, or by the references (the oracle)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reproductions.scoring.bleu import References, bleu_from_statistics, candidate_statistics
from reproductions.tasks.phrase_based.nbest import Candidate
from reproductions.tasks.phrase_based.tuning import maximize_bleu

Lists = Sequence[Sequence[Candidate]]
ModelScores = Sequence[Sequence[float]]  # a log-probability for every candidate, shaped like the lists

_ORACLE_SWEEPS = 5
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
        chosen = (
            counts[(rows @ weights).argmax()] for rows, counts in zip(features, statistics, strict=True)
        )
        return float(bleu_from_statistics(np.sum(list(chosen), axis=0)))

    return Weights(*max(found, key=bleu).tolist())


def oracle(lists: Lists, references: References, lang: str | None, tokenize: str | None = None) -> list[str]:
    """The candidates that give the highest corpus BLEU that changing one sentence at a time can find."""
    statistics = _statistics(lists, references, lang, tokenize)
    chosen = [int(np.argmax([c.score for c in candidates])) for candidates in lists]
    total = np.sum([counts[index] for counts, index in zip(statistics, chosen, strict=True)], axis=0)
    for _ in range(_ORACLE_SWEEPS):
        before = list(chosen)
        for sentence, counts in enumerate(statistics):
            totals = total - counts[chosen[sentence]] + counts  # [C, 10]
            chosen[sentence] = int(bleu_from_statistics(totals).argmax())
            total = totals[chosen[sentence]]
        if chosen == before:
            break
    return [candidates[index].text for candidates, index in zip(lists, chosen, strict=True)]


def _statistics(
    lists: Lists, references: References, lang: str | None, tokenize: str | None
) -> list[np.ndarray]:
    return candidate_statistics(
        [[c.text for c in candidates] for candidates in lists], references, lang, tokenize
    )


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
