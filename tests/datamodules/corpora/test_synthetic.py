import re

import pytest

from datamodules.corpora import SPLITS, describe_corpus, locate_corpus, plain_words, probe_sentences
from datamodules.corpora.readers import read_part
from datamodules.errors import DataError


@pytest.fixture(scope="module")
def splits():
    source = locate_corpus("synthetic", ("en", "fr"), 8000)
    return {part.split: list(read_part(part, source)) for part in source.parts}


@pytest.fixture(scope="module")
def pairs(splits):
    return [pair for split in SPLITS for pair in splits[split]]


def test_it_is_labelled_and_the_same_everywhere():
    facts = describe_corpus(locate_corpus("synthetic", ("en", "fr"), 200))
    assert facts["synthetic"]
    assert "synthetic" in facts["name"]
    # A change here needs a new _synthetic._VERSION, or stored models would be reused for other text.
    assert facts["sha256"][:16] == "86cf42d9e57109fa"


def test_splits_share_no_sentence(splits):
    train, valid, test = ({english for english, _ in splits[split]} for split in SPLITS)
    assert (len(valid), len(test)) == (300, 500)
    assert not (train & valid or train & test or valid & test)


def test_lengths_run_from_4_to_40_words(pairs):
    lengths = {len(side.split()) for pair in pairs for side in pair}
    assert (min(lengths), max(lengths)) == (4, 40)


def test_each_sentence_has_one_translation(pairs):
    assert len(dict(pairs)) == len(set(pairs))


@pytest.mark.parametrize(
    ("english", "french"),
    [
        (r"the white cows", r"les vaches blanches"),
        (r"\ba little car\b", r"(une|pas de) petite voiture"),
        (r"the old man\b", r"le vieil homme"),
        (r"the ladder\b", r"l'échelle"),
        (r"^the women have arrived", r"^les femmes sont arrivées"),
        (r"^\w+ has not slept", r"n'a pas dormi"),
        (r"does not see an? ", r"ne voit pas d(e |')"),
        (r"the (cars|cows|ladders) that (the )?\w+ has (seen|found|bought)", r"a (vu|trouvé|acheté)es"),
        (r"because he ", r"parce qu'il "),
    ],
)
def test_the_french_agrees_elides_and_negates(pairs, english, french):
    translations = [fr for en, fr in pairs if re.search(english, en, re.IGNORECASE)]
    assert translations
    assert [fr for fr in translations if not re.search(french, fr, re.IGNORECASE)] == []


def test_no_elision_is_missed(pairs):
    assert [fr for _, fr in pairs if re.search(r"(?i)\b(le|la|de|ne|que) [aeiouéh]", fr)] == []


def test_probes_use_known_words_and_swap_roles(splits):
    known = {word for english, _ in splits["train"] for word in plain_words(english)}
    for group in probe_sentences().values():
        half = len(group) // 2
        for one, other in zip(group[:half], group[half:], strict=True):
            assert one != other
            assert sorted(plain_words(one)) == sorted(plain_words(other))
            assert set(plain_words(one)) <= known


def test_only_english_and_french_are_offered():
    assert describe_corpus(locate_corpus("synthetic", ("fr", "en"), 5))["langs"] == ["fr", "en"]
    with pytest.raises(DataError, match="en-de"):
        locate_corpus("synthetic", ("en", "de"))


def test_the_fingerprint_that_stored_jobs_have_in_their_keys_stays():
    fingerprint = locate_corpus("synthetic", ("en", "fr")).fingerprint
    assert fingerprint == "34fb6a3c2ee0cda2bc9bc314002f1cbfa7fc0999b6bfb80137699ba57d4073db"
