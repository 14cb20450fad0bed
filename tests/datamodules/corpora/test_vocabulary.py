import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.errors import DataError
from datamodules.text.lines import clean_line
from datamodules.text.tokenizers import TOKENIZERS, moses_tokens
from datamodules.text.vocabulary import PieceVocabulary, WordVocabulary, load_vocabulary
from datamodules.tokens import BOS, EOS, PAD, UNK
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
    vocabulary = WordVocabulary(moses_tokens(text, "fr"), "fr")
    assert vocabulary.decode(vocabulary.encode(text)) == text


def test_the_faster_tokeniser_is_still_moses():
    from sacremoses import MosesTokenizer

    text = "Mr. Smith of the U.S. paid 3.50 etc. and left. Then No. 5 came, i.e. É. Zola. été"
    assert moses_tokens(text, "en") == MosesTokenizer("en").tokenize(text, escape=False)


@pytest.mark.parametrize("kind", ["pieces", "words"])
def test_a_vocabulary_survives_saving_and_pickling(kind, request, tmp_path):
    vocabulary = request.getfixturevalue(kind)
    vocabulary.save(tmp_path, "target")
    for copy in (load_vocabulary(tmp_path, "target"), pickle.loads(pickle.dumps(vocabulary))):
        assert copy.fingerprint == vocabulary.fingerprint
        assert copy.encode("le chat dort") == vocabulary.encode("le chat dort")


def test_two_swapped_ids_change_the_fingerprint():
    assert WordVocabulary(["a", "b"], "en").fingerprint != WordVocabulary(["b", "a"], "en").fingerprint


@pytest.mark.parametrize(("change", "cause"), [({"tokens": ["x"]}, "damaged"), ({"format": 2}, "Upgrade")])
def test_a_changed_vocabulary_file_is_refused(words, tmp_path, change, cause):
    words.save(tmp_path, "target")
    path = tmp_path / "target.vocab.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change))
    with pytest.raises(DataError, match=cause):
        load_vocabulary(tmp_path, "target")


SCRIPTS = {
    "ar": "مرحبًاكَيْفَ،؟٣ـ",
    "fa": "میروکتاب\u200cهٔ«»۴",
    "hi": "किताबक्षज़ँ\u200d।",
    "bn": "মেয়েটিড়্যৎ।",
    "ta": "வணக்கம்ொ",
    "si": "ශ්\u200dරීලංකා",
    "th": "แมวนอนหลับน้ำๆ",
    "km": "ខ្ញុំស្រឡាញ់។",
    "my": "မြန်မာစာ။",
    "zh": "猫在睡觉𠮷。，「」",
    "ja": "東京のねこラーメン、！",
    "ko": "고양이가잔다",
    "fr": "lé'’œÉẹ́·„“👩\u200d💻",
}


@pytest.mark.parametrize("lang", SCRIPTS)
@given(data=st.data())
def test_text_survives_both_vocabularies_in_every_script(lang, data):
    letters = st.sampled_from(SCRIPTS[lang]) | st.sampled_from("  a1.,'\"-/()%$?<&")
    texts = data.draw(st.lists(st.text(letters, max_size=25).map(clean_line), min_size=1, max_size=4))
    named = data.draw(st.sampled_from([lang, "tgt"]))
    tokens = [token for text in texts for token in TOKENIZERS["reversible"].split(text, named)]
    for vocabulary in WordVocabulary(tokens, named, "reversible"), PieceVocabulary.train([*texts, "a"], 90):
        assert [vocabulary.decode(vocabulary.encode(text)) for text in texts] == texts


@pytest.mark.parametrize(
    ("lang", "text", "tokens"),
    [
        ("fa", "کتاب\u200cها را می\u200cخواند.", "کتاب\u200cها را می\u200cخواند ."),
        ("ar", "مَرْحَبًا، كَيْفَ", "مَرْحَبًا ، كَيْفَ"),
        ("tgt", "고양이가 잔다.", "고양이가 잔다 ."),
        ("zh", "猫在NBA睡觉。", "猫 在 NBA 睡 觉 。"),
        ("fr", "L'homme (à 3,5 %) et/ou lui.", "L' homme ( à 3,5 % ) et / ou lui ."),
        ("en", "DOTMULTI a.", "DOTMULTI a."),
    ],
)
def test_words_stay_whole_and_are_otherwise_moses_tokens(lang, text, tokens):
    vocabulary = WordVocabulary(TOKENIZERS["reversible"].split(text, lang), lang, "reversible")
    assert vocabulary.tokens(vocabulary.encode(text)) == tokens.split()
    assert vocabulary.decode(vocabulary.encode(text)) == text


def test_a_vocabulary_of_the_papers_tokeniser_splits_as_it_always_did():
    vocabulary = WordVocabulary(["می", "\u200c", "رود"], "fa", "moses")
    assert vocabulary.encode("می\u200cرود") == [4, 5, 6]


def test_spelling_names_what_is_behind_an_unknown_token(pieces, words):
    assert words.spell("le rare dort") == ["le", "rare", "dort"]
    assert pieces.spell("Le Ж dort")[pieces.encode("Le Ж dort").index(UNK)] == "Ж"
