"""From the pairs as read to the pairs as used: clean, split, limit the length, draw. It streams."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from datamodules.corpora.overlap import TrainedOn, overlap_key
from datamodules.corpora.readers import read_part
from datamodules.corpora.relevance import most_relevant
from datamodules.corpora.source import CorpusOptions, CorpusSource, Pair, Part
from datamodules.errors import DataError
from datamodules.storage.passes import CHUNK_CHARACTERS, kept, map_chunks, progress
from datamodules.text.lines import clean_line
from datamodules.text.names import SPLITS
from datamodules.text.tokenizers import count_words, plain_words

_MOST_LENGTH_RATIO = 9  # as in Moses's own cleaning
_MOST_CHARACTERS_PER_WORD = 25  # bounds text that has few spaces
_DRAW_BLOCK = 1 << 16
_MOST_HELD_OUT = 1000  # sentences in each made split
_MOST_TRANSLATIONS = 10  # a sentence that recurs more often would swamp a small test set
_LONGEST_HELD_OUT = 100  # words; a stray paragraph would take most of the decoding time
_CANDIDATES = 32_000  # for holding out
_OVERLAP, _PARENT = "also held out", "trained on before"

# "source<TAB>target", the words on each side, whether it fits max_words, and the source's key
_Row = tuple[str, int, int, bool, int]


class Chosen(NamedTuple):
    split: str
    lines: list[str]  # clean, as "source<TAB>target"
    untouched: list[Pair] | None  # the same pairs as read, where the corpus itself holds them out


class Selection:
    """Iterate once for the kept pairs, in the order read; `summary` then accounts for every pair."""

    def __init__(
        self, source: CorpusSource, options: CorpusOptions, workers: int = 1, stages: Path | None = None
    ) -> None:
        """`stages` keeps finished passes through an interruption."""
        self._source, self._options, self._workers, self._stages = source, options, workers, stages
        self._sizes = dict.fromkeys(SPLITS, 0)
        self._words = [0, 0]
        self._dropped: Counter[str] = Counter()
        self._digest = hashlib.sha256()
        self._barred = held_out_keys(source) if "overlap" in source.corrections else frozenset()
        self._trained_on = TrainedOn(source.parents) if source.parents else frozenset[str]()
        self._total: int | None = None  # of the training pairs read, once they are counted
        self.pairs_read: dict[Part, int] = {}

    def __iter__(self) -> Iterator[Chosen]:
        held_out, drawn = self._survey()
        for rows, dropped in self._training_rows("Reading"):
            self._dropped.update(dropped)
            lines: dict[str, list[str]] = {split: [] for split in SPLITS}
            in_order = []
            for line, source_words, target_words, fits, key in rows:
                split = held_out.get(key, "train")
                if split == "train":
                    if not fits or not next(drawn):
                        self._dropped["not drawn" if fits else "too long"] += 1
                        continue
                    self._words[0] += source_words
                    self._words[1] += target_words
                lines[split].append(line)
                in_order.append(line)
            self._hash(in_order)
            yield from (self._counted(Chosen(split, lines[split], None)) for split in SPLITS if lines[split])
        for part in self._source.parts:
            if part.split != "train":
                yield from self._given(part)
        if empty := [split for split, size in self._sizes.items() if not size]:
            fault = f"{self._source.name} has no usable {empty[0]} pairs{_reasons(self._dropped)}."
            if self._dropped[_OVERLAP] or self._dropped[_PARENT]:
                fault += " Give validation and test sets of sentences that are not trained on."
            raise DataError(fault)

    def summary(self) -> dict[str, Any]:
        source, train = self._source, self._sizes["train"]
        notes = list(source.notes)
        if source.missing_splits:
            names = " and ".join({"valid": "validation"}.get(name, name) for name in source.missing_splits)
            notes.append(f"The {names} pairs were held out from the corpus by seed {self._options.seed}.")
        if shared := self._dropped[_OVERLAP]:
            notes.append(f"{shared:,} training pairs were dropped, since their sources are held out too.")
        if source.parents:
            notes.append(
                "No sentence that the starting model was trained on is held out. "
                f"That cost the corpus's own validation and test sets {self._dropped[_PARENT]:,} pairs."
            )
        if left := self._dropped["not drawn"]:
            how = (
                f"drawn at random across the whole corpus with seed {self._options.seed}"
                if self._options.selection == "random"
                else "chosen by cross-entropy difference against the validation text"
            )
            notes.append(f"Training uses {train:,} of {train + left:,} clean pairs, {how}.")
        return {
            "name": source.name,
            "kind": source.kind,
            "synthetic": source.synthetic,
            "tokenized": source.tokenized,
            "langs": list(source.langs),
            "pairs": sum(self._sizes.values()),
            "sizes": dict(self._sizes),
            "made_splits": list(source.missing_splits),
            "dropped": dict(sorted(self._dropped.items())),
            "sha256": self._digest.hexdigest(),
            "mean_words": {"source": self._words[0] / train, "target": self._words[1] / train},
            "notes": notes,
        }

    def _given(self, part: Part) -> Iterator[Chosen]:
        """A benchmark's validation and test sets stay whole. A user's lose what cannot be scored."""
        for pairs in self._chunks(part):
            lines, untouched = [], []
            for pair in pairs:
                source, target = map(clean_line, pair)
                if self._source.kind == "own" and (reason := _lacking(source, target)):
                    self._dropped[reason] += 1
                elif source in self._trained_on:
                    self._dropped[_PARENT] += 1
                else:
                    lines.append(f"{source}\t{target}")
                    untouched.append(pair)
            if lines:
                self._hash(lines)
                yield self._counted(Chosen(part.split, lines, untouched))

    def _survey(self) -> tuple[dict[int, str], Iterator[bool]]:
        """The split of each held-out key, and whether each pair that could be trained on is drawn."""
        most, seed = self._options.max_pairs, self._options.seed
        if not self._source.missing_splits and most is None:  # else a first pass over the corpus is needed
            return {}, repeat(True)
        chosen, trainable, self._total = kept(self._stages, "survey", self._count)
        held_out = dict(chosen)
        if most is None or most >= trainable:
            return held_out, repeat(True)
        if self._options.selection == "random":
            return held_out, _draw(most, trainable, seed)

        def lines(split: str = "train") -> Iterator[str]:
            rows = (row for chunk, _ in self._training_rows("Ranking") for row in chunk)
            for line, _, _, fits, key in rows:
                if held_out.get(key, "train" if fits else None) == split:
                    yield line

        given = _pairs_of(self._source, "valid")
        domain = ["\t".join(map(clean_line, pair)) for pair in given] or list(lines("valid"))
        if not domain:
            raise DataError("Cross-entropy selection aims at the validation set, which is empty.")
        return held_out, most_relevant(lines, domain, most, trainable, seed, self._workers, self._stages)

    def _count(self) -> tuple[list[tuple[int, str]], int, int]:
        """The held-out keys with their splits, the pairs left to train on, and the pairs read.

        Sentences with the smallest keys are held out: a uniform draw, for which the others can be forgotten.
        """
        missing, trainable, ceiling = self._source.missing_splits, 0, 1 << 64
        unusable: Counter[str] = Counter()
        seen: dict[int, Counter[str]] = defaultdict(Counter)
        for rows, dropped in self._training_rows("Counting"):
            unusable.update(dropped)
            trainable += sum(row[3] for row in rows)
            for line, source_words, target_words, fits, key in rows if missing else ():
                if key < ceiling:
                    long = max(source_words, target_words) > _LONGEST_HELD_OUT
                    learnt = line.partition("\t")[0] in self._trained_on
                    seen[key].update(pairs=1, trainable=fits, long=long, learnt=learnt)
                    if len(seen) > 2 * _CANDIDATES:
                        ceiling = sorted(seen)[_CANDIDATES]
                        seen = defaultdict(Counter, {key: seen[key] for key in seen if key < ceiling})
        if missing and len(seen) <= len(missing):
            raise DataError(
                f"{self._source.name} has {len(seen)} usable source sentence(s)"
                f"{_reasons(unusable)}, too few to make training, validation and test sets from."
            )
        held_out = _hold_out(seen, missing[::-1]) if missing else []
        trainable -= sum(seen[key]["trainable"] for key, _ in held_out)
        return held_out, trainable, sum(self.pairs_read.values())

    def _training_rows(self, label: str) -> Iterator[tuple[list[_Row], Counter[str]]]:
        task = partial(
            _clean,
            max_words=self._options.max_words,
            crawled=self._source.crawled,
            barred=self._barred,
            seed=self._options.seed if self._source.missing_splits else None,
        )
        parts = [part for part in self._source.parts if part.split == "train"]
        chunks = (chunk for part in parts for chunk in self._chunks(part))
        with progress(label, self._total, "pairs") as bar:
            for rows, dropped in map_chunks(task, chunks, self._workers):
                bar.update(len(rows) + dropped.total())
                yield rows, dropped

    def _chunks(self, part: Part) -> Iterator[list[Pair]]:
        chunk, characters = [], 0
        self.pairs_read[part] = 0
        for pair in read_part(part, self._source):
            chunk.append(pair)
            characters += len(pair[0]) + len(pair[1]) + 20  # short pairs cost more than their letters
            if characters >= CHUNK_CHARACTERS:
                self.pairs_read[part] += len(chunk)
                yield chunk
                chunk, characters = [], 0
        self.pairs_read[part] += len(chunk)
        yield chunk

    def _hash(self, lines: list[str]) -> None:
        self._digest.update("\n".join([*lines, ""]).encode())

    def _counted(self, chosen: Chosen) -> Chosen:
        self._sizes[chosen.split] += len(chosen.lines)
        return chosen


def _hold_out(seen: dict[int, Counter[str]], splits: tuple[str, ...]) -> list[tuple[int, str]]:
    ranked = sorted(key for key, counts in seen.items() if not counts["learnt"])
    ranked.sort(key=lambda key: seen[key]["pairs"] > _MOST_TRANSLATIONS or seen[key]["long"] > 0)
    if not (size := min(held_out_size(len(seen)), len(ranked) // len(splits))):
        raise DataError(
            "The starting model was trained on this whole corpus, so none of it can be held out. "
            "Give a folder with validation and test sets of other sentences."
        )
    return [(key, splits[rank // size]) for rank, key in enumerate(ranked[: size * len(splits)])]


def held_out_size(sentences: int) -> int:
    """Of each made split: 5% of the distinct source sentences, from 1 to 1,000."""
    return min(_MOST_HELD_OUT, max(1, sentences // 20))


def _pairs_of(source: CorpusSource, *splits: str) -> Iterator[Pair]:
    return (pair for part in source.parts if part.split in splits for pair in read_part(part, source))


def usable_sources(source: CorpusSource, *splits: str) -> Iterator[str]:
    """The clean source of each pair in the splits that the corpus itself has."""
    return filter(None, (clean_line(pair[0]) for pair in _pairs_of(source, *splits) if pair[1].strip()))


def held_out_keys(source: CorpusSource) -> frozenset[int]:
    return frozenset(map(overlap_key, usable_sources(source, "valid", "test")))


def _sentence_key(source: str, seed: int) -> int:
    """A seeded random number, shared by sentences that differ only in case, spacing or punctuation."""
    words = plain_words(source)
    letters = "".join(word for word in words if word.isalnum() or any(map(str.isalnum, word))) or source
    return int.from_bytes(hashlib.blake2b(f"{seed} {letters}".encode(), digest_size=8).digest())


def _reasons(dropped: Counter[str]) -> str:
    listed = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())
    return f" (dropped: {listed})" if listed else ""


def _clean(
    pairs: list[Pair], max_words: int | None, crawled: bool, barred: frozenset[int], seed: int | None
) -> tuple[list[_Row], Counter[str]]:
    rows: list[_Row] = []
    dropped: Counter[str] = Counter()
    for raw_source, raw_target in pairs:
        source, target = clean_line(raw_source), clean_line(raw_target)
        if reason := _lacking(source, target) or barred and overlap_key(source) in barred and _OVERLAP:
            dropped[reason] += 1
            continue
        line = f"{source}\t{target}"
        source_words, target_words = count_words(source), count_words(target)
        longer = max(source_words, target_words)
        if crawled and "\ufffd" in line:
            dropped["broken characters"] += 1
        elif crawled and longer > _MOST_LENGTH_RATIO * min(source_words, target_words):
            dropped["length ratio"] += 1
        else:
            fits = max_words is None or (
                longer <= max_words and max(len(source), len(target)) <= max_words * _MOST_CHARACTERS_PER_WORD
            )
            key = -1 if seed is None else _sentence_key(source, seed)
            rows.append((line, source_words, target_words, fits, key))
    return rows, dropped


def _lacking(source: str, target: str) -> str | None:
    if source and target:
        return None
    return "empty side" if source or target else "blank"


def _draw(wanted: int, total: int, seed: int) -> Iterator[bool]:
    """Exactly `wanted` of `total` are True, every subset equally likely, in constant memory."""
    random = np.random.RandomState(seed % 2**32)  # NumPy never changes this generator's stream
    while total:
        size = min(total, _DRAW_BLOCK)
        taken = int(random.hypergeometric(wanted, total - wanted, size))
        yield from (random.permutation(size) < taken).tolist()
        wanted, total = wanted - taken, total - size
    raise DataError("The corpus changed while it was being read. Run the command again.")
