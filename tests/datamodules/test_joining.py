from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules import TranslationDataModule
from datamodules.batching.sampler import EMPTY, BucketSampler, JoiningSampler, draw_runs
from datamodules.corpora import PreparedCorpus
from datamodules.reverse_copy import ReverseCopyDataModule
from datamodules.tokens import EOS
from tests.support.tiny_corpus import prepare


@st.composite
def joinings(draw):
    lengths = np.random.default_rng(draw(st.integers(0, 999))).integers(1, 20, (draw(st.integers(1, 60)), 2))
    return lengths, draw(st.integers(2, 5)), draw(st.none() | st.integers(20, 60))


@given(joinings(), st.integers(0, 9))
def test_every_pair_begins_one_run_and_no_run_passes_the_limit(joining, seed):
    lengths, most, limit = joining
    runs = draw_runs(np.arange(len(lengths)), most, lengths, limit, np.random.default_rng(seed))
    assert sorted(runs[:, 0]) == list(range(len(lengths)))
    for run in runs:
        pairs = run[run != EMPTY]
        assert list(run[: len(pairs)]) == list(pairs)
        assert limit is None or lengths[pairs].sum(axis=0).max() <= limit


@given(joinings(), st.integers(1, 9), st.integers(0, 30), st.integers(1, 3))
def test_a_resumed_sampler_goes_on_with_the_same_runs(joining, batch_size, step, ranks):
    lengths, most, limit = joining
    sampler = JoiningSampler(BucketSampler(*lengths.T, batch_size), most, lengths, limit)
    whole = next(islice(sampler.shares(), step, None))
    parts = [next(sampler.shares(step, rank, ranks)) for rank in range(ranks)]
    shared_out = [tuple(run) for part in parts if not part.filler for run in part.indices]
    assert sorted(shared_out) == sorted(tuple(run) for run in whole.indices)
    assert whole.tokens == lengths[whole.indices[whole.indices != EMPTY], 1].sum() + len(whole.indices)


def test_runs_have_every_size_equally_often_and_change_with_the_epoch():
    lengths = np.ones((4000, 2), dtype=int)
    sampler = JoiningSampler(BucketSampler(*lengths.T, 50), 4, lengths, None)
    first, second = (np.concatenate(sampler.epoch(number)) for number in (0, 1))
    assert np.bincount((first != EMPTY).sum(axis=1))[1:] == pytest.approx([1000] * 4, rel=0.1)
    long_runs = [{tuple(run) for run in runs if run[1] != EMPTY} for runs in (first, second)]
    assert len(long_runs[0] & long_runs[1]) < 5


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("joined"))


def sentences_of(batch, data):
    targets = [[] for _ in batch.lengths]
    for position, word in zip(batch.positions.tolist(), batch.targets.tolist(), strict=True):
        if word != EOS:
            targets[position % len(targets)].append(word)
    for ids, length, target in zip(batch.source.tolist(), batch.lengths, targets, strict=True):
        yield data.source_vocabulary.decode(ids[:length]), data.target_vocabulary.decode(target)


def test_a_run_joins_the_same_pairs_on_both_sides_within_the_limit(prepared):
    data = TranslationDataModule(prepared, batch_size=8, join=3, max_words=14)
    pairs = [pair for batch in data.train_dataloader() for pair in sentences_of(batch, data)]
    assert len(pairs) == 48
    assert all(target.split() == [word + "o" for word in source.split()] for source, target in pairs)
    assert 12 < max(len(source.split()) for source, _ in pairs) <= 14


def test_validation_is_joined_too_and_the_test_set_is_not(prepared):
    data = TranslationDataModule(prepared, batch_size=8, join=3)
    (batch,) = data.val_dataloader()
    assert [[target] for _, target in sentences_of(batch, data)] == batch.references
    assert batch.lengths.max() > 6
    (batch,) = data.test_dataloader()
    assert sorted(sentences_of(batch, data)) == sorted(PreparedCorpus(prepared).iter_text("test"))


def test_strings_of_mixed_lengths_are_each_reversed():
    data = ReverseCopyDataModule(9, examples=60, batch_size=16, shortest=4)
    lengths = []
    for batch in data.train_dataloader():
        lengths += batch.lengths.tolist()
        for row, length in enumerate(batch.lengths):
            assert batch.previous[1 : length + 1, row].tolist() == batch.source[row, :length].flip(0).tolist()
    assert np.bincount(lengths)[4:].tolist() == [10] * 6
