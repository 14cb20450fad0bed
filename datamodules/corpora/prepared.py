"""Reading the folder that prepare_corpus wrote."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from datamodules.corpora.source import GROUPED_KINDS, Pair
from datamodules.storage.prepared import Sentences, mapped_column, read_info, reading
from datamodules.text.lines import clean_line
from datamodules.text.names import Langs
from datamodules.text.vocabulary import Vocabulary, WordVocabulary, load_vocabulary

INFO_FILE = "corpus.json"


class Item(NamedTuple):
    """What is translated and scored once."""

    source: str
    references: list[str]  # at least one, as they were read
    rows: list[int]  # of its pairs, in `pairs(split)` and `text(split)`

    @property
    def row(self) -> int:
        return self.rows[0]


class PreparedCorpus:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.info = read_info(self.folder / INFO_FILE, "langs", "sizes", "tokenized")
        self.langs: Langs = tuple(self.info["langs"])
        self.tokenized: bool = self.info["tokenized"]  # as published, so that scoring must not split it again

    @cached_property
    def source_vocabulary(self) -> Vocabulary:
        return load_vocabulary(self.folder, "source")

    @cached_property
    def target_vocabulary(self) -> Vocabulary:
        return load_vocabulary(self.folder, "target")

    def text(self, split: str) -> tuple[list[str], list[str]]:
        """Sources and references. Those of a given validation or test set are as they were read."""
        pairs = list(self.iter_text(split))
        return [source for source, _ in pairs], [target for _, target in pairs]

    def items(self, split: str) -> list[Item]:
        """Each distinct source with its translations, in order. A paper's benchmark has one item a pair."""
        grouped = self.info.get("kind") in GROUPED_KINDS
        items: dict[str | int, Item] = {}
        for row, (source, target) in enumerate(self.iter_text(split)):
            item = items.setdefault(clean_line(source) if grouped else row, Item(source, [], []))
            item.rows.append(row)
            if target not in item.references:
                item.references.append(target)
        return list(items.values())

    def iter_text(self, split: str) -> Iterator[Pair]:
        """(source, target), in the order of `pairs(split)`."""
        size = self.info["sizes"][split]
        path = self.folder / ("train.tsv" if split == "train" else f"{split}.jsonl")
        with reading(path), path.open("rb") as stream:
            for line in stream:
                source, target = line[:-1].decode().split("\t") if split == "train" else json.loads(line)
                size -= 1
                yield source, target
            if size:
                raise ValueError("lines are missing")

    def source_word_counts(self) -> dict[str, int]:
        """How often each of `plain_words` occurs in the training sources."""
        with reading(path := self.folder / "source-words.json"):
            return json.loads(path.read_bytes())

    def side_lengths(self, split: str) -> np.ndarray:
        """[pairs, 2], as the papers' limits count them: in a word vocabulary's tokens.

        Pieces and characters are shorter than those, so there it is in words.
        """
        place, sides = self._arrow(split), []
        for side, vocabulary in {"source": self.source_vocabulary, "target": self.target_vocabulary}.items():
            if isinstance(vocabulary, WordVocabulary) and not vocabulary.spells_words:
                sides.append(Sentences(*place, side).lengths)
            else:
                sides.append(mapped_column(*place, f"{side}_words").to_numpy())
        return np.stack(sides, axis=1)

    def training_lengths(self) -> np.ndarray:
        """Each training pair's longer side."""
        return self.side_lengths("train").max(axis=1)

    def pairs(self, split: str) -> "EncodedPairs":
        return EncodedPairs(*self._arrow(split))

    def _arrow(self, split: str) -> tuple[Path, int]:
        return self.folder.absolute() / f"{split}.arrow", self.info["sizes"][split]


class EncodedPairs:
    def __init__(self, path: Path, size: int) -> None:
        self._source, self._target = Sentences(path, size, "source"), Sentences(path, size, "target")
        self.source_lengths, self.target_lengths = self._source.lengths, self._target.lengths

    def __len__(self) -> int:
        return len(self.source_lengths)

    def take(self, indices: Sequence[int] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Source [B, S] and target [B, T] as int64, padded on the right with PAD."""
        return self._source.take(indices), self._target.take(indices)
