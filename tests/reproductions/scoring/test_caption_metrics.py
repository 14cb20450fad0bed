import json
import shutil
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.captions import ptb_tokenize
from datamodules.errors import DataError
from reproductions.errors import RunError
from reproductions.scoring.captions import (
    human_scores,
    item_statistics,
    meteor,
    score_captions,
    write_submission,
)

PUBLISHED = {"bleu1": 57.9, "bleu2": 40.4, "bleu3": 27.9, "bleu4": 19.1, "rouge_l": 39.6, "cider": 60.0}


@pytest.fixture(scope="module")
def example(real_data):
    """The official scorer's own example, in order of image id."""

    def read(name):
        content = json.loads((real_data / "coco-metrics" / f"{name}.json").read_bytes())
        entries = content["annotations"] if isinstance(content, dict) else content
        return sorted(entries, key=lambda entry: entry["image_id"])

    references = {}
    for entry in read("captions_val2014_fakecap_references"):
        references.setdefault(entry["image_id"], []).append(entry["caption"])
    return {
        "hypotheses": [entry["caption"] for entry in read("captions_val2014_fakecap_results")],
        "references": list(references.values()),
        "tokenised": read("fakecap_ptb_tokenized"),
        "per_image": read("fakecap_scores_per_image"),
    }


def test_raw_text_gives_the_published_scores(example):
    assert score_captions(example["hypotheses"], example["references"]) == pytest.approx(PUBLISHED, abs=0.05)


def test_every_image_gets_the_official_cider(example):
    official = [100 * entry["CIDEr"] for entry in example["per_image"]]
    cider = item_statistics(example["hypotheses"], example["references"])["cider"][:, 0]
    assert cider == pytest.approx(official, abs=1e-6)


def test_every_reference_gets_the_official_tokens(example):
    ours = [sorted(" ".join(ptb_tokenize(text)) for text in group) for group in example["references"]]
    assert ours == [sorted(entry["references"]) for entry in example["tokenised"]]


def test_meteor_is_the_published_one(example):
    pytest.importorskip("pycocoevalcap")
    if not shutil.which("java"):
        pytest.skip("METEOR needs Java")
    assert meteor(example["hypotheses"], example["references"]) == pytest.approx(19.5, abs=0.05)


def test_meteor_is_absent_without_java(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert meteor(["a dog"], [["a dog"]]) is None


@pytest.mark.parametrize(
    ("script", "cause"), [("echo no heap >&2; exit 1", "no heap"), ("exec sleep 30", "timed out")]
)
def test_a_java_that_fails_or_hangs_is_an_error_with_its_cause(script, cause, monkeypatch, tmp_path):
    java = tmp_path / "java"
    java.write_text(f"#!/bin/sh\n{script}\n")
    java.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr("reproductions.scoring.captions._meteor_jar", lambda: tmp_path / "meteor.jar")
    monkeypatch.setattr("reproductions.scoring.captions._START_SECONDS", 0.2 if cause == "timed out" else 60)
    with pytest.raises(RunError, match=cause):
        meteor(["a dog"], [["a dog"]])


sentences = st.lists(st.sampled_from(["a", "dog", "cat", "runs"]), min_size=1, max_size=9).map(" ".join)


@given(st.lists(st.tuples(sentences, st.lists(sentences, min_size=1, max_size=5)), min_size=1, max_size=6))
def test_scores_equal_pycocoevalcaps(images):
    pytest.importorskip("pycocoevalcap")
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge

    # The official BLEU adds tiny constants, which show only while some order has no match.
    images = [*images, ("one red bus stops here", ["one red bus stops here"])]
    hypotheses, references = zip(*images, strict=True)
    arguments = dict(enumerate(references)), {image: [text] for image, text in enumerate(hypotheses)}
    official = [
        *Bleu(4).compute_score(*arguments, verbose=0)[0],
        Rouge().compute_score(*arguments)[0],
        Cider().compute_score(*arguments)[0],
    ]
    scores = score_captions(hypotheses, references)
    assert [scores[name] / 100 for name in PUBLISHED] == pytest.approx(official, abs=1e-6)


def test_perfect_and_empty_captions_bound_the_scores():
    references = [["A dog runs very fast."], ["Two cats sleep on chairs!"]]
    perfect = score_captions(["a dog runs very fast", "two cats sleep on chairs"], references)
    assert perfect == pytest.approx({**dict.fromkeys(PUBLISHED, 100), "cider": 1000})
    assert score_captions(["", "..."], references) == dict.fromkeys(PUBLISHED, 0)


def test_of_two_equally_close_references_the_shorter_sets_the_brevity_penalty():
    assert score_captions(["a b c"], [["a b c d", "a b"]])["bleu1"] == 100


@pytest.mark.parametrize(
    ("hypotheses", "references"), [([], []), (["a", "b"], [["a"]]), (["a"], ["a dog"]), (["a"], [[]])]
)
def test_misaligned_references_are_refused(hypotheses, references):
    with pytest.raises(DataError, match="reference"):
        score_captions(hypotheses, references)


def test_a_person_is_never_scored_against_their_own_caption():
    assert human_scores([["red bus", "green tree"], ["one cat", "two dogs"]]) == dict.fromkeys(PUBLISHED, 0)
    assert human_scores([["only one"]]) == {}


def test_human_bleu_gains_what_a_system_gains_from_the_missing_reference():
    references = [["a b c d", "a b e f"], ["g h i j", "g h k l"]]
    plain, corrected = human_scores(references), human_scores(references, ["a b c d", "g h i j"])
    assert plain["bleu1"] == pytest.approx(50)
    assert corrected["bleu1"] == pytest.approx(50 + 100 - fmean([100, 50]))
    assert corrected["cider"] == plain["cider"]


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("A dog's toy.", "a dog 's toy"),
        ("It isn’t “red”, is it?", "it is n't red is it"),
        ("A black-and-white cat -- asleep...", "a black-and-white cat asleep"),
        ("Mr. Lee paid $1,000.50 at 10:30", "mr. lee paid $ 1,000.50 at 10:30"),
        ("A bus (red) cannot\nstop", "a bus -lrb- red -rrb- can not stop"),
        ("Un café près de l'église", "un café près de l'église"),
        ("बिल्ली सो रही है", "बिल्ली सो रही है"),
    ],
)
def test_tokens(text, tokens):
    assert ptb_tokenize(text) == tokens.split()


@given(st.text() | st.text("aAn't.,-/@:( 1$"))
def test_any_text_gives_lowercase_tokens_without_spaces(text):
    assert all(token.split() == [token.lower()] for token in ptb_tokenize(text))


def test_cocos_tools_read_a_submission(tmp_path):
    coco = pytest.importorskip("pycocotools.coco").COCO()
    coco.dataset = {"info": {}, "images": [{"id": 7}, {"id": 42}]}
    coco.createIndex()
    write_submission(tmp_path / "new" / "results.json", [42, 7], ["un café", "a dog"])
    results = coco.loadRes(str(tmp_path / "new" / "results.json"))
    assert {image: found[0]["caption"] for image, found in results.imgToAnns.items()} == {
        42: "un café",
        7: "a dog",
    }


def test_a_submission_has_one_caption_an_image(tmp_path):
    with pytest.raises(DataError, match="one caption for each"):
        write_submission(tmp_path / "results.json", [7, 7], ["a", "b"])
    assert not list(tmp_path.iterdir())
