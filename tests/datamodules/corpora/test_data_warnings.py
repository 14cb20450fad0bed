"""Text that would give a plausible but wrong score gets a warning, whichever way it comes in."""

from pathlib import Path

import pytest

from datamodules import corpora
from datamodules.corpora import CorpusOptions, PreparedCorpus, corpus_warnings, open_corpus, prepare_corpus
from datamodules.corpora.prepared import stored_overlap
from datamodules.text.checks import mark_warnings
from tests.support.corpora import numbered_pairs, save_aligned

CASES = Path(__file__).parents[2] / "cases"
WORDS = CorpusOptions("words")


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """A prepared corpus, whose folder also serves as that of a model's vocabularies."""
    folder = tmp_path_factory.mktemp("base")
    prepare_corpus(open_corpus([CASES / "finetune-unk/base.tsv"]), WORDS, folder)
    return PreparedCorpus(folder)


def warnings_for(base, sources, targets):
    return corpora.test_set_warnings(sources, [targets], base.langs, model=base.folder, corpus=base)


def test_going_on_from_a_model_with_new_words(base, tmp_path):
    source = open_corpus([CASES / "finetune-unk/domain.tsv"])
    warnings = corpus_warnings(source, prepare_corpus(source, WORDS, tmp_path, vocabularies_from=base.folder))
    assert warnings[1].startswith("75% of the target tokens in training are unknown words")
    assert corpus_warnings(source, prepare_corpus(source, WORDS, tmp_path)) == []


@pytest.mark.parametrize(("shared", "warned"), [(1, False), (11, True)])
def test_overlap_is_told_only_where_a_score_could_move(tmp_path, shared, warned):
    train = numbered_pairs(20)
    splits = {
        "train": train,
        "valid": train[:shared] + numbered_pairs(1000, "a"),
        "test": numbered_pairs(5, "b"),
    }
    for split, pairs in splits.items():
        save_aligned(tmp_path / "text" / split, pairs)
    source = open_corpus([tmp_path / "text"])
    info = prepare_corpus(source, WORDS, tmp_path / "out") | stored_overlap(tmp_path / "out")
    assert info["also_in_training"]["valid"] == shared
    assert len(corpus_warnings(source, info)) == warned


def test_a_corpus_whose_files_are_in_the_wrong_order(base, tmp_path):
    paths = save_aligned(tmp_path / "text", list(base.iter_text("train")), ("1", "2"))
    assert corpora.describe_corpus(open_corpus(paths, ("en", "fr")))["warnings"] == []
    (warning,) = corpora.describe_corpus(open_corpus(paths[::-1], ("en", "fr")))["warnings"]
    assert "languages swapped" in warning


def test_a_models_own_test_set_gets_no_warning(base):
    assert warnings_for(base, *base.text("test")) == []


def test_a_test_set_that_was_trained_on(base):
    sources, targets = (side[:54] for side in base.text("train"))
    sources = [*map(str.upper, sources[:4]), *sources[4:], *["My neighbour."] * 6]
    (warning,) = warnings_for(base, sources, targets + ["Mon voisin."] * 6)
    assert warning.startswith("54 of the 60 test sentences also occur in the training data of the model")


def test_a_swapped_test_set(base):
    swapped, *unknown = warnings_for(base, *base.text("train")[::-1])
    assert "should go from en to fr" in swapped
    assert len(unknown) == 2 and all("unknown words" in warning for warning in unknown)


def test_a_test_set_with_subword_marks_and_no_model_at_hand():
    folder = CASES / "bpe/corpus"
    texts = corpora.read_test_set(folder / "test.en", [folder / "test.fr"])
    assert sum("(@@, from BPE)" in warning for warning in corpora.test_set_warnings(*texts, [])) == 2


@pytest.mark.parametrize(
    "markers", [("<start>", "<end>"), ("<s>", "</s>"), ("startseq", "endseq"), ("[CLS]", "[SEP]")]
)
def test_sentence_markers_are_named(markers):
    (warning,) = mark_warnings("Text", [" a dog runs ".join(markers)])
    assert f"sentence markers ({' and '.join(markers)})" in warning
    assert mark_warnings("Text", ["Start at the end.", "Press <start> to go on."]) == []
