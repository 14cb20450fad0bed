"""`score` on files as the field publishes them: it never rates markup or pieces as words."""

import io
import json
import os
import shutil
import threading
import tracemalloc
from argparse import Namespace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.corpora import read_test_set
from datamodules.errors import DataError
from reproductions.cli.decoding import arriving_lines
from reproductions.cli.text import run_score
from reproductions.errors import UsageError
from reproductions.scoring.bleu import (
    bleu_from_statistics,
    tokenized_bleu_statistics,
)
from reproductions.scoring.captions import bleu_per_image, score_captions
from tests.support.corpora import CASES, as_csv, as_jsonl, as_tmx, as_tsv, save
from tests.support.scores import score_translations

HYP, REF, OTHER = (
    (CASES / name).read_text("utf-8").splitlines() for name in ("sgm/hyp.fr", "sgm/ref.fr", "tabrefs/b.fr")
)
PAIRS = [(f"This is the sentence {n}.", text) for n, text in enumerate(REF)]


@pytest.fixture
def score(capsys):
    def score(hyp, ref, lang=None, key="bleu", as_is=False):
        hyp, ref = (Path(name) if name == "-" else CASES / name for name in (hyp, ref))
        run_score(
            Namespace(hyp=[hyp], ref=[ref], lang=lang, tokenize=None, smooth=None, as_is=as_is, json=True)
        )
        out, score.warnings = capsys.readouterr()
        assert json.loads(out)["sentences"] == 30
        return round(json.loads(out)["systems"][0][key], 2)

    return score


def segments(lines, first=0):
    return "".join(f"<seg id='{n}'>{text}</seg>\n" for n, text in enumerate(lines, first))


def documents(lines, system="a", order=(0, 15)):
    return "".join(f'<DOC docid="d{n}" sysid="{system}">{segments(lines[n : n + 15])}</DOC>' for n in order)


def wmt_xml(**versions):
    parts = [
        f'<{name[:3]} lang="{"en" if name == "src" else "fr"}">{segments(v)}</{name[:3]}>'
        for name, v in versions.items()
    ]
    suite = f'<doc id="s" testsuite="x"><src lang="en">{segments(["Unscored."])}</src></doc>'
    return f'<?xml version="1.0"?>\n<dataset><doc id="d">{"".join(parts)}</doc>{suite}</dataset>'


@pytest.mark.parametrize("hyp", ["sgm/hyp.fr.sgm", "sgm/hyp.fr"])
@pytest.mark.parametrize("ref", ["sgm/ref.fr.sgm", "sgm/ref.fr", "wmtxml/test.en-fr.xml"])
def test_markup_is_not_scored(score, hyp, ref):
    assert (score(hyp, ref), score.warnings) == (60.03, "")


ONE_REFERENCE = {
    "nist.txt": f"<refset>{documents(REF)}</refset>",
    "iwslt.xml": "<?xml version='1.0'?><mteval><refset><!-- <seg>old</seg> -->"
    + documents([text.replace("é", "&#233;").replace(" lave ", "\n<b>lave</b> ") for text in REF])
    + "</refset></mteval>",
    "tags.fr": "<url>http://example.org</url>\r<talkid>1</talkid>\r" + "\r".join(REF),
    "pairs.tsv": as_tsv([("fr", "en"), *(pair[::-1] for pair in PAIRS)]),
    "pairs.csv": as_csv([("source", "reference"), *PAIRS]),
    "column.csv": as_csv([("reference",), *zip(REF, strict=True)]),
    "column.tsv": "\n".join(REF),
    "spare column.txt": as_tsv((text, "") for text in REF),
    "few have two.txt": as_tsv((text, text * (n < 3)) for n, text in enumerate(REF)),
    "pairs.jsonl": as_jsonl({"translation": {"en": en, "fr": fr}} for en, fr in PAIRS),
    "pairs.tmx": as_tmx(PAIRS),
}
TWO_REFERENCES = {
    "nist.sgm": f"<refset>{documents(REF)}{documents(OTHER, 'b')}</refset>",
    "wmt.xml": wmt_xml(src=[en for en, _ in PAIRS], refA=REF, refB=OTHER, hyp=HYP),
    "semicolons.tsv": as_csv(zip(REF, OTHER, strict=True), delimiter=";"),
    "items.jsonl": as_jsonl({"source": "A.", "references": both} for both in zip(REF, OTHER, strict=True)),
    "headed.csv": as_csv([("ref1", "ref2"), *zip(REF, OTHER, strict=True)]),
}


