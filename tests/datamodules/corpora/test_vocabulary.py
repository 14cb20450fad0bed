import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.errors import DataError
from datamodules.text import clean_line
from datamodules.tokens import BOS, EOS, PAD, UNK
from datamodules.vocabulary import PieceVocabulary, WordVocabulary, load_vocabulary, split_words
from tests.support.corpora import PAIRS

ARABIC = ["مَرْحَبًا، كَيْفَ حَالُكَ؟", "می\u200cخواهم بروم", "ه\u200d ﻻ ﷲ", "5 m² … <unk> <s>"]
FRENCH = [french for _, french in PAIRS]


@pytest.fixture(scope="module")
def pieces():
    return PieceVocabulary.train([*FRENCH, *map(clean_line, ARABIC)], 200)


@pytest.fixture
def words():
    return WordVocabulary.from_counts({"chat": 5, "le": 9, "dort": 5, "<s>": 99, "rare": 1}, 7, "fr")


@pytest.mark.parametrize("text", ARABIC)
def test_pieces_keep_joiners_diacritics_and_ligatures(pieces, text):
    assert pieces.decode(pieces.encode(text)) == clean_line(text)
    assert sorted(clean_line(text)) == sorted(text)  # NFC only orders the marks


@given(st.text("le chat dortéZ7\t\xa0\u200f\u2028", max_size=40))
def test_segmenting_by_word_gives_what_sentencepiece_gives_the_line(pieces, text):
    assert pieces.encode(text) == pieces._processor.encode(clean_line(text))


@given(st.lists(st.integers(0, 199), max_size=30))
def test_any_ids_decode_to_one_clean_line(pieces, ids):
    text = pieces.decode(ids)
    assert text == clean_line(text)


def test_an_unseen_character_is_unknown(pieces):
    assert pieces.decode(pieces.encode("Le Ж dort")) == "Le ⁇ dort"


def test_a_size_beyond_the_text_or_below_its_alphabet_is_met():
    assert len(PieceVocabulary.train(["ab ba"], 5000)) < 30
    assert len(PieceVocabulary.train(FRENCH, 20)) == 20


def test_the_shortlist_keeps_the_most_frequent_words(words):
    assert words.tokens(range(4, len(words))) == ["le", "chat", "dort"]
    assert words.encode("le rare dort") == [4, UNK, 6]
    assert words.decode([BOS, 4, UNK, 6, EOS, PAD]) == "le ⁇ dort"


def test_text_never_becomes_a_control_token():
    assert WordVocabulary(["a"], "en", "whitespace").encode("<pad> <s> </s> a") == [UNK, UNK, UNK, 4]


@pytest.mark.parametrize("text", ["L'homme a-t-il vu Tom & Mary, hier ?", "C’est l’été."])
def test_moses_tokens_join_up_again(text):
    vocabulary = WordVocabulary(split_words(text, "fr", "moses"), "fr")
    assert vocabulary.decode(vocabulary.encode(text)) == text


def test_the_faster_tokeniser_is_still_moses():
    from sacremoses import MosesTokenizer

    text = "Mr. Smith of the U.S. paid 3.50 etc. and left. Then No. 5 came, i.e. É. Zola. été"
    assert split_words(text, "en", "moses") == MosesTokenizer("en").tokenize(text, escape=False)


@pytest.mark.parametrize("kind", ["pieces", "words"])
def test_a_vocabulary_survives_saving_and_pickling(kind, request, tmp_path):
    vocabulary = request.getfixturevalue(kind)
    vocabulary.save(tmp_path, "target")
    for copy in (load_vocabulary(tmp_path, "target"), pickle.loads(pickle.dumps(vocabulary))):
        assert copy.fingerprint == vocabulary.fingerprint
        assert copy.encode("le chat dort") == vocabulary.encode("le chat dort")


def test_two_swapped_ids_change_the_fingerprint():
    assert WordVocabulary(["a", "b"], "en").fingerprint != WordVocabulary(["b", "a"], "en").fingerprint


@pytest.mark.parametrize(("change", "cause"), [({"tokens": ["x"]}, "damaged"), ({"format": 2}, "newer")])
def test_a_changed_vocabulary_file_is_refused(words, tmp_path, change, cause):
    words.save(tmp_path, "target")
    path = tmp_path / "target.vocab.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change))
    with pytest.raises(DataError, match=cause):
        load_vocabulary(tmp_path, "target")
