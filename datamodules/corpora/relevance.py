"""The training pairs that are most like the validation text, by bilingual cross-entropy difference.

Moore and Lewis (2010) rank a sentence by H_in - H_general: its cross-entropy under a language model of the
wanted domain, less that under a model of the corpus itself. Axelrod et al. (2011) add up the two sides.
"""

import io
import math
import random
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from datamodules.storage.passes import kept, map_chunks

_WORD = re.compile(r"\w+|\S")
_EDGE, _RARE = "<s>", "<unk>"
_STEPS_PER_NAT = 1000  # scores are rounded, so that machines rank alike
_LINES_AT_ONCE = 2000


class BigramModel:
    """Interpolated by Witten and Bell's rule, over the words of `vocabulary` and one for all others."""

    def __init__(self, sentences: Iterable[str], vocabulary: frozenset[str]) -> None:
        self._vocabulary = vocabulary
        self._bigrams = Counter(pair for text in sentences for pair in pairwise(self.words(text)))
        seen: Counter[str] = Counter()
        for (_, word), count in self._bigrams.items():
            seen[word] += count
        followers = Counter(before for before, _ in self._bigrams)
        words, total = [*vocabulary, _EDGE, _RARE], seen.total()
        self._unigrams = {word: (seen[word] + 1) / (total + len(words)) for word in words}
        self._contexts = {word: (followers[word] or 1, seen[word] + (followers[word] or 1)) for word in words}

    def words(self, text: str) -> list[str]:
        return [_EDGE, *(word if word in self._vocabulary else _RARE for word in split_words(text)), _EDGE]

    def cross_entropy(self, words: Sequence[str]) -> float:
        """In nats a word."""
        total = 0.0
        for pair in pairwise(words):
            followers, weight = self._contexts[pair[0]]
            total -= math.log((self._bigrams.get(pair, 0) + followers * self._unigrams[pair[1]]) / weight)
        return total / (len(words) - 1)


def split_words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def most_relevant(
    lines: Callable[[], Iterator[str]],
    domain: list[str],
    wanted: int,
    total: int,
    seed: int,
    workers: int,
    stages: Path | None,
) -> Iterator[bool]:
    """Exactly `wanted` of the `total` lines are True. A line is "source<TAB>target"."""
    chance = random.Random(seed).random
    general = kept(stages, "sample", lambda: [line for line in lines() if chance() * total < len(domain)])
    task = partial(_scores, models=[_models(domain, general, side) for side in (0, 1)])
    # Four bytes a pair are written as they come, so that an interruption loses no score.
    with (stages / "scores").open("a+b") if stages else io.BytesIO() as stored:
        done = stored.tell() // 4
        stored.truncate(4 * done)
        unscored = islice(lines() if done < total else (), done, None)
        for scores in map_chunks(task, iter(lambda: list(islice(unscored, _LINES_AT_ONCE)), []), workers):
            stored.write(scores.tobytes())
        stored.seek(0)
        ranking = np.frombuffer(stored.read(), np.int32).argsort(kind="stable")
    chosen = np.zeros(total, bool)
    chosen[ranking[:wanted]] = True
    return iter(chosen)


def _models(domain: list[str], general: list[str], side: int) -> tuple[BigramModel, BigramModel]:
    """As Moore and Lewis: equal amounts of text, and only the words that the domain uses twice."""
    wanted, other = ([line.split("\t")[side] for line in lines] for lines in (domain, general))
    counts = Counter(word for text in wanted for word in split_words(text))
    vocabulary = frozenset(word for word, count in counts.items() if count > 1)
    return BigramModel(wanted, vocabulary), BigramModel(other, vocabulary)


def _scores(lines: list[str], models: Sequence[tuple[BigramModel, BigramModel]]) -> array:
    scores = array("i")
    for line in lines:
        difference = 0.0
        for text, (domain, general) in zip(line.split("\t"), models, strict=True):
            words = domain.words(text)
            difference += domain.cross_entropy(words) - general.cross_entropy(words)
        scores.append(round(_STEPS_PER_NAT * difference))
    return scores
