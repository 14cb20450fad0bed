"""Text that would give a plausible but wrong score is put right, whichever way it comes in."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules import corpora
from datamodules.corpora import (
    CorpusOptions,
    PreparedCorpus,
    TrainedOn,
    after_model,
    describe_corpus,
    open_corpus,
    prepare_corpus,
)
from datamodules.errors import DataError
from datamodules.text.tokenizers import Marks
from tests.support.corpora import CASES, PAIRS, as_tsv, numbered_pairs, read, save, save_aligned

WORDS = CorpusOptions("words")


def prepared(source, folder, options=WORDS, **given):
    prepare_corpus(source, options, folder, **given)
    return PreparedCorpus(folder)


def folder_of(path, **splits):
    for split, pairs in splits.items():
        save_aligned(path / split, pairs)
    return open_corpus([path])


@pytest.mark.parametrize(("case", "dropped"), [("overlap", 5), ("leak", 10)])
def test_held_out_sentences_are_dropped_from_training(case, dropped):
    source = open_corpus([CASES / case])
    facts = describe_corpus(source)
    assert (list(facts["sizes"].values()), facts["dropped"]) == ([40, 10, 10], {"also held out": dropped})
    assert source.content_key("pieces") != source.fingerprint


def test_a_corpus_that_needs_no_correction_keeps_its_key():
    source = open_corpus([CASES / "newstest"])
    assert source.content_key("pieces") == source.fingerprint
    assert not corpora.has_alternatives(source)


def test_case_and_punctuation_hide_no_overlap_even_from_a_drawn_split(tmp_path):
    train = [*numbered_pairs(40), ("DON’T go !", "Reste !")]
    source = folder_of(tmp_path, train=train, test=[("Don't go.", "Ne pars pas.")])
    facts = describe_corpus(source)
    assert (facts["sizes"], facts["dropped"]) == ({"train": 38, "valid": 2, "test": 1}, {"also held out": 1})


def test_a_corpus_that_is_its_own_test_set_is_refused():
    with pytest.raises(DataError, match="no usable train pairs .dropped: 24 also held out"):
        describe_corpus(open_corpus([CASES / "bengali-nfc"]))


def test_sizes_count_a_sources_translations_as_one_item():
    source = open_corpus([CASES / "alternatives"])
    assert describe_corpus(source)["sizes"]["test"] == 4 and corpora.has_alternatives(source)


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    """The folder of a model's vocabularies and hashes, and the sources that it was trained on."""
    root = tmp_path_factory.mktemp("parent")
    corpus = prepared(open_corpus(save_aligned(root / "all", numbered_pairs(400))), root / "prepared")
    (model := root / "model").mkdir()
    for path in corpus.folder.glob("*.vocab.json"):
        shutil.copy(path, model)
    TrainedOn([corpus.folder]).save(model)
    return model, set(corpus.text("train")[0])


def test_a_model_keeps_hashes_and_no_text(parent):
    model, trained = parent
    seen = TrainedOn([model])
    assert {source for source, _ in numbered_pairs(400) if source.upper() in seen} == trained
    assert b"pair" not in (model / "trained-on.npz").read_bytes()


@given(at=st.integers(0, 3000))
def test_damaged_hashes_are_refused(parent, tmp_path, at):
    save(tmp_path / "trained-on.npz", (parent[0] / "trained-on.npz").read_bytes()[:at])
    with pytest.raises(DataError, match="damaged"):
        TrainedOn([tmp_path])


def test_nothing_that_the_parent_was_trained_on_is_held_out(parent, tmp_path):
    model, trained = parent
    plain, options = open_corpus(save_aligned(tmp_path / "part", numbered_pairs(200))), CorpusOptions(seed=2)
    assert trained & set(prepared(plain, tmp_path / "plain", options).text("test")[0])
    source = after_model(plain, [model])
    corpus = prepared(source, tmp_path / "after", options, vocabularies_from=model)
    held_out = {*corpus.text("valid")[0], *corpus.text("test")[0]}
    assert len(held_out) >= 16 and not held_out & trained
    assert source.content_key("words") != plain.content_key("words")


