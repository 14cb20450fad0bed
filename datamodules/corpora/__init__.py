"""Parallel corpora: found or opened, cleaned, split, and encoded once. Cheap to import."""

from datamodules.corpora.describe import describe_corpus, estimate_pairs, estimate_words
from datamodules.corpora.named import CorpusFacts, corpus_facts, locate_corpus
from datamodules.corpora.overlap import TrainedOn
from datamodules.corpora.own import open_corpus
from datamodules.corpora.prepare import prepare_corpus
from datamodules.corpora.prepared import EncodedPairs, Item, PreparedCorpus
from datamodules.corpora.side_by_side import read_test_set
from datamodules.corpora.source import CorpusOptions, CorpusSource
from datamodules.corpora.synthetic import probe_sentences
from datamodules.corpora.warnings import corpus_warnings, test_set_warnings
from datamodules.corpora.words import plain_words
from datamodules.text.splits import SPLITS

__all__ = [
    "SPLITS",
    "CorpusFacts",
    "CorpusOptions",
    "CorpusSource",
    "EncodedPairs",
    "Item",
    "PreparedCorpus",
    "TrainedOn",
    "corpus_facts",
    "corpus_warnings",
    "describe_corpus",
    "estimate_pairs",
    "estimate_words",
    "locate_corpus",
    "open_corpus",
    "plain_words",
    "prepare_corpus",
    "probe_sentences",
    "read_test_set",
    "test_set_warnings",
]
