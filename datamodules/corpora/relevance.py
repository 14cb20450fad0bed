"""The training pairs that are most like the validation text, by bilingual cross-entropy difference.

Moore and Lewis (2010) rank a sentence by H_in - H_general: its cross-entropy under a language model of the
wanted domain, less that under a model of the corpus itself. Axelrod et al. (2011) add up the two sides.
"""

import math
import random
import re
import tempfile
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import IO

from datamodules.corpora.workers import map_chunks
from datamodules.storage.prepared import kept

_WORD = re.compile(r"\w+|\S")
_EDGE, _RARE = "<s>", "<unk>"
_STEPS_PER_NAT = 1000  # scores are rounded, so that a histogram of them finds the threshold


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
    chunks: Callable[[], Iterable[list[str]]],
    domain: list[str],
    wanted: int,
    total: int,
    seed: int,
    workers: int,
    stages: Path | None = None,
) -> Iterator[bool]:
    """Exactly `wanted` of the `total` lines of `chunks()` are True. A line is "source<TAB>target"."""
    chance = random.Random(seed).random

    def sample() -> list[str]:
        return [line for lines in chunks() for line in lines if chance() * total < len(domain)]

    general = kept(stages, "sample", sample)
    task = partial(_scores, models=[_models(domain, general, side) for side in (0, 1)])
    # Four bytes a pair are spilled, so that memory stays flat and an interruption loses no score.
    with (stages / "scores").open("a+b") if stages else tempfile.TemporaryFile() as spilled:
        done = spilled.tell() // 4
        spilled.truncate(4 * done)
        for scores in map_chunks(task, _after(done, chunks()), workers) if done < total else ():
            spilled.write(scores.tobytes())
        places: Counter[int] = Counter()
        for score, count in sorted(Counter(_read_scores(spilled)).items()):
            places[score] = min(wanted, count)
            wanted -= places[score]
        for score in _read_scores(spilled):
            places[score] -= 1
            yield places[score] >= 0


def _after(skipped: int, chunks: Iterable[list[str]]) -> Iterator[list[str]]:
    for lines in chunks:
        yield lines[skipped:]
        skipped = max(0, skipped - len(lines))


def _read_scores(spilled: IO[bytes]) -> Iterator[int]:
    spilled.seek(0)
    while block := spilled.read(1 << 16):
        yield from array("i", block)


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