@pytest.mark.parametrize("name", ONE_REFERENCE | TWO_REFERENCES)
def test_references_in_every_form(score, tmp_path, name):
    path = save(tmp_path / name, (ONE_REFERENCE | TWO_REFERENCES)[name])
    assert score("sgm/hyp.fr", path) == (60.03 if name in ONE_REFERENCE else 72.02)


def test_several_references_in_one_table(score):
    assert score("tabrefs/hyp.fr", "tabrefs/refs.tsv") == 72.02


def test_documents_in_another_order_are_matched_by_name(score, tmp_path):
    hyp = save(tmp_path / "hyp.sgm", f"<tstset>{documents(HYP, order=(15, 0))}</tstset>")
    assert score(hyp, save(tmp_path / "ref.sgm", ONE_REFERENCE["nist.txt"])) == 60.03


@pytest.mark.parametrize(
    ("role", "content", "cause"),
    [
        ("ref", as_tsv(PAIRS), "neither named nor all references"),
        ("hyp", as_tsv((f"H-{n}", "-0.3", text) for n, text in enumerate(HYP)), "is a table"),
        ("hyp", "".join(f"{n} ||| {text} ||| LM= 1 ||| 1\n" for n, text in enumerate(HYP)), "is a table"),
        ("hyp", wmt_xml(src=REF, hypA=HYP, hypB=HYP), "holds 2 texts"),
        ("hyp", wmt_xml(src=REF, ref=REF), "where <hyp> in one language is needed"),
        ("ref", wmt_xml(src=REF, ref=REF).partition("</ref>")[0], "cut short"),
        ("ref", "<refset>\n<seg>a\n<seg>b</seg></refset>", "line 2, has a <seg> that is not one whole"),
        ("hyp", TWO_REFERENCES["items.jsonl"], "no system's translations"),
        ("ref", TWO_REFERENCES["items.jsonl"] + '{"references": [1]}', "line 31, must be an object"),
        ("ref", "<html>\n" + "<p>a</p>\n" * 29, "HTML"),
        ("hyp", "a\n" * 1_000_001, "limit for a test set"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_what_cannot_be_scored_is_refused_with_its_cause(score, tmp_path, role, content, cause):
    with pytest.raises(DataError, match=cause):
        score(**{"hyp": "sgm/hyp.fr", "ref": "sgm/ref.fr", role: save(tmp_path / "file", content)})


def test_the_side_in_an_opus_name_decides_the_language(score):
    assert score("opus-name/hyp.txt", "opus-name/talks.id-ja.id") == 52.54


@pytest.mark.parametrize("lang", ["fra_Latn", None])
def test_a_flores_code_keeps_french_tokenising(score, tmp_path, lang):
    reference = shutil.copy(CASES / "score-pipe/ref.fr", tmp_path / "test.fra_Latn")
    assert score("score-pipe/hyp.fr", reference, lang, "bleu_tokenized") == 58.51


def test_code_pages_are_read_and_named(score):
    assert score("code-pages/utf8.tr", "code-pages/windows1254.tr") == 100
    assert "windows1254.tr is not Unicode, and was read as Windows-1254" in score.warnings
    assert score("score-pipe/hyp.fr", "code-pages/cp850.fr") == 55.03


@pytest.fixture
def pipe(tmp_path):
    def pipe(name, content):
        os.mkfifo(tmp_path / name)
        threading.Thread(target=(tmp_path / name).write_bytes, args=(content,), daemon=True).start()
        return tmp_path / name

    return pipe


def test_translations_may_come_on_standard_input(score, pipe, monkeypatch):
    with pipe("stdin", (CASES / "score-pipe/hyp.fr").read_bytes()).open() as stream:
        monkeypatch.setattr("sys.stdin", stream)
        assert score("-", "score-pipe/ref.fr") == 55.03
    with pytest.raises(UsageError, match="named twice"):
        score("-", "-")


def test_long_pipes_lose_no_line(pipe):
    sources, targets = (
        pipe(name, "\n".join(lines * 100).encode()) for name, lines in {"a": HYP, "b": REF}.items()
    )
    assert read_test_set(sources, [targets]) == (HYP * 100, [REF * 100])


def test_a_fault_in_a_pipe_is_told_under_the_pipes_name(score, pipe, tmp_path):
    with pytest.raises(DataError, match=f"^{tmp_path}/hyp is not text"):
        score(pipe("hyp", b"%PDF-1.4"), "sgm/ref.fr")


@given(extra=st.lists(st.text(st.characters(codec="utf-8")), min_size=3, max_size=3))
def test_a_runs_items_serve_as_a_test_set_whatever_their_text(tmp_path, extra):
    item = {"source": extra[0], "references": extra[1:]}
    path = save(tmp_path / "items.jsonl", TWO_REFERENCES["items.jsonl"] + as_jsonl([item]))
    assert read_test_set(path, [path]) == (["A."] * 30 + extra[:1], [[*REF, extra[1]], [*OTHER, extra[2]]])


def test_a_captioning_runs_items_are_scored_as_captions(score, tmp_path):
    items = ({"source": "a.jpg", "references": [text], "image": "a.jpg"} for text in REF)
    expected = round(score_captions(HYP, [[text] for text in REF])["cider"], 2)
    assert score("sgm/hyp.fr", save(tmp_path / "items.jsonl", as_jsonl(items)), key="cider") == expected


@pytest.mark.parametrize(
    ("hyp", "ref", "right", "as_it_stands"),
    [
        ("bpe/hyp.bpe.fr", "bpe/ref.fr", 60.03, 19.79),
        ("bpe/hyp.bpe.fr", "bpe/ref.bpe.fr", 60.03, 62.74),
        ("unk-both/hyp.fr", "unk-both/ref.fr", 26.59, 69.49),
    ],
)
def test_marks_are_not_scored_as_words_unless_asked(score, hyp, ref, right, as_it_stands):
    assert (score(hyp, ref), score(hyp, ref, as_is=True)) == (right, as_it_stands)


@pytest.mark.parametrize(
    ("hyp", "ref", "cause"),
    [
        ("mixed-bytes/hyp.fr", "mixed-bytes/ref.fr", "line 27, is not valid UTF-8"),
        ("lfs-pointers/valid.fr", "lfs-pointers/test.fr", "Git LFS pointer"),
    ],
)
def test_what_is_not_the_text_is_refused(score, hyp, ref, cause):
    with pytest.raises(DataError, match=cause):
        score(hyp, ref)


def test_no_sentences_ngrams_outlive_it():
    score_translations(HYP, [REF], "fr")
    tracemalloc.start()
    score_translations(HYP * 10, [REF * 10], "fr")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000  # chrF's counts of all these references take 5 MB


def test_the_statistics_for_claims_sum_to_the_scores():
    statistics = tokenized_bleu_statistics(HYP, [REF], "fr").sum(0)
    assert bleu_from_statistics(statistics, "none") == pytest.approx(
        score_translations(HYP, [REF], "fr").bleu_tokenized
    )
    groups = [[one, other][: 1 + n % 2] for n, (one, other) in enumerate(zip(REF, OTHER, strict=True))]
    assert bleu_from_statistics(bleu_per_image(HYP, groups).sum(0), "none") == pytest.approx(
        score_captions(HYP, groups)["bleu4"]
    )


class Pipe(io.RawIOBase):
    """Gives one write for each read."""

    def __init__(self, writes):
        self.writes = iter(writes)

    def read(self, _):
        return next(self.writes, b"")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "utf-8-sig", "utf-8", "cp1252"])
def test_standard_input_may_arrive_a_byte_at_a_time(encoding):
    pipe = Pipe(bytes([byte]) for byte in "Un été.\nDeux.\n".encode(encoding))
    assert sum(arriving_lines(pipe), []) == ["Un été.", "Deux."]


def test_a_line_is_answered_although_the_next_never_ends():
    pipe = Pipe([b"One.\nand ", *[b"on "] * 1000])
    assert next(arriving_lines(pipe)) == ["One."]
    assert len(list(pipe.writes)) > 990
