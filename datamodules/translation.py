"""The DataModules of the translation systems, for users' own corpora and for the named ones."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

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
from datamodules.corpora import CorpusOptions, PreparedCorpus, locate_corpus, open_corpus, prepare_corpus
from datamodules.corpora.prepared import INFO_FILE, EncodedPairs
from datamodules.errors import DataError
from datamodules.storage.download import data_home
from datamodules.storage.prepared import name_for
from datamodules.text.lines import clean_line
from datamodules.text.vocabulary import Vocabulary

_LONGEST_PREPARED = 80  # words, unless `max_words` says otherwise


class _SentencePairs(Examples):
    def __init__(self, corpus: PreparedCorpus, split: str, max_words: int | None) -> None:
        self.pairs = pairs = corpus.pairs(split)
        self.source_lengths, self.target_lengths = pairs.source_lengths, pairs.target_lengths
        if split != "train":
            references: list[list[str]] = [[] for _ in range(len(pairs))]
            self.references, self.items = references, np.arange(len(pairs))
            for item in corpus.items(split):
                references[item.row] += map(clean_line, item.references)
                self.items[item.rows] = item.row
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
    """Batches of sentence pairs, from a prepared folder that every rank maps into memory."""

    corpus_name: ClassVar[str | None] = None  # the named corpus that is read where there are no `files`

    def __init__(
        self,
        folder: str | Path | None = None,
        *,
        files: list[str] | Sequence[Path] | str | None = None,
        langs: tuple[str, str] | None = None,
        vocabulary: Literal["words", "pieces"] = "pieces",
        vocabulary_size: int = 2000,
        vocabularies_from: str | Path | None = None,
        max_pairs: int | None = None,
        selection: Literal["random", "cross-entropy"] = "random",
        max_words: int | None = None,
        join: int = 1,
        batch_size: int = 128,
        sort_window: int | None = None,
        validation_pairs: int | None = None,
        seed: int = 1,
        workers: int = 0,
    ) -> None:
        """Args:
        folder: Holds the prepared corpus, or is to receive it. By default it lies under SEQREPRO_DATA.
        files: Raw text, in any form that `--data` reads.
        vocabularies_from: A stored model's folder, to go on training that model.
        join: Above 1, it trains and validates on runs of up to this many pairs, within `max_words`.
        workers: Processes that prepare the corpus, and that build batches.
        """
        if join < 1:
            raise ValueError(f"join must be at least 1, not {join}")
        settings: dict[str, Any] = {"max_words": max_words, "join": join}
        if files or self.corpus_name:
            settings |= {"corpus": "own" if files else self.corpus_name, "langs": langs}
            settings |= {"vocabulary": vocabulary, "vocabulary_size": vocabulary_size}
            settings |= {"max_pairs": max_pairs, "selection": selection}
        elif folder is None or not Path(folder, INFO_FILE).is_file():
            raise DataError(
                f"{folder} holds no prepared text. Give raw text as TranslationDataModule(files=...), "
                "or use a named corpus's own class, such as WMT14DataModule."
            )
        super().__init__(batch_size, sort_window, seed, workers, validation_pairs, **settings)
        sizes, longest = (vocabulary_size, vocabulary_size), max_words or _LONGEST_PREPARED
        self._options = CorpusOptions(vocabulary, *sizes, longest, max_pairs, selection=selection)
        self._files = [Path(files)] if isinstance(files, str | Path) else list(map(Path, files or ()))
        self._folder, self._langs, self._model = folder, langs, vocabularies_from
        self._max_words, self._join = max_words, join

    @classmethod
    def from_files(cls, paths: Sequence[str | Path], folder: str | Path, **options: Any) -> Self:
        """The same as giving `files`, but prepared at once."""
        data = cls(folder, files=list(map(Path, paths)), **options)
        data.prepare_data()
        return data

    def prepare_data(self) -> None:
        """Downloads and tokenises, unless that is done. A lock lets any number of processes call it."""
        _ = self._prepared_folder

    def setup(self, stage: str | None = None) -> None:
        _ = self.corpus

    @cached_property
    def _prepared_folder(self) -> Path:
        if self._files:
            source = open_corpus(self._files, self._langs)
        elif self.corpus_name:
            source = locate_corpus(self.corpus_name, self._langs or ("en", "fr"), self._options.max_pairs)
        else:
            return Path(self._folder or "")
        name = f"{source.kind}-{name_for(source.fingerprint, self._options, self._model)}"
        folder = Path(self._folder or data_home() / "prepared" / name)
        prepare_corpus(source, self._options, folder, self._workers, self._model)
        return folder

    @cached_property
    def corpus(self) -> PreparedCorpus:
        """Prepared on demand, because a module needs the vocabularies' sizes before any Trainer runs."""
        return PreparedCorpus(self._prepared_folder)

    @property
    def langs(self) -> tuple[str, ...]:
        return self.corpus.langs

    @property
    def source_vocabulary(self) -> Vocabulary:
        return self.corpus.source_vocabulary

    @property
    def target_vocabulary(self) -> Vocabulary:
        return self.corpus.target_vocabulary

    @property
    def vocabularies(self) -> dict[str, Vocabulary]:
        return {"source": self.source_vocabulary, "target": self.target_vocabulary}

    def examples(self, split: str) -> Examples:
        if self._join == 1 or split == "test":
            return _SentencePairs(self.corpus, split, self._max_words)
        runs = _TrainingRuns if split == "train" else _ValidationRuns
        return runs(self.corpus, self._max_words, self._join)


class SyntheticDataModule(TranslationDataModule):
    """Sentences of a small grammar, `max_pairs` of them. It needs no download."""

    corpus_name = "synthetic"


class Multi30kDataModule(TranslationDataModule):
    """29,000 descriptions of photographs."""

    corpus_name = "multi30k"


class TatoebaDataModule(TranslationDataModule):
    """About 160,000 everyday pairs."""

    corpus_name = "tatoeba"


class NewsCommentaryDataModule(TranslationDataModule):
    """News Commentary v9, with newstest2013 and newstest2014."""

    corpus_name = "news-commentary"


class WMT14DataModule(TranslationDataModule):
    """WMT'14 English-French. The defaults follow Bahdanau et al.: 12M chosen pairs, and 30,000 words."""

    corpus_name = "wmt14"

    def __init__(
        self,
        folder: str | Path | None = None,
        *,
        vocabulary: Literal["words", "pieces"] = "words",
        vocabulary_size: int = 30_000,
        max_pairs: int | None = 12_000_000,
        selection: Literal["random", "cross-entropy"] = "cross-entropy",
        **options: Any,
    ) -> None:
        super().__init__(
            folder,
            vocabulary=vocabulary,
            vocabulary_size=vocabulary_size,
            max_pairs=max_pairs,
            selection=selection,
            **options,
        )
