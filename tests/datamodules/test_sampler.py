from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.batching.sampler import BucketSampler
from datamodules.digit_strings import held_out
from datamodules.reverse_copy import training_strings


@st.composite
def samplers(draw):
    lengths = np.random.default_rng(draw(st.integers(0, 999))).integers(1, 300, (2, draw(st.integers(1, 90))))
    window = draw(st.none() | st.integers(1, 4))
    return BucketSampler(*lengths, draw(st.integers(1, 20)), window=window, seed=draw(st.integers(0, 9)))


@given(samplers(), st.integers(1, 8), st.integers(1, 3), st.integers(0, 2))
def test_ranks_take_equal_steps_and_see_every_pair_once_an_epoch(sampler, ranks, accumulate, epoch):
    steps = sampler.steps_per_epoch
    shares = [
        list(islice(sampler.shares(epoch * steps, rank, ranks, accumulate), steps * accumulate))
        for rank in range(ranks)
    ]
    for step, batch in enumerate(sampler.epoch(epoch)):
        parts = [share for own in shares for share in own[step * accumulate : (step + 1) * accumulate]]
        assert sorted(i for part in parts if not part.filler for i in part.indices) == sorted(batch)
        assert all(len(part.indices) for part in parts)
        assert {(part.sentences, part.tokens) for part in parts} == {
            (len(batch), (sampler.target_lengths[batch] + 1).sum())
        }
    assert sorted(np.concatenate(sampler.epoch(epoch))) == list(range(sampler.size))


@given(samplers(), st.integers(0, 40), st.integers(1, 3))
def test_resuming_at_any_step_continues_the_same_batches(sampler, step, accumulate):
    whole = islice(sampler.shares(0, 1, 2, accumulate), step * accumulate, None)
    for expected, resumed in islice(zip(whole, sampler.shares(step, 1, 2, accumulate), strict=False), 12):
        assert (list(resumed.indices), resumed[1:]) == (list(expected.indices), expected[1:])


def test_epochs_and_seeds_differ_and_a_seed_repeats():
    lengths = np.random.default_rng(0).integers(1, 9, (2, 200))
    order = [
        np.concatenate(BucketSampler(*lengths, 8, seed=seed).epoch(n)).tolist()
        for seed, n in ((1, 0), (1, 0), (1, 1), (2, 0))
    ]
    assert order[0] == order[1] and order[0] != order[2] and order[0] != order[3]


def test_padding_waste_is_measured_and_sorting_cuts_it():
    assert BucketSampler(np.array([1, 3]), np.array([2, 2]), 2).padding_waste() == pytest.approx(2 / 10)
    source = np.random.default_rng(0).integers(5, 40, 20_000)
    target = source + np.random.default_rng(1).integers(0, 5, 20_000)
    unsorted, windowed, whole = (
        BucketSampler(source, target, 32, window=w).padding_waste() for w in (1, 20, None)
    )
    assert whole < 0.02 < windowed < 0.1 < 0.3 < unsorted


def test_rows_restrict_the_pairs():
    lengths = np.arange(1, 11)
    assert sorted(np.concatenate(BucketSampler(lengths, lengths, 2, rows=np.array([1, 4, 7])).epoch(0))) == [
        1,
        4,
        7,
    ]


def test_no_held_out_string_is_trained_on():
    seen = {tuple(row) for row in training_strings(20_000, 4, seed=1)}
    assert len(seen) > 5000 and not seen & {
        tuple(row) for split in ("valid", "test") for row in held_out(split, 4)
    }
