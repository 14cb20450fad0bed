import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.text.names import checked_langs, file_label, label_of, language_in_name, language_of

SPELLINGS = {
    "fr": ["fr", "FR", "fra", "fre", "French", "fr-CA", "fr_FR", "fra_Latn"],
    "ar": ["ara", "arb_Arab"],
    "zh": ["cmn", "zho_Hant", "zh-TW"],
    "tl": ["tl", "tgl"],
    "ceb": ["ceb_Latn"],
}


@pytest.mark.parametrize("language", SPELLINGS)
def test_every_spelling_gives_one_language_as_a_tag_a_column_and_a_file(language):
    for tag in SPELLINGS[language]:
        name, label = file_label(f"train.{tag}", None)
        found = [tag, label, label_of(tag, None), language_in_name(f"ref.{tag}.txt")]
        assert (name, set(map(language_of, found))) == ("train", {language}), tag


@pytest.mark.parametrize(
    ("name", "language"),
    [
        ("talks.id-ja.id", "id"),
        ("test.en-fr", "fr"),
        ("newstest2014.en-de.de.ref0", "de"),
        ("fra_Latn.devtest", "fr"),
        ("ref.pt-br", "pt"),
        ("ref.src.bak", None),
    ],
)
def test_the_language_of_a_references_name(name, language):
    assert language_in_name(name) == language


@pytest.mark.parametrize(
    "name", ["train.en-fr", "train.EN-FR", "train.bak", "train.run", "test_2016", "en_test"]
)
def test_a_pair_or_another_word_is_not_a_long_tag(name):
    assert file_label(name, None) == (("test", "en") if name == "en_test" else None)


def test_tags_that_are_in_jobs_keys_keep_their_spelling():
    assert checked_langs(["eng_Latn", "pt-BR"]) == ("eng-latn", "pt-br")
    assert checked_langs(["src", "fil"]) == ("src", "fil")
    assert checked_langs(["English", "nob"]) == ("en", "no")


@given(st.lists(st.sampled_from(["en", "fra", "Latn", "US", "x", "und", "é", "419", *"._- "])).map("".join))
def test_no_name_crashes_the_parsers(name):
    assert language_of(language_of(name)) == language_of(name)
    for langs in None, ("en-us", "fr"):
        assert (file_label(name, langs) or ("", "en"))[1]
        assert label_of(name, langs) != ""
    assert language_in_name(name) in (None, "en", "fr")
