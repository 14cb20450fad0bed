import gzip
import json
import math
import unicodedata
from argparse import Namespace

import pytest

from datamodules.errors import DataError
from reproductions.cli.text import run_score
from tests.support.corpora import CASES

REFERENCES = [f"L'élève {n} lit un livre dans le jardin de la ville." for n in range(20)]
WORSE = [line.replace("un livre", "une page") for line in REFERENCES]


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.write_bytes(
            content if isinstance(content, bytes) else "".join(f"{x}\n" for x in content).encode()
        )
        return path

    return write


@pytest.fixture
def score(capsys):
    def score(hyp, ref, **options):
        defaults = {"lang": None, "tokenize": None, "smooth": None, "as_is": False, "json": True}
        run_score(Namespace(hyp=hyp, ref=ref, **defaults | options))
        printed = capsys.readouterr().out
        return json.loads(printed) if options.get("json", True) else printed

    return score


def test_every_later_system_is_tested_against_the_first(write, score):
    worse, perfect, silent = write("a", WORSE), write("b", REFERENCES), write("c", [""] * 20)
    systems = score([worse, perfect, silent, worse], [write("ref", REFERENCES)])["systems"]
    assert [system["file"] for system in systems] == list(map(str, [worse, perfect, silent, worse]))
    assert "against_first" not in systems[0]
    tests = [system["against_first"] for system in systems[1:]]
    assert [test["verdict"] for test in tests] == ["holds", "contradicted", "unresolved"]
    assert tests[0]["effect"] == pytest.approx(100 - systems[0]["bleu"])
    assert systems[1]["bleu_tokenized"] == pytest.approx(100)
    assert systems[1]["chrf"] == 100


def test_the_table_has_verdicts_a_signature_and_no_control_characters(write, score):
    table = score([write("a", WORSE), write("b\x1b[2J", REFERENCES)], [write("ref", REFERENCES)], json=False)
    assert "100.00" in table.splitlines()[2] and "better" in table.splitlines()[2]
    assert "nrefs:1|case:mixed|eff:no|tok:13a" in table
    assert "\x1b" not in table


def test_every_reference_file_counts(write, score):
    (system,) = score([write("a", WORSE)], [write("r1", REFERENCES), write("r2", WORSE)])["systems"]
    assert system["bleu"] == pytest.approx(100)
    assert system["signature"].startswith("nrefs:2|")


@pytest.mark.parametrize(
    ("name", "lang", "expected"),
    [("ref.de.txt", None, "de"), ("test.en-it", None, "it"), ("ref.txt", None, "fr"), ("ref.de", "es", "es")],
)
def test_the_language_comes_from_the_option_the_name_or_the_text(write, score, name, lang, expected):
    assert score([write("a", WORSE)], [write(name, REFERENCES)], lang=lang)["lang"] == expected


TEXT = "\n".join(REFERENCES) + "\n"
SAVED = {
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "mark": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.encode("utf-16"),
    "windows-1252": TEXT.encode("cp1252"),
    "gzip": gzip.compress(TEXT.encode()),
    "no final line end": TEXT.rstrip().encode(),
    "blank lines at the end": (TEXT + "\n \n").encode(),
    "line separators": TEXT.replace(" lit ", "\u2028lit\u2029").encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_how_a_file_was_saved_changes_no_score(write, score, form):
    plain, other, saved = write("plain", REFERENCES), write("other", WORSE), write("saved", SAVED[form])
    assert score([saved], [plain])["systems"][0]["bleu"] == pytest.approx(100)
    assert score([other], [saved]) == score([other], [plain])


def test_unequal_files_are_refused_with_both_counts(write, score):
    reference = write("ref", REFERENCES)
    with pytest.raises(DataError, match=r"short has 19 lines, but .*ref has 20"):
        score([write("short", WORSE[:-1])], [reference])
    with pytest.raises(DataError, match=r"shifted has 21 lines, but .*ref has 20"):
        score([write("shifted", ["", *WORSE])], [reference])


def test_an_empty_last_translation_is_still_a_translation(write, score):
    result = score([write("a", [*REFERENCES[:-1], ""])], [write("ref", REFERENCES)])
    assert result["sentences"] == 20
    assert result["systems"][0]["length_ratio"] == pytest.approx(0.95)


def test_missing_and_empty_files_are_named(write, score, tmp_path):
    with pytest.raises(DataError, match="absent"):
        score([tmp_path / "absent"], [write("ref", REFERENCES)])
    with pytest.raises(DataError, match="blank is empty"):
        score([write("a", [""])], [write("blank", [" "])])


@pytest.mark.parametrize(
    "changed",
    [
        lambda line: unicodedata.normalize("NFD", line),
        lambda line: line.replace("livre", "li\xadvre"),
        lambda line: line.replace("'", "' ").replace(".", " ."),
    ],
    ids=["decomposed", "soft hyphens", "tokenised"],
)
def test_what_is_easily_overlooked_changes_no_score(write, score, changed):
    (system,) = score([write("a", map(changed, REFERENCES))], [write("ref", REFERENCES)])["systems"]
    assert system["bleu"] == pytest.approx(100)


@pytest.mark.parametrize(("sentences", "verdict"), [(19, "unresolved"), (20, "holds")])
def test_very_few_sentences_settle_no_comparison(write, score, sentences, verdict):
    files = [write("a", WORSE[:sentences]), write("ref", REFERENCES[:sentences])]
    test = score(files, files[1:])["systems"][1]["against_first"]
    assert (test["verdict"], test["interval"] is None) == (verdict, sentences < 20)
    assert ("unresolved" in score(files, files[1:], json=False)) == (sentences < 20)


def test_cocos_results_are_matched_to_its_annotations_by_image(write, score):
    results, annotations = CASES / "coco-results/results.json", CASES / "coco-results/captions_val.json"
    entries = json.loads(results.read_bytes())
    backwards = write("backwards.json", [json.dumps(entries[::-1], indent=1)])
    systems = score([results, backwards], [annotations])["systems"]
    assert [round(system["bleu4"], 2) for system in systems] == [88.43, 88.43]
    assert "88.43" in score([results], [annotations], json=False)
    with pytest.raises(DataError, match="differ in 1 images, such as 100"):
        score([results, write("fewer.json", [json.dumps(entries[1:])])], [annotations])
    with pytest.raises(DataError, match="COCO's form"):
        score([write("lines", WORSE)], [annotations])


def test_a_column_of_language_codes_names_the_references(score):
    folder = CASES / "tatoeba-labels"
    assert (
        round(score([folder / "hyp.fr"], [folder / "dev.txt"], lang="fr")["systems"][0]["bleu"], 2) == 77.76
    )


def test_the_parts_of_bleu_are_shown(write, score):
    files = (
        [write("a", ["le chat noir est assis sur le"])],
        [write("ref", ["le chat noir s’est assis sur le tapis"])],
    )
    (system,) = score(*files, tokenize="none")["systems"]
    assert (system["matches"], system["ngrams"]) == ([6, 4, 2, 0], [7, 6, 5, 4])
    assert system["precisions"] == pytest.approx([600 / 7, 400 / 6, 40, 0])
    assert system["brevity_penalty"] == pytest.approx(math.exp(1 - 8 / 7))
    table = " ".join(score(*files, tokenize="none", json=False).split())
    assert "6/7 = 85.7% 4/6 = 66.7% 2/5 = 40.0% 0/4 = 0.0% 0.867" in table
