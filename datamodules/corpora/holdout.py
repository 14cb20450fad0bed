"""Validation and test sets for a corpus that has none, made so that splits share no source sentence."""

import hashlib
from collections import Counter
from collections.abc import Iterable

from datamodules.corpora.words import plain_words

_MOST_SENTENCES = 1000  # in each made split
_MOST_TRANSLATIONS = 10  # a sentence that recurs more often would swamp a small test set
_CANDIDATES = 8 * _MOST_SENTENCES
LONGEST_HELD_OUT = 100  # words; a stray paragraph would take most of the decoding time


def sentence_key(source: str, seed: int) -> int:
    """A seeded random number, shared by sentences that differ only in case, spacing or punctuation."""
    words = plain_words(source)
    letters = "".join(word for word in words if word.isalnum() or any(map(str.isalnum, word))) or source
    return int.from_bytes(hashlib.blake2b(f"{seed} {letters}".encode(), digest_size=8).digest())


def held_out_size(sentences: int) -> int:
    """Of each made split: 5% of the distinct source sentences, from 1 to 1,000."""
    return min(_MOST_SENTENCES, max(1, sentences // 20))


class Holdout:
    """Keeps count of the sentences with the smallest keys: a uniform draw in constant memory."""

    def __init__(self) -> None:
        self._pairs: Counter[int] = Counter()
        self._trainable: Counter[int] = Counter()
        self._long: set[int] = set()
        self._ceiling = 1 << 64

    def see(self, key: int, words: int, trainable: bool) -> None:
        if key >= self._ceiling:
            return
        self._pairs[key] += 1
        self._trainable[key] += trainable
        if words > LONGEST_HELD_OUT:
            self._long.add(key)
        if len(self._pairs) > 8 * _CANDIDATES:
            surplus = sorted(self._pairs)[4 * _CANDIDATES :]
            self._ceiling = surplus[0]
            self._long.difference_update(surplus)
            for dropped in surplus:
                del self._pairs[dropped], self._trainable[dropped]

    def __len__(self) -> int:
        """Distinct source sentences: exact while they are few."""
        return len(self._pairs)

    def choose(self, splits: tuple[str, ...]) -> dict[int, str]:
        """The split of each held-out key."""
        size = held_out_size(len(self._pairs))
        ranked = sorted(
            self._pairs, key=lambda k: (self._pairs[k] > _MOST_TRANSLATIONS or k in self._long, k)
        )
        return {key: splits[rank // size] for rank, key in enumerate(ranked[: size * len(splits)])}

    def trainable(self, keys: Iterable[int]) -> int:
        return sum(self._trainable[key] for key in keys)
