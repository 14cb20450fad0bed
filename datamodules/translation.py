"""The DataModule of all three translation systems, for WMT'14, Multi30k and users' own corpora."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from datamodules.batch import Batch, make_batch
from datamodules.bucketed import BucketedDataModule, Examples
from datamodules.corpora import CorpusOptions, PreparedCorpus, open_corpus, prepare_corpus
from datamodules.text import clean_line
from datamodules.vocabulary import Vocabulary


class _SentencePairs(Examples):
    def __init__(self, corpus: PreparedCorpus, split: str, max_words: int | None) -> None:
        self.pairs = pairs = corpus.pairs(split)
        self.source_lengths, self.target_lengths = pairs.source_lengths, pairs.target_lengths
        if split != "train":
            self.references = [[clean_line(reference)] for reference in corpus.text(split)[1]]
            self.decode = corpus.target_vocabulary.decode
        elif max_words is not None:
            self.rows = np.flatnonzero(corpus.training_lengths() <= max_words)

    def batch(self, indices: np.ndarray) -> Batch:
        source, target = self.pairs.take(indices)
        return make_batch(source, self.source_lengths[indices], target, self.target_lengths[indices])


class TranslationDataModule(BucketedDataModule):
    """Batches from a prepared corpus, which every rank maps into memory. `from_files` prepares one."""

    def __init__(
        self,
        folder: str | Path,
        *,
        batch_size: int = 128,
        max_words: int | None = None,
        sort_window: int | None = None,
        validation_pairs: int | None = None,
        seed: int = 1,
        workers: int = 0,
    ) -> None:
        super().__init__(batch_size, sort_window, seed, workers, validation_pairs)
        self._corpus, self._max_words = PreparedCorpus(Path(folder)), max_words

    @classmethod
    def from_files(
        cls,
        paths: Sequence[str | Path],
        folder: str | Path,
        *,
        langs: tuple[str, str] | None = None,
        vocabulary: Literal["words", "pieces"] = "pieces",
        vocabulary_size: int = 2000,
        max_words: int = 80,
        batch_size: int = 128,
        seed: int = 1,
        vocabularies_from: str | Path | None = None,
    ) -> "TranslationDataModule":
        """Read anything that `--data` reads, and tokenise it into `folder`.

        To go on from a stored model, name its folder as `vocabularies_from`.
        """
        options = CorpusOptions(vocabulary, vocabulary_size, vocabulary_size, max_words)
        Path(folder).mkdir(parents=True, exist_ok=True)
        source = open_corpus([Path(path) for path in paths], langs)
        prepare_corpus(source, options, Path(folder), 1, vocabularies_from)
        return cls(folder, batch_size=batch_size, seed=seed)

    @property
    def langs(self) -> tuple[str, ...]:
        return self._corpus.langs

    @property
    def source_vocabulary(self) -> Vocabulary:
        return self._corpus.source_vocabulary

    @property
    def target_vocabulary(self) -> Vocabulary:
        return self._corpus.target_vocabulary

    def examples(self, split: str) -> Examples:
        return _SentencePairs(self._corpus, split, self._max_words)