def test_a_given_test_set_loses_what_the_parent_was_trained_on(parent, tmp_path):
    model, trained = parent
    old, new = [(source, "Voici.") for source in sorted(trained)[:5]], numbered_pairs(43, "new")
    facts = describe_corpus(
        after_model(folder_of(tmp_path / "a", train=new[3:], test=old + new[:3]), [model])
    )
    assert (facts["sizes"]["test"], facts["dropped"]) == (3, {"trained on before": 5})
    unrelated = folder_of(tmp_path / "b", train=new)
    assert after_model(unrelated, [model]) is unrelated
    with pytest.raises(DataError, match="trained on this whole corpus"):
        describe_corpus(after_model(folder_of(tmp_path / "c", train=old), [model]))


def test_swapped_languages_are_put_in_order(tmp_path):
    assert ("A neighbour paints the house.", "Un voisin peint la maison.") in read(
        CASES / "swapped/pairs.tsv"
    )
    assert read(*save_aligned(tmp_path / "a", PAIRS, ("1", "2"))[::-1]) == sorted(PAIRS)


def test_a_file_that_begins_with_its_shortest_sentences_is_put_in_order_too(tmp_path):
    pairs = [("Run!", "Cours !")] * 1500 + PAIRS * 100
    assert open_corpus([save(tmp_path / "fra.txt", as_tsv(pairs))], ("fr", "en")).parts[0].fields == (
        "1",
        "0",
    )


def test_a_test_set_too_small_to_tell_is_swapped_with_its_training_set(tmp_path):
    save(tmp_path / "train.tsv", as_tsv(pair[::-1] for pair in PAIRS))
    save(tmp_path / "test.tsv", "Bonsoir.\tGood evening.\n")
    assert read(tmp_path) == sorted([*PAIRS, ("Good evening.", "Bonsoir.")])


def test_a_swapped_test_set_is_refused():
    with pytest.raises(DataError, match="reads like fr to en"):
        corpora.read_test_set(CASES / "leak/test.fr", [CASES / "leak/test.en"], ("en", "fr"))


def test_a_corpus_and_a_test_set_lose_another_toolkits_marks():
    folder = CASES / "bpe/corpus"
    assert ("My neighbour washes the bicycle.", "Mon voisin lave le vélo.") in read(folder)
    assert (source := open_corpus([folder])).content_key("pieces") != source.fingerprint
    files = folder / "test.en", [folder / "test.fr"], ("en", "fr")
    assert (
        corpora.read_test_set(*files)[1][0][0] == "C'est le boulanger répare une table en bois chaque matin."
    )
    assert "@@" in corpora.read_test_set(*files, as_is=True)[0][0]


@pytest.mark.parametrize(
    "marked",
    [
        "<start> L'été est là. <end>",
        "startseq L'été est là. endseq",
        "L&apos; ét@@ é est là .",
        "▁L ' ét é ▁est ▁là . </s>",
        "[CLS] L'ét ##é est là. [SEP]",
        "L ' Ã©tÃ© Ġest ĠlÃł .",
        "L'ét é</w> est</w> là.</w>",
        "L'￭ été est là ￭.",
    ],
)
def test_marks_are_undone(marked):
    assert Marks.of([marked]).undo(marked, "fr") == "L'été est là."


def test_plain_and_merely_tokenised_text_have_no_marks():
    assert not Marks.of([side for pair in PAIRS for side in pair] + ["Press <start> to go on."])
    assert not Marks.of(["A dog runs ."])
    assert Marks.of(["A dog runs ."], "always").undo("A dog runs .", "en") == "A dog runs."


def test_words_that_a_parents_vocabulary_lacks_are_counted(tmp_path):
    base = prepared(open_corpus([CASES / "finetune-unk/base.tsv"]), tmp_path / "base")
    source = open_corpus([CASES / "finetune-unk/domain.tsv"])
    domain = prepared(source, tmp_path / "domain", vocabularies_from=base.folder)
    assert corpora.corpus_warnings(source, domain.info)[1].startswith("75%")
    assert corpora.corpus_warnings(source, prepare_corpus(source, WORDS, tmp_path / "anew")) == []
    assert len(corpora.unknown_test_warnings(*domain.text("test"), base.folder, "it")) == 2
    assert corpora.unknown_test_warnings(*base.text("test"), base.folder, "it") == []
