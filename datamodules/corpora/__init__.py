"""Parallel corpora: found or opened, cleaned, split, and encoded once. Cheap to import."""

from datamodules.corpora.describe import corpus_warnings as corpus_warnings
from datamodules.corpora.describe import describe_corpus as describe_corpus
from datamodules.corpora.describe import estimate_pairs as estimate_pairs
from datamodules.corpora.describe import estimate_words as estimate_words
from datamodules.corpora.describe import unknown_test_warnings as unknown_test_warnings
from datamodules.corpora.named import CorpusFacts as CorpusFacts
from datamodules.corpora.named import corpus_facts as corpus_facts
from datamodules.corpora.named import locate_corpus as locate_corpus
from datamodules.corpora.overlap import TrainedOn as TrainedOn
from datamodules.corpora.own import after_model as after_model
from datamodules.corpora.own import has_alternatives as has_alternatives
from datamodules.corpora.own import open_corpus as open_corpus
from datamodules.corpora.prepare import prepare_corpus as prepare_corpus
from datamodules.corpora.prepared import EncodedPairs as EncodedPairs
from datamodules.corpora.prepared import Item as Item
from datamodules.corpora.prepared import PreparedCorpus as PreparedCorpus
from datamodules.corpora.side_by_side import read_test_set as read_test_set
from datamodules.corpora.source import CorpusOptions as CorpusOptions
from datamodules.corpora.source import CorpusSource as CorpusSource
from datamodules.corpora.synthetic import probe_sentences as probe_sentences
from datamodules.text.names import SPLITS as SPLITS
from datamodules.text.tokenizers import plain_words as plain_words
