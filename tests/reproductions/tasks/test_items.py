from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datamodules import TranslationDataModule
from reproductions.jobs import files
from reproductions.jobs.job import JobContext
from reproductions.tasks.translation import analyses, jobs, scoring
from tests.support.labs import lab_of
from tests.support.tiny_corpus import write_corpus

sentences = st.lists(st.lists(st.sampled_from("abcd"), max_size=4), max_size=6)


def edits(first, second):
    if not first or not second:
        return len(first) + len(second)
    changed = edits(first[1:], second[1:]) + (first[0] != second[0])
    return min(changed, edits(first[1:], second) + 1, edits(first, second[1:]) + 1)


@settings(derandomize=True, max_examples=200)
@given(sentences, sentences)
def test_a_novel_source_is_more_than_one_edit_from_every_training_source(held_out, training):
    expected = [all(edits(words, seen) > 1 for seen in training) for words in held_out]
    assert jobs.novel(held_out, training) == expected


def test_any_one_of_a_sources_translations_scores_100(tmp_path):
    text = write_corpus(tmp_path / "text")
    (text / "test.tsv").write_text(
        "x y z w\txo yo zo wo\nz z y y x\tzo zo yo yo xo\nx y z w\two zo yo xo xo\n"
    )
    TranslationDataModule.from_files([text], tmp_path / "data", langs=("en", "fr"), vocabulary="words")
    inputs = {"data": tmp_path / "data", "items": tmp_path}
    facts = jobs.sentences(JobContext(tmp_path, {"split": "test", "grouped": True}, inputs=inputs))
    assert (facts["words"], facts["novel"]) == ([4, 5], [True, True])
    context = JobContext(tmp_path, inputs=inputs, input_results={"items": facts})
    for first in ("xo yo zo wo", "wo zo yo xo xo"):
        scores = scoring.evaluate(context, [first, "zo zo yo yo xo"])["scores"]
        assert [scores[key] for key in ("bleu", "bleu_tokenized", "chrf")] == pytest.approx([100] * 3)


@pytest.mark.parametrize(("corpus", "moves"), [("tatoeba", True), ("multi30k", False), ("synthetic", False)])
def test_only_grouped_items_have_another_key(corpus, moves):
    items = lab_of("sutskever2014", "demo", f"data.corpus={corpus}").items
    assert (items.settings != {"split": "test"}) == moves


def test_memorisation_tells_a_copy_that_is_wrong_from_one_that_is_right(tmp_path, monkeypatch):
    training = {"a b c d": "p q r s", "e f g h": "t u v w", "a long one that was left out": "x y z y"}
    pairs = [*training.items(), ("a b c d", "s r q p")]
    corpus = SimpleNamespace(
        iter_text=lambda split: iter(pairs),
        training_lengths=lambda: np.array([len(source.split()) for source, _ in pairs]),
        langs=("en", "fr"),
        tokenized=False,
    )
    # It gives a source's second translation, which is as right as its first.
    translator = SimpleNamespace(encode=list, search=lambda sources, *_: sources, text=dict(pairs).get)
    held_out = scoring.Items(["e f g i", "b c d", "k", "l"], [["t u v", "p q r s", "m", "n"]], "fr", None)
    files.write_lines(tmp_path / files.HYPOTHESES, ["t u v w", "p q r s", "x y z y", "n"])
    monkeypatch.setattr(analyses, "PreparedCorpus", lambda folder: corpus)
    monkeypatch.setattr(analyses, "translator_of", lambda context: translator)
    monkeypatch.setattr(analyses, "read_items", lambda inputs: held_out)
    inputs, results = {"data": tmp_path, "output": tmp_path}, {"model-0": {"max_words": 4}}
    found = analyses.memorisation(JobContext(tmp_path, {"memorisation": {}}, {}, inputs, results))
    assert found["scores"] == pytest.approx(
        {"bleu_training": 100, "copied": 50, "references_copied": 25, "misremembered": 25}
    )
    assert list(found["examples"][0].values()) == ["e f g i", "t u v w", "e f g h", "t u v w"]
