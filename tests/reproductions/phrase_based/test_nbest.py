import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.errors import DataError
from datamodules.text.lines import clean_line
from reproductions.scoring.bleu import tokenized_bleu_statistics
from reproductions.tasks.phrase_based.nbest import (
    Candidate,
    detokenize_lists,
    read_nbest,
    with_feature,
    write_nbest,
)
from tests.support.cli import cli
from tests.support.corpora import CASES

MOSES = """\
0 ||| l&apos; été est là .  ||| LM0= -41.2 TM0= -3.1 -7.5 ||| -12.5 ||| 0-0 1-1
0 |||  ||| LM0= -50 TM0= 0 0 ||| -1.3e+01
1 ||| un arc @-@ en @-@ ciel , d ’ ici . ||| d: 0 lm: -9 ||| -3
"""
EXPECTED = [
    [
        Candidate("l&apos; été est là .", "LM0= -41.2 TM0= -3.1 -7.5", -12.5),
        Candidate("", "LM0= -50 TM0= 0 0", -13.0),
    ],
    [Candidate("un arc @-@ en @-@ ciel , d ’ ici .", "d: 0 lm: -9", -3.0)],
]


@pytest.fixture
def read(tmp_path):
    def read(text, sentences=2, encoding="utf-8"):
        (tmp_path / "lists").write_bytes(text.encode(encoding))
        return read_nbest(tmp_path / "lists", sentences)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\n\n"])
def test_moses_lists_are_read_however_they_were_saved(read, encoding, line_end):
    assert read(MOSES.replace("\n", line_end), encoding=encoding) == EXPECTED


def test_sentences_may_come_in_any_order(read):
    first, second, third = MOSES.splitlines()
    assert read(f"{first}\n{third}\n{second}") == EXPECTED


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 ||| un chat", "line 4: expected the four fields"),
        ("-1 ||| a ||| f ||| 0", "line 4: '-1' is not a sentence number"),
        ("2 ||| a ||| f ||| 0", "line 4: sentence number 2 is out of range"),
        ("1 ||| a ||| f ||| -1,5", "line 4: the score '-1,5'"),
        ("1 ||| a ||| f ||| nan", "line 4: the score 'nan'"),
    ],
)
def test_a_bad_line_is_named(read, line, message):
    with pytest.raises(DataError, match=message):
        read(MOSES + line)


def test_a_file_cut_short_is_refused(read):
    with pytest.raises(DataError, match="no candidate for 2 of the 4 source sentences, first for number 2"):
        read(MOSES, 4)


@given(text=st.text("aé |\n\r\u2028"), score=st.floats(allow_nan=False, allow_infinity=False))
def test_any_text_survives_writing(tmp_path, text, score):
    write_nbest(tmp_path / "lists", [[Candidate(text, "LM= 1", score)]])
    assert read_nbest(tmp_path / "lists", 1) == [[Candidate(clean_line(text), "LM= 1", score)]]


def test_a_failed_write_keeps_the_old_file(tmp_path):
    def failing():
        yield EXPECTED[1]
        raise OSError("full")

    write_nbest(tmp_path / "lists", EXPECTED)
    with pytest.raises(OSError, match="full"):
        write_nbest(tmp_path / "lists", failing())
    assert read_nbest(tmp_path / "lists", 2) == EXPECTED
    assert [path.name for path in tmp_path.iterdir()] == ["lists"]


def test_adding_a_feature_again_replaces_it():
    once = with_feature(Candidate("a", "NMT= 1 2 LM0= -4", -1), "NMT", -2.5)
    assert once == Candidate("a", "LM0= -4 NMT= -2.500000", -1)
    assert with_feature(once, "NMT", -3).features == "LM0= -4 NMT= -3.000000"


def test_only_tokenised_lists_are_detokenised():
    plain = detokenize_lists(EXPECTED, "fr")
    assert [[c.text for c in cs] for cs in plain] == [["l'été est là.", ""], ["un arc-en-ciel, d’ici."]]
    spaced = [[Candidate("Oui, dit-il ( tout bas ) et partit.", "", 0)]]
    assert detokenize_lists(spaced, "fr") == spaced


@pytest.mark.parametrize(
    ("text", "lines", "limit"),
    [
        ("a " * 1001, 1, "1,000 words"),
        ("猫" * 10_001, 1, "10,000 characters"),
        ("a", 10_001, "10,000 candidates"),
    ],
    ids=["words", "characters", "candidates"],
)
def test_lists_are_bounded(tmp_path, text, lines, limit):
    (tmp_path / "lists").write_text(f"0 ||| {text} ||| LM= 1 ||| 1\n" * lines, "utf-8")
    with pytest.raises(DataError, match=f"limit of .*{limit}"):
        read_nbest(tmp_path / "lists", 1)


def test_a_tokenised_corpus_keeps_its_lists_tokens_and_scores_them_once():
    lists = detokenize_lists([[Candidate("Il voit l&apos; arbre vert .", "", 0.0)]], "fr", tokenized=True)
    assert lists[0][0].text == "Il voit l' arbre vert ."
    assert tokenized_bleu_statistics([lists[0][0].text], [["l' arbre"]], "fr", "none")[0, :2].tolist() == [
        6,
        2,
    ]


def test_marians_alignments_come_before_the_features():
    first = read_nbest(CASES / "nbest-alignment/marian.nbest", 2)[0][0]
    assert first == Candidate("Le chien dort.", "F0= -0.82", -0.82)


def test_lists_of_pieces_give_the_plain_lists():
    pieces, plain = (read_nbest(CASES / f"nbest-pieces/{name}.nbest", 4) for name in ("pieces", "plain"))
    assert detokenize_lists(pieces, "fr") == plain


def test_rescoring_picks_the_same_winners_from_pieces():
    def winners(name, *options):
        files = "--source", CASES / "nbest-pieces/src.en", "--nbest", CASES / f"nbest-pieces/{name}.nbest"
        return cli("rescore", "builtin:en-fr", *files, "--best", *options).lines

    assert winners("pieces") == winners("plain")
    assert all("▁" in line for line in winners("pieces", "--as-is"))
