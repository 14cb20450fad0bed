"""Lines as people type them: paragraphs, unknown characters and very long ones. And n-best lists."""

import json
import shutil

import pytest

from datamodules import TranslationDataModule
from lightning_modules import Translator, save_model
from lightning_modules.stored.description import describe_model
from lightning_modules.stored.sources import split_sentences
from tests.support.cli import ROOT, cli
from tests.support.tiny_corpus import module_for

CASES = ROOT / "tests/cases"
PARAGRAPH = (CASES / "paragraph/para.en").read_text().strip()


@pytest.fixture(scope="module")
def builtin():
    return Translator("builtin:en-fr")


def test_an_nbest_list_holds_distinct_texts(builtin):
    source = (CASES / "nbest-duplicates/src.en").read_text()
    fields = [
        line.split(" ||| ") for line in cli("translate", "builtin:en-fr", "--nbest", 12, stdin=source).lines
    ]
    texts, scores = [line[1] for line in fields], [float(line[3]) for line in fields]
    assert len(set(texts)) == len(texts) == 12 and scores == sorted(scores, reverse=True)
    assert builtin.translate([source, ""], nbest=12) == [texts, [""]]
    assert builtin.translate([source]) == texts[:1]
    for wrong in ({"nbest": 0}, {"nbest": 3, "beam": 2}):
        with pytest.raises(ValueError, match="nbest"):
            builtin.translate([source], **wrong)


def test_unknown_characters_are_named_and_nothing_is_invented_for_them(builtin):
    typed = (CASES / "unknown-source/chat.en").read_text("utf-8") + "Thanks 🎉!\nAnď you?\n...\n"
    answer = cli("translate", "builtin:en-fr", stdin=typed)
    without = ["Thank you very much", "See you tomorrow my friend.", "Thanks!", "And you?"]
    assert answer.lines == ["", *builtin.translate(without), "..."]
    assert all(answer.err.count(character) == 1 for character in "🎉😊👋ď")


def test_every_sentence_of_a_paragraph_is_translated_on_its_line(builtin):
    alone = builtin.translate([f"{sentence}." for sentence in PARAGRAPH[:-1].split(". ")])
    assert len(alone) == 5 and cli("translate", "builtin:en-fr", stdin=PARAGRAPH).lines == [" ".join(alone)]
    (listed,) = builtin.translate([PARAGRAPH], nbest=6)
    assert listed[0] == " ".join(alone) and len(set(listed)) == 6
    assert builtin.splitter.parts(["I am tired. It is late."]) == [["I am tired. It is late."]]


@pytest.mark.parametrize(
    ("lang", "marked"),
    [
        ("en", "Mr. Smith met J. Doe at 5 p.m. in the U.S. Senate.| No.| He paid 3.50 for No. 7."),
        ("en", '"Why?" he asked.| "Because."| (Really!)| Fine'),
        ("en", "i am tired .| i want to go home ."),
        ("de", "Er kam am 3. Oktober.| Über Nacht blieb er."),
        ("fr", "« Où ? »| M. Dupont dort."),
        ("zh", "我累了。|你呢？"),
        ("ar", "أين أنت؟| أنا هنا."),
    ],
)
def test_where_sentences_end(lang, marked):
    assert split_sentences(marked.replace("|", ""), lang) == [part.strip() for part in marked.split("|")]


@pytest.mark.parametrize(("join", "parts"), [(1, 5), (5, 1)])
def test_a_model_trained_on_runs_of_sentences_gets_as_many_whole(tmp_path, join, parts):
    sentences = [f"We saw {first} {second}." for first in "abcdefghij" for second in ("cats", "dogs", "men")]
    (tmp_path / "text").mkdir()
    for split, rows in {"train": sentences[:24], "valid": sentences[24:27], "test": sentences[27:]}.items():
        (tmp_path / f"text/{split}.tsv").write_text("".join(f"{row}\t{row.upper()}\n" for row in rows))
    TranslationDataModule.from_files([tmp_path / "text"], tmp_path / "prepared", langs=("en", "fr"))
    data = TranslationDataModule(tmp_path / "prepared", join=join)
    save_model(tmp_path / "model", module_for(data), data)
    assert len(Translator(tmp_path / "model").splitter.parts([" ".join(sentences[:5])])[0]) == parts


def test_an_earlier_releases_model_learns_of_its_runs_from_its_job(tmp_path):
    job = shutil.copytree(ROOT / "tests/stored/format-1/runs/jobs/train-2731b6ad7d2bfde6", tmp_path / "job")
    assert describe_model(job / "model").most_sentences == 1
    (job / "job.json").write_text(json.dumps({"settings": {"join": 4}}))
    assert describe_model(job / "model").most_sentences == 4


def test_no_source_is_cut(builtin):
    line = "the dog " * 600 + "sleeps"
    (parts,) = builtin.splitter.parts([line])
    assert " ".join(parts) == line and max(map(len, builtin.encode(parts))) < 100
    first, second = builtin.score([line, line.replace("sleeps", "eats")], [["Le chien dort."]] * 2)
    assert len(builtin.encode([line])[0]) > 1200 and first != second
