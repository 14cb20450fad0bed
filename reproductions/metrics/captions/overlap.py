"""CIDEr-D and ROUGE-L over tokenised captions, with the official scorer's conventions."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

Tokens = tuple[str, ...]

_ORDERS = (1, 2, 3, 4)
_CIDER_LENGTH_SIGMA = 6.0
_ROUGE_BETA = 1.2


def _ngrams(tokens: Tokens, order: int) -> Counter[Tokens]:
    return Counter(tokens[start : start + order] for start in range(len(tokens) - order + 1))


def cider_d(hypotheses: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> np.ndarray:
    """Each image's CIDEr-D (Vedantam et al. 2015), from 0 to 10. The references give n-grams' rarity."""
    scores = np.zeros(len(hypotheses))
    for order in _ORDERS:
        counted = [[_ngrams(reference, order) for reference in group] for group in references]
        images_with = Counter(ngram for group in counted for ngram in set().union(*group))
        for image, hypothesis in enumerate(hypotheses):
            ours = _tf_idf(_ngrams(hypothesis, order), images_with, len(references))
            for reference, counts in zip(references[image], counted[image], strict=True):
                theirs = _tf_idf(counts, images_with, len(references))
                overlap = sum(min(weight, theirs[g]) * theirs[g] for g, weight in ours.items() if g in theirs)
                if overlap:
                    cosine = overlap / (math.hypot(*ours.values()) * math.hypot(*theirs.values()))
                    penalty = math.exp(
                        -((len(hypothesis) - len(reference)) ** 2) / (2 * _CIDER_LENGTH_SIGMA**2)
                    )
                    scores[image] += cosine * penalty / len(references[image])
    return scores * 10 / len(_ORDERS)


def _tf_idf(counts: Counter[Tokens], images_with: Counter[Tokens], images: int) -> dict[Tokens, float]:
    return {ngram: count * math.log(images / images_with.get(ngram, 1)) for ngram, count in counts.items()}


def rouge_l(hypothesis: Tokens, references: Sequence[Tokens]) -> float:
    """ROUGE-L (Lin 2004), from 0 to 1. Precision and recall may each come from a different reference."""
    common = [_longest_common_subsequence(hypothesis, reference) for reference in references]
    if not any(common):
        return 0.0
    precision = max(common) / len(hypothesis)
    recall = max(
        length / len(reference) for length, reference in zip(common, references, strict=True) if length
    )
    return (1 + _ROUGE_BETA**2) * precision * recall / (recall + _ROUGE_BETA**2 * precision)


def _longest_common_subsequence(first: Tokens, second: Tokens) -> int:
    previous = [0] * (len(second) + 1)
    for word in first:
        current = [0]
        for column, other in enumerate(second):
            current.append(
                previous[column] + 1 if word == other else max(previous[column + 1], current[column])
            )
        previous = current
    return previous[-1]
