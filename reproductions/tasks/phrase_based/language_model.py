"""An interpolated (Jelinek-Mercer) n-gram model, in the files that Thot's decoder loads."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

Sentences = Sequence[Sequence[str]]
Counts = Counter[tuple[str, ...]]

ORDER = 4
_BUCKETS = 30  # an order has one weight for each count of the history below this, and one for the rest
_EM_ITERATIONS = 20
_START, _END, _UNKNOWN = "<s>", "</s>", "<unk>"


def write_language_model(path: Path, train: Sentences, valid: Sentences) -> float:
    """Counts n-grams in `train`, fits the interpolation on `valid`, and returns the perplexity there."""
    counts = _count(train)
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for ngram in sorted(counts, key=len)[1:]:
            file.write(f"{' '.join(ngram)} {counts[ngram[:-1]]} {counts[ngram]}\n")
    weights, perplexity = _fit_weights(counts, valid)
    header = f"{ORDER} {_BUCKETS} 1"  # the last is a bucket's width
    Path(f"{path}.weights").write_text(f"{header} {' '.join(f'{w:.6f}' for w in weights.flat)}\n", "utf-8")
    Path(f"{path}.wp").write_text(
        f"{_UNKNOWN}\n", "utf-8"
    )  # for word completion, which must load but is unused
    return perplexity


def _count(sentences: Sentences) -> Counts:
    """The empty n-gram counts all words. A word's first occurrence stands for the words never seen."""
    counts: Counts = Counter()
    seen: set[str] = set()
    for sentence in sentences:
        words = [_START, *(word if word in seen else _UNKNOWN for word in sentence), _END]
        seen.update(sentence)
        counts[()] += len(words)
        for n in range(1, ORDER + 1):
            counts.update(zip(*(words[offset:] for offset in range(n)), strict=False))
    return counts


def _events(counts: Counts, sentences: Sentences) -> Iterator[list[tuple[int, int]]]:
    """For each word and order, the counts of its history and its n-gram; -1 before the sentence's start."""
    for sentence in sentences:
        words = (_START, *(word if (word,) in counts else _UNKNOWN for word in sentence), _END)
        for end in range(1, len(words)):
            yield [
                (counts[words[start:end]], counts[words[start : end + 1]]) if start >= 0 else (-1, 0)
                for start in range(end, end - ORDER, -1)
            ]


def _fit_weights(counts: Counts, sentences: Sentences) -> tuple[np.ndarray, float]:
    """Fits p_n = w * frequency_n + (1 - w) * p_(n-1) by expectation-maximisation; w is [ORDER, buckets]."""
    history, together = np.array(list(_events(counts, sentences))).T  # [ORDER, words] each
    frequency = together / np.maximum(history, 1)
    bucket = history.clip(0, _BUCKETS - 1)
    uniform = 1 / sum(len(ngram) == 1 for ngram in counts)
    weights = np.full((ORDER, _BUCKETS), 0.5)
    weights[:, 0] = 0  # a history never seen says nothing
    for _ in range(_EM_ITERATIONS):
        weight = np.take_along_axis(weights, bucket, axis=1)
        probability = [np.full(history.shape[1], uniform)]
        for n in range(ORDER):
            probability.append(weight[n] * frequency[n] + (1 - weight[n]) * probability[-1])
        reached = np.ones(history.shape[1])  # the posterior that no higher order made the word
        for n in reversed(range(ORDER)):
            made = reached * weight[n] * frequency[n] / probability[n + 1]
            # One imagined word for and one against keep rare buckets away from 0 and 1.
            fitted = (np.bincount(bucket[n], made, _BUCKETS) + 1) / (
                np.bincount(bucket[n], reached, _BUCKETS) + 2
            )
            weights[n, 1:] = fitted[1:]
            reached = reached - made
    return weights, float(np.exp(-np.log(probability[-1]).mean()))
