import itertools
import math

import numpy as np
import pytest

from reproductions.scoring.bleu import bleu_from_statistics, bleu_statistics
from reproductions.tasks.phrase_based.nbest import (
    BASELINE_WEIGHTS,
    Candidate,
    Weights,
    combined_scores,
    oracle,
    rerank,
    tune_weights,
)

LISTS = [[Candidate("first", "", -1), Candidate("in between", "", -2), Candidate("last", "", -9)]]


def bleu(texts, references):
    return bleu_from_statistics(bleu_statistics(texts, references, "en").sum(0))


def noisy_lists(seed, sentences, candidates, scale=1.0):
    """The baseline's score says little about a candidate's errors, and the model's says much."""
    rng = np.random.default_rng(seed)
    lists, model_scores, references = [], [], []
    for _ in range(sentences):
        words = np.array([f"w{n}" for n in rng.integers(99, size=10)])
        wrong = rng.random((candidates, 10)) < 0.25
        scores = scale * rng.normal(-wrong.sum(1), 10)
        texts = [" ".join(np.where(row, "x", words)) for row in wrong]
        lists.append([Candidate(text, "", score) for text, score in zip(texts, scores, strict=True)])
        model_scores.append(rng.normal(-wrong.sum(1), 0.3).tolist())
        references.append(" ".join(words))
    return lists, model_scores, [references]


def test_the_even_average_can_choose_what_neither_would():
    model_scores = [[-9, -3, -1]]
    assert rerank(LISTS, model_scores) == ["in between"]
    assert rerank(LISTS, model_scores, BASELINE_WEIGHTS) == ["first"]
    assert combined_scores(LISTS, model_scores, Weights(1, 2, 10))[0].tolist() == [-9, 12, -1]


def test_an_impossible_candidate_loses_only_where_the_model_counts():
    model_scores = [[-math.inf, -3, -1]]
    assert rerank(LISTS, model_scores) == ["in between"]
    assert rerank(LISTS, model_scores, BASELINE_WEIGHTS) == ["first"]


@pytest.mark.parametrize(("scores", "message"), [([[0, 0]], "exactly one"), ([[0, math.nan, 0]], "NaN")])
def test_scores_that_do_not_fit_are_refused(scores, message):
    with pytest.raises(ValueError, match=message):
        rerank(LISTS, scores)


@pytest.mark.parametrize("scale", [0.1, 1, 10])
def test_tuned_weights_carry_over_to_new_sentences(scale):
    weights = tune_weights(*noisy_lists(0, 60, 8, scale), "en")
    lists, model_scores, references = noisy_lists(1, 60, 8, scale)
    untouched = bleu(rerank(lists, model_scores, BASELINE_WEIGHTS), references)
    assert bleu(rerank(lists, model_scores, weights), references) > untouched + 10


def test_tuning_never_ends_below_the_baseline():
    lists, model_scores, references = noisy_lists(0, 30, 8)
    misleading = [[-score for score in row] for row in model_scores]
    tuned = rerank(lists, misleading, tune_weights(lists, misleading, references, "en"))
    assert bleu(tuned, references) >= bleu(rerank(lists, misleading, BASELINE_WEIGHTS), references)


def test_the_oracle_equals_exhaustive_search_on_small_lists():
    lists, _, references = noisy_lists(2, 4, 3)
    best = max(bleu([c.text for c in choice], references) for choice in itertools.product(*lists))
    assert bleu(oracle(lists, references, "en"), references) == pytest.approx(best)
