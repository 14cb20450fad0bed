"""The demo scale's corpus, generated from the grammar and labelled synthetic."""

from collections.abc import Iterator
from functools import cache
from itertools import islice

from datamodules.corpora.grammar import Grammar
from datamodules.corpora.source import CorpusSource, Pair, Part
from datamodules.errors import DataError
from datamodules.text.languages import Langs

DEFAULT_PAIRS = 20_000
MAX_PAIRS = 1_000_000
MEAN_WORDS = 8.0
_VERSION = "2"  # raise it with any change to the sentences
_HELD_OUT = {"valid": 300, "test": 500}
_FEWEST_HELD_OUT = 8
_NOTE = "The corpus is synthetic, generated from a small grammar: its scores say nothing about real text."


def locate(langs: Langs, pairs: int | None) -> CorpusSource:
    if set(langs) != {"en", "fr"}:
        raise DataError(f"The synthetic corpus is English-French, not {langs[0]}-{langs[1]}.")
    pairs = DEFAULT_PAIRS if pairs is None else pairs
    if not 1 <= pairs <= MAX_PAIRS:
        raise DataError(
            f"The synthetic corpus has at least 1 training pair, and the limit is {MAX_PAIRS:,}: "
            f"data.max_pairs cannot be {pairs:,}."
        )
    share = min(1.0, pairs / 2000)
    sizes = {"train": pairs} | {name: max(_FEWEST_HELD_OUT, int(n * share)) for name, n in _HELD_OUT.items()}
    parts = [Part(split, "synthetic", fields=langs, pairs=size) for split, size in sizes.items()]
    return CorpusSource.of("synthetic English-French", "synthetic", langs, parts, [_NOTE], version=_VERSION)


def read_synthetic(part: Part) -> Iterator[Pair]:
    held_out = _held_out()
    if part.split == "train":
        taken = {english for pairs in held_out.values() for english, _ in pairs}
        pairs: Iterator[Pair] = (pair for pair in iter(Grammar(1).sentence, None) if pair[0] not in taken)
    else:
        pairs = iter(held_out[part.split])
    for english, french in islice(pairs, part.pairs):
        yield (english, french) if part.fields[0] == "en" else (french, english)


def probe_sentences() -> dict[str, list[str]]:
    """English sentences from the lexicon. In each group, the second half swaps the first half's roles."""
    groups = {
        "John and the queen": ("John", "the queen", ("admires", "loves", "follows")),
        "the dog and the cat": ("the dog", "the cat", ("sees", "follows", "has found")),
        "the woman and the boy": ("the woman", "the boy", ("sees", "has seen", "does not see")),
    }
    return {
        name: [
            f"{subject[0].upper()}{subject[1:]} {verb} {target}."
            for subject, target in ((first, second), (second, first))
            for verb in verbs
        ]
        for name, (first, second, verbs) in groups.items()
    }


@cache
def _held_out() -> dict[str, list[Pair]]:
    """Distinct sentences, the same whatever the size of the training set."""
    grammar = Grammar(0)
    distinct: dict[str, str] = {}
    while len(distinct) < sum(_HELD_OUT.values()):
        distinct.setdefault(*grammar.sentence())
    pairs = list(distinct.items())
    # Short sentences repeat and so grow scarcer down the list: deal them out instead of cutting it.
    return {
        "valid": [pair for index, pair in enumerate(pairs) if index % 8 < 3],
        "test": [pair for index, pair in enumerate(pairs) if index % 8 >= 3],
    }
