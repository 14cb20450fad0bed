"""Parallel corpora: found or opened, cleaned, split, and encoded once. Cheap to import."""

from datamodules._corpora._describe import corpus_warnings, describe_corpus, estimate_pairs
from datamodules._corpora._named import CorpusFacts, corpus_facts, locate_corpus
from datamodules._corpora._own import open_corpus
from datamodules._corpora._prepare import prepare_corpus
from datamodules._corpora._prepared import EncodedPairs, PreparedCorpus
from datamodules._corpora._source import SPLITS, CorpusOptions, CorpusSource
from datamodules._corpora._synthetic import probe_sentences
from datamodules._corpora._words import plain_words

__all__ = [
    "SPLITS",
    "CorpusFacts",
    "CorpusOptions",
    "CorpusSource",
    "EncodedPairs",
    "PreparedCorpus",
    "corpus_facts",
    "corpus_warnings",
    "describe_corpus",
    "estimate_pairs",
    "locate_corpus",
    "open_corpus",
    "plain_words",
    "prepare_corpus",
    "probe_sentences",
]
