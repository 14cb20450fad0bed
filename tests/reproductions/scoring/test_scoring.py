import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.metrics import BLEU

from reproductions.errors import UsageError
from reproductions.scoring.bleu import (
    SMOOTHINGS,
    _counts,
    as_published,
    bleu_from_statistics,
    bleu_statistics,
    candidate_statistics,
    score_with_statistics,
    tokenizer_for,
)
from tests.support.scores import score_translations

CAT = "le chat noir s’est assis sur le tapis"


def lines(path):
    return path.read_bytes().decode().removesuffix("\n").split("\n")


@pytest.mark.parametrize(
    ("hypothesis", "expected"),
    [
        (CAT, 100.0),
        ("le chat noir est assis sur le tapis", 50.0),
        ("le chat noir s’est", 36.8),
        ("un chat noir était assis sur un tapis", 0.0),
    ],
)
def test_the_lectures_worked_examples(hypothesis, expected):
    scores, _ = score_with_statistics([hypothesis], [[CAT]], "fr", tokenize="none", smooth="none")
    assert round(scores.bleu, 1) == round(scores.bleu_tokenized, 1) == expected


def test_the_nine_published_scores(real_data):
    folder = real_data / "wmt14-outputs"
    references = [lines(folder / "newstest2014.fr")]
    systems = list(csv.DictReader(lines(folder / "scores.tsv"), delimiter="\t"))
    assert len(systems) == 9
    for system in systems:
        counts = _counts(BLEU(), lines(folder / system["file"]), references, as_published)
        bleu = bleu_from_statistics(counts.sum(0))
        published = system["published_bleu_cased"]
        digits = len(published.partition(".")[2])
        assert round(float(bleu), digits) == float(published)


def test_one_perfect_and_one_wrong_sentence_score_fifty():
    scores = score_translations(["a b c d e", "v w x y z"], [["a b c d e", "f g h i j"]], "en")
    assert scores.bleu == pytest.approx(50)
    assert scores.bleu_tokenized == pytest.approx(50)
    assert scores.length_ratio == 1


@pytest.mark.parametrize("score", [score_translations, bleu_statistics])
@pytest.mark.parametrize(
    ("hypotheses", "references", "message"),
    [
        (["a", "b"], [["a"], ["b"]], "2 translations, but reference set 1 has 1"),
        (["a"], [["a"], ["a", "b"]], "1 translations, but reference set 2 has 2"),
        (["a"], ["a"], "one list of sentences"),
        (["a"], [], "one list of sentences"),
        ([], [[]], "no sentences"),
    ],
)
def test_layouts_that_would_drop_sentences_are_refused(score, hypotheses, references, message):
    with pytest.raises(UsageError, match=message):
        score(hypotheses, references, "en")


@pytest.mark.parametrize("hypothesis", ["<unk> <unk> <unk> <unk> <unk>", "⁇ ⁇ ⁇ ⁇", ""])
def test_unknown_words_and_silence_score_zero(hypothesis):
    scores = score_translations([hypothesis], [[CAT]], "fr")
    assert scores.bleu == scores.bleu_tokenized == 0


def test_a_blank_reference_does_not_lift_the_brevity_penalty():
    long = "a b c d e f g h i j"
    padded = score_translations(["a b c d"], [[long], [" "]], "en")
    assert round(padded.bleu, 1) == round(padded.bleu_tokenized, 1) == 22.3
    assert bleu_statistics(["a b c d", "x"], [[long, ""], ["", ""]], "en")[:, 1].tolist() == [10, 0]


def test_the_shorter_of_two_equally_close_references_counts():
    assert bleu_statistics(["a b c d e"], [["a b c d e f"], ["a b c d"]], "en")[0, 1] == 4


