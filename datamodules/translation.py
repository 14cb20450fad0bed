"""The DataModule of all three translation systems, for WMT'14, Multi30k and users' own corpora."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from datamodules.batching.batch import Batch, make_batch
from datamodules.batching.bucketed import BucketedDataModule, Examples
from datamodules.batching.sampler import (
    EMPTY,
    BucketSampler,
    JoiningSampler,
    draw_runs,
    join_ids,
    run_lengths,
)
from datamodules.corpora import CorpusOptions, PreparedCorpus, open_corpus, prepare_corpus
from datamodules.corpora.prepared import EncodedPairs
from datamodules.text.lines import clean_line
from datamodules.text.vocabulary import Vocabulary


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


def _batch_of_runs(pairs: EncodedPairs, runs: np.ndarray) -> Batch:
    rows = runs[runs != EMPTY]
    source, target = pairs.take(rows)
    return make_batch(
        join_ids(source, pairs.source_lengths[rows], runs),
        run_lengths(pairs.source_lengths, runs),
        join_ids(target, pairs.target_lengths[rows], runs),
        run_lengths(pairs.target_lengths, runs),
    )


class _TrainingRuns(_SentencePairs):
    def __init__(self, corpus: PreparedCorpus, max_words: int | None, join: int) -> None:
        super().__init__(corpus, "train", max_words)
        self._joining = join, corpus.side_lengths("train"), max_words

    def sampler(self, batch_size: int, window: int | None, seed: int) -> BucketSampler:
        return JoiningSampler(super().sampler(batch_size, window, seed), *self._joining)

    def batch(self, indices: np.ndarray) -> Batch:
        return _batch_of_runs(self.pairs, indices)


class _ValidationRuns(Examples):
    """Runs like those of training, drawn once, and about as much text as the validation set has."""

    def __init__(self, corpus: PreparedCorpus, max_words: int | None, join: int) -> None:
        self.pairs = pairs = corpus.pairs("valid")
        random = np.random.default_rng(0)
        runs = draw_runs(np.arange(len(pairs)), join, corpus.side_lengths("valid"), max_words, random)
        self.runs = runs[(runs != EMPTY).sum(axis=1).cumsum() <= max(len(pairs), join)]
        self.source_lengths = run_lengths(pairs.source_lengths, self.runs)
        self.target_lengths = run_lengths(pairs.target_lengths, self.runs)
        texts = [clean_line(reference) for reference in corpus.text("valid")[1]]
        self.references = [[" ".join(texts[row] for row in run if row != EMPTY)] for run in self.runs]
        self.decode = corpus.target_vocabulary.decode

    def batch(self, indices: np.ndarray) -> Batch:
        return _batch_of_runs(self.pairs, self.runs[indices])


class TranslationDataModule(BucketedDataModule):
    """Batches from a prepared corpus, which every rank maps into memory. `from_files` prepares one.

    With `join` above 1, it trains and validates on runs of up to that many pairs, within `max_words`.
    """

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
        join: int = 1,
    ) -> None:
        if join < 1:
            raise ValueError(f"join must be at least 1, not {join}")
        super().__init__(batch_size, sort_window, seed, workers, validation_pairs)
        self._corpus, self._max_words, self._join = PreparedCorpus(Path(folder)), max_words, join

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
        if self._join == 1 or split == "test":
            return _SentencePairs(self._corpus, split, self._max_words)
        runs = _TrainingRuns if split == "train" else _ValidationRuns
        return runs(self._corpus, self._max_words, self._join)
