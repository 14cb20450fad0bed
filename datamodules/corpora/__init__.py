"""Parallel corpora: found or opened, cleaned, split, and encoded once. Cheap to import."""

from datamodules.corpora.describe import (
    corpus_warnings,
    describe_corpus,
    estimate_pairs,
    estimate_words,
    unknown_test_warnings,
)
from datamodules.corpora.named import CorpusFacts, corpus_facts, locate_corpus
from datamodules.corpora.overlap import TrainedOn
from datamodules.corpora.own import after_model, has_alternatives, open_corpus
from datamodules.corpora.prepare import prepare_corpus
from datamodules.corpora.prepared import EncodedPairs, Item, PreparedCorpus
from datamodules.corpora.side_by_side import read_test_set
from datamodules.corpora.source import CorpusOptions, CorpusSource
from datamodules.corpora.synthetic import probe_sentences
from datamodules.corpora.warnings import test_set_warnings
from datamodules.text.names import SPLITS
from datamodules.text.tokenizers import plain_words

__all__ = [
    "SPLITS",
    "CorpusFacts",
    "CorpusOptions",
    "CorpusSource",
    "EncodedPairs",
    "Item",
    "PreparedCorpus",
    "TrainedOn",
    "after_model",
    "corpus_facts",
    "corpus_warnings",
    "describe_corpus",
    "estimate_pairs",
    "estimate_words",
    "has_alternatives",
    "locate_corpus",
    "open_corpus",
    "plain_words",
    "prepare_corpus",
    "probe_sentences",
    "read_test_set",
    "test_set_warnings",
    "unknown_test_warnings",
]
