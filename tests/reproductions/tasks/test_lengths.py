"""The measures of length, on outputs whose right values are known."""

import numpy as np
import pytest
import torch

from datamodules.digit_strings import WORDS, held_out
from datamodules.tokens import EOS
from lightning_modules.copier import CopierNetwork
from lightning_modules.settings import CopierSettings
from lightning_modules.stored.pipelines import Translator
from reproductions.jobs.job import with_dependencies
from reproductions.scoring.evidence import score_of
from reproductions.tasks.phrase_based.thot import Words
from reproductions.tasks.reverse_copy import gradient_norms
from reproductions.tasks.translation.analyses import ending_losses, nearest_pairs, preceding
from reproductions.tasks.translation.lengths import join_lines, joined_statistics
from reproductions.tasks.translation.scoring import Items
from tests.support.labs import lab_of

REFERENCES = [" ".join(f"w{line}x{word}" for word in range(8)) for line in range(12)]
ITEMS = Items(REFERENCES, [REFERENCES], "fr", "none")


def scores(outputs):
    return {key: score_of(rows.sum(0), key) for key, rows in joined_statistics(outputs, ITEMS).items()}


def test_a_system_that_ignores_length_keeps_all_though_joining_alone_changes_its_bleu():
    apart = [line.replace("x3", "wrong") for line in REFERENCES]
    found = scores({1: apart, 4: join_lines(apart, 4)})
    assert found["bleu_joined_4"] > found["bleu_joined_1"] + 5
    assert (found["kept_4"], found["length_ratio_4"]) == pytest.approx((100, 1))


def test_a_system_that_forgets_the_second_sentence_keeps_only_the_brevity_penalty():
    found = scores({1: REFERENCES, 2: REFERENCES[::2]})
    assert found["kept_2"] == pytest.approx(100 / np.e)
    assert found["length_ratio_2"] == pytest.approx(0.5)


def test_a_system_without_any_score_keeps_nothing():
    assert scores({1: ["no"] * 12, 2: ["no"] * 6})["kept_2"] == 0


def test_a_sentence_with_fewer_references_is_joined_with_its_first():
    others = [line.replace("x", "y") if n % 2 else None for n, line in enumerate(REFERENCES)]
    written = [other or line for other, line in zip(others, REFERENCES, strict=True)]
    counts = joined_statistics(
        {1: written, 2: join_lines(written, 2)}, ITEMS._replace(references=[REFERENCES, others])
    )
    assert score_of(counts["bleu_joined_2"].sum(0), "bleu_joined_2") == pytest.approx(100)


def test_the_nearest_training_pair_shares_the_most_words():
    pairs = [("A cat sleeps.", "1"), ("The dog runs home.", "2"), ("The dog runs far from his home.", "3")]
    assert nearest_pairs(["the dog runs", "A cat!"], pairs) == [pairs[1], pairs[0]]


def test_no_sentence_is_lost_in_joining():
    assert join_lines(list("abcde"), 2) == ["a b", "c d", "e"]


def test_a_prefix_is_made_of_the_sentences_before_and_never_of_the_sentence_itself():
    assert preceding(list("abcd"), 2) == ["c d", "d a", "a b", "b c"]


def test_an_ending_is_scored_without_its_prefix_and_whatever_its_batch():
    pipeline = Translator("builtin:en-fr")
    sources = pipeline.encode(["I am here. Where is the station?", "Go! It rains."])
    prefixes = [pipeline.target.encode(text) for text in ["Je suis ici.", "Va !"]]
    endings = [pipeline.target.encode(text) for text in ["Où est la gare ?", "Il pleut."]]
    network = pipeline.networks[0]
    counts = ending_losses(network, sources, prefixes, endings)
    for (loss, tokens), source, prefix, ending in zip(counts, sources[:2], prefixes, endings, strict=False):
        target = torch.tensor([[*prefix, *ending, EOS]])
        log_probs = network(torch.tensor([source]), torch.tensor([len(source)]), target)
        assert tokens == len(ending) + 1
        of_ending = log_probs.gather(2, target[..., None])[0, len(prefix) :]
        assert loss == pytest.approx(-of_ending.sum().item(), rel=1e-4)


def test_the_product_of_accuracies_counts_the_end_token():
    assert score_of(np.array([2112, 2400, 100]), "whole_predicted") == pytest.approx(100 * 0.88**25)


def test_the_phrase_based_system_reads_a_joined_sentence_as_its_parts():
    words = Words(["A dog sees a cat.", "A cat sees Tom."], "en")
    line = "A dog sees Tom. A cat sees a dog."
    assert words.split(line) == words.split("A dog sees Tom.") + words.split("A cat sees a dog.")
    assert words.join(words.split(line)) == line


def test_the_gradient_takes_no_path_that_is_cut():
    torch.manual_seed(0)
    network = CopierNetwork(WORDS, CopierSettings(embedding=4, hidden=6, attention=True)).eval()
    source = torch.from_numpy(held_out("valid", 5)[:3])
    assert all((norms > 0).all() for norms in gradient_norms(network, source).values())
    with torch.no_grad():
        network.combiner.weight[:, :6] = 0  # the columns that take the context
    norms = gradient_norms(network, source)
    assert not norms["attention"].any() and norms["recurrence"].all()


@pytest.mark.parametrize(
    ("settings", "dropout"),
    [([], 0), (["data.max_pairs=5000"], 0.3), (["data.max_pairs=5000", "model.dropout=0.1"], 0.1)],
)
def test_the_laptops_models_join_pairs_within_the_papers_limits(settings, dropout):
    lab = lab_of("bahdanau2015", "laptop", *settings)
    models = [job.settings for job in with_dependencies(lab.paper.design(lab).jobs()) if job.kind == "train"]
    assert sorted(model["training"]["max_words"] for model in models) == [30] * 6 + [50] * 7
    assert sorted(model.get("join", 1) for model in models) == [1] + [4] * 12  # one is the control
    assert {model["model"]["dropout"] for model in models} == {dropout}
