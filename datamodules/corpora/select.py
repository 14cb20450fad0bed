"""From the pairs as read to the pairs as used: clean, split, limit the length, draw. It streams."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import chain, repeat
from typing import Any, NamedTuple

from datamodules.corpora.holdout import Holdout, sentence_key
from datamodules.corpora.readers import read_part
from datamodules.corpora.relevance import most_relevant
from datamodules.corpora.source import CorpusOptions, CorpusSource, Pair, Part
from datamodules.corpora.words import count_words
from datamodules.corpora.workers import CHUNK_CHARACTERS, map_chunks
from datamodules.errors import DataError
from datamodules.storage.progress import progress
from datamodules.text.checks import overlap_key
from datamodules.text.lines import clean_line
from datamodules.text.splits import SPLITS

_MOST_LENGTH_RATIO = 9  # as in Moses's own cleaning
_MOST_CHARACTERS_PER_WORD = 25  # bounds text that has few spaces
_DRAW_BLOCK = 1 << 16

# "source<TAB>target", the words on each side, whether it fits max_words, and the source's key
_Row = tuple[str, int, int, bool, int]


class Chosen(NamedTuple):
    split: str
    lines: list[str]  # clean, as "source<TAB>target"
    untouched: list[Pair] | None  # the same pairs as read, where the corpus itself holds them out


class Selection:
    """Iterate once for the kept pairs, in the order read; `summary` then accounts for every pair."""

    def __init__(self, source: CorpusSource, options: CorpusOptions, workers: int = 1) -> None:
        self._source, self._options, self._workers = source, options, workers
        self._sizes = dict.fromkeys(SPLITS, 0)
        self._words = [0, 0]
        self._dropped: Counter[str] = Counter()
        self._read: Counter[Part] = Counter()
        self._digest = hashlib.sha256()
        self._overlap: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Chosen]:
        held_out, drawn, total = self._survey()
        unseen = self._given_sources()
        for rows, dropped in self._training_rows("Reading", total):
            self._dropped.update(dropped)
            lines: dict[str, list[str]] = {split: [] for split in SPLITS}
            kept = []
            for line, source_words, target_words, fits, key in rows:
                split = held_out.get(key, "train")
                if split == "train":
                    if not fits or not next(drawn):
                        self._dropped["not drawn" if fits else "too long"] += 1
                        continue
                    self._words[0] += source_words
                    self._words[1] += target_words
                lines[split].append(line)
                kept.append(line)
            self._hash(kept)
            for line in lines["train"] if unseen else ():
                if splits := unseen.pop(overlap_key(line.partition("\t")[0]), None):
                    self._overlap.update(splits)
            yield from (self._counted(Chosen(split, lines[split], None)) for split in SPLITS if lines[split])
        for part in self._source.parts:
            if part.split != "train":
                yield from self._given(part)
        for split, size in self._sizes.items():
            if not size:
                raise DataError(f"{self._source.name} has no usable {split} pairs{_reasons(self._dropped)}.")

    def summary(self) -> dict[str, Any]:
        source, train = self._source, self._sizes["train"]
        notes = list(source.notes)
        if source.missing_splits:
            names = " and ".join({"valid": "validation"}.get(name, name) for name in source.missing_splits)
            notes.append(f"The {names} pairs were held out from the corpus by seed {self._options.seed}.")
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
            "also_in_training": {split: self._overlap[split] for split in SPLITS[1:]},
            "sha256": self._digest.hexdigest(),
            "mean_words": {"source": self._words[0] / train, "target": self._words[1] / train},
            "notes": notes,
        }

    def pairs_read(self, part: Part) -> int:
        return self._read[part]

    def _given_sources(self) -> dict[bytes, list[str]]:
        """For each source sentence that the corpus itself holds out, the split of each of its occurrences."""
        sources = defaultdict(list)
        for part in self._source.parts:
            for source, target in read_part(part, self._source) if part.split != "train" else ():
                if clean_line(target) and (letters := overlap_key(clean_line(source))):
                    sources[letters].append(part.split)
        return sources

    def _given(self, part: Part) -> Iterator[Chosen]:
        """A benchmark's validation and test sets stay whole. A user's lose only pairs that lack a side."""
        for pairs in self._chunks(part):
            lines, untouched = [], []
            for pair in pairs:
                source, target = map(clean_line, pair)
                if self._source.kind == "own" and (reason := _lacking(source, target)):
                    self._dropped[reason] += 1
                else:
                    lines.append(f"{source}\t{target}")
                    untouched.append(pair)
            if lines:
                self._hash(lines)
                yield self._counted(Chosen(part.split, lines, untouched))

    def _survey(self) -> tuple[dict[int, str], Iterator[bool], int | None]:
        """A first pass, needed only to make splits or to draw: both depend on the whole corpus."""
        missing, most = self._source.missing_splits, self._options.max_pairs
        if not missing and most is None:
            return {}, repeat(True), None
        holdout, trainable = Holdout(), 0
        unusable: Counter[str] = Counter()
        for rows, dropped in self._training_rows("Counting", None):
            unusable.update(dropped)
            trainable += sum(row[3] for row in rows)
            if missing:
                for _, source_words, target_words, fits, key in rows:
                    holdout.see(key, max(source_words, target_words), fits)
        if missing and len(holdout) <= len(missing):
            raise DataError(
                f"{self._source.name} has {len(holdout)} usable source sentence(s){_reasons(unusable)}, "
                "too few to make training, validation and test sets from."
            )
        held_out = holdout.choose(missing[::-1]) if missing else {}
        trainable -= holdout.trainable(held_out)
        total = self._read.total()
        self._read.clear()
        if most is None or most >= trainable:
            return held_out, repeat(True), total
        if self._options.selection == "random":
            return held_out, _draw(most, trainable, self._options.seed), total
        return held_out, self._most_relevant(most, trainable, held_out, total), total

    def _most_relevant(
        self, most: int, trainable: int, held_out: dict[int, str], total: int
    ) -> Iterator[bool]:
        def chunks() -> Iterator[list[str]]:
            for rows, _ in self._training_rows("Ranking", total):
                yield [line for line, _, _, fits, key in rows if fits and key not in held_out]
            self._read.clear()

        domain = self._validation_lines(held_out, total)
        if not domain:
            raise DataError("Cross-entropy selection aims at the validation set, which is empty.")
        chosen = most_relevant(chunks, domain, most, trainable, self._options.seed, self._workers)
        return chain([next(chosen)], chosen)  # its passes must end before the last one begins

    def _validation_lines(self, held_out: dict[int, str], total: int) -> list[str]:
        if "valid" not in self._source.missing_splits:
            parts = (part for part in self._source.parts if part.split == "valid")
            return ["\t".join(map(clean_line, p)) for part in parts for p in read_part(part, self._source)]
        rows = (row for chunk, _ in self._training_rows("Holding out", total) for row in chunk)
        lines = [line for line, *_, key in rows if held_out.get(key) == "valid"]
        self._read.clear()
        return lines

    def _training_rows(self, label: str, total: int | None) -> Iterator[tuple[list[_Row], Counter[str]]]:
        task = partial(
            _clean,
            max_words=self._options.max_words,
            crawled=self._source.crawled,
            seed=self._options.seed if self._source.missing_splits else None,
        )
        parts = [part for part in self._source.parts if part.split == "train"]
        chunks = (chunk for part in parts for chunk in self._chunks(part))
        with progress(label, total, "pairs") as advance:
            for rows, dropped in map_chunks(task, chunks, self._workers):
                advance(len(rows) + dropped.total())
                yield rows, dropped

    def _chunks(self, part: Part) -> Iterator[list[Pair]]:
        chunk, characters = [], 0
        for pair in read_part(part, self._source):
            chunk.append(pair)
            characters += len(pair[0]) + len(pair[1]) + 20  # short pairs cost more than their letters
            if characters >= CHUNK_CHARACTERS:
                self._read[part] += len(chunk)
                yield chunk
                chunk, characters = [], 0
        if chunk:
            self._read[part] += len(chunk)
            yield chunk

    def _hash(self, lines: list[str]) -> None:
        self._digest.update("\n".join([*lines, ""]).encode())

    def _counted(self, chosen: Chosen) -> Chosen:
        self._sizes[chosen.split] += len(chosen.lines)
        return chosen


def _reasons(dropped: Counter[str]) -> str:
    listed = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())
    return f" (dropped: {listed})" if listed else ""


def _clean(
    pairs: list[Pair], max_words: int | None, crawled: bool, seed: int | None
) -> tuple[list[_Row], Counter[str]]:
    rows: list[_Row] = []
    dropped: Counter[str] = Counter()
    for raw_source, raw_target in pairs:
        source, target = clean_line(raw_source), clean_line(raw_target)
        if reason := _lacking(source, target):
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
            key = -1 if seed is None else sentence_key(source, seed)
            rows.append((line, source_words, target_words, fits, key))
    return rows, dropped


def _lacking(source: str, target: str) -> str | None:
    if source and target:
        return None
    return "empty side" if source or target else "blank"


def _draw(wanted: int, total: int, seed: int) -> Iterator[bool]:
    """Exactly `wanted` of `total` are True, every subset equally likely, in constant memory."""
    import numpy as np

    random = np.random.RandomState(seed % 2**32)  # NumPy never changes this generator's stream
    while total:
        size = min(total, _DRAW_BLOCK)
        taken = int(random.hypergeometric(wanted, total - wanted, size))
        yield from (random.permutation(size) < taken).tolist()
        wanted, total = wanted - taken, total - size
    raise DataError("The corpus changed while it was being read. Run the command again.")