def test_the_papers_bleu_splits_french_elisions_and_keeps_hyphens():
    hypothesis, reference = "L'homme d'ici voit l'arc-en-ciel bleu.", "L'homme d'ici voit l'arc-en-ciel gris."
    by_hand = BLEU(tokenize="none", smooth_method="none").corpus_score(
        ["L' homme d' ici voit l' arc-en-ciel bleu ."], [["L' homme d' ici voit l' arc-en-ciel gris ."]]
    )
    scores = score_translations([hypothesis], [[reference]], "fr-CA")
    assert scores.bleu_tokenized == pytest.approx(by_hand.score)
    assert scores.bleu_tokenized > scores.bleu


def test_the_sacrebleu_command_agrees(tmp_path):
    hypotheses = ["Le chat s'est assis, hier.", "", "Un <unk> dort sur le tapis."]
    references = ["Le chat s'est assis hier.", "Bonjour\xa0!", "Un chien dort sur le tapis."]
    for name, text in (("hyp", hypotheses), ("ref", references)):
        (tmp_path / name).write_text("\n".join(text) + "\n", encoding="utf-8")
    command = [sys.executable, "-m", "sacrebleu", "ref", "-i", "hyp", "-m", "bleu", "chrf", "-w", "6"]
    bleu, chrf = json.loads(subprocess.check_output(command, cwd=tmp_path))
    scores = score_translations(hypotheses, [references], "fr")
    assert (scores.bleu, scores.chrf) == pytest.approx((bleu["score"], chrf["score"]), abs=1e-5)
    assert scores.signature == bleu["signature"]


sentence = st.lists(st.sampled_from("abc"), max_size=7).map(" ".join)


@pytest.mark.parametrize("smooth", SMOOTHINGS)
@given(pairs=st.lists(st.tuples(sentence, sentence), min_size=1, max_size=4))
def test_vectorised_bleu_equals_sacrebleu(smooth, pairs):
    hypotheses, references = map(list, zip(*pairs, strict=True))
    statistics = bleu_statistics(hypotheses, [references], "en")
    metric = BLEU(smooth_method=smooth)
    expected = [metric.corpus_score([h], [[r]]).score for h, r in pairs]
    expected.append(metric.corpus_score(hypotheses, [references]).score)
    sums = np.vstack([statistics, statistics.sum(0)])
    assert bleu_from_statistics(sums, smooth) == pytest.approx(expected, abs=1e-9)


def test_candidates_get_the_statistics_of_single_hypotheses():
    first, second = candidate_statistics([["a b", "a c d"], []], [["a b d", "x"]], "en")
    assert first.tolist() == bleu_statistics(["a b", "a c d"], [["a b d"] * 2], "en").tolist()
    assert second.shape == (0, 10)


@pytest.mark.parametrize(
    ("lang", "text", "expected"),
    [
        ("fr", "Un chat.", "13a"),
        ("ru", "Кошка спит.", "13a"),
        ("ar", "هل أنت بخير؟", "intl"),
        ("ta", "வணக்கம்", "intl"),
        ("zh_CN", "猫在睡觉。", "zh"),
        ("ja", "東京都庁舎前の猫。", "char"),
        ("th", "แมวนอนหลับ", "char"),
        ("en", "123", "13a"),
    ],
)
def test_language_and_script_choose_the_same_tokeniser(lang, text, expected):
    assert tokenizer_for(lang, [[text]]) == tokenizer_for(None, [[text]]) == expected


def test_arabic_punctuation_and_chinese_characters_are_tokens():
    assert bleu_statistics(["هل أنت بخير"], [["هل أنت بخير؟"]], "ar")[0, :3].tolist() == [3, 4, 3]
    scores = score_translations(["猫在垫子上睡觉"], [["猫在垫子上休息"]], "zh")
    assert scores.bleu == pytest.approx(scores.bleu_tokenized)
    assert scores.bleu > 50


@pytest.mark.parametrize("unseen", ["e\u0301", "é\xad", "é\u200f", "\u200bé", "\ufeffé"])
def test_a_run_loses_nothing_to_what_cleaning_keeps_from_its_models(unseen):
    scores = score_translations(["Un été à la mer."], [[f"Un {unseen}té à\xa0la mer."]], "fr")
    assert (scores.bleu, scores.bleu_tokenized, scores.chrf) == pytest.approx((100, 100, 100))
