import contextlib
import csv
import gzip
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.corpora import describe_corpus, estimate_pairs, open_corpus
from datamodules.errors import DataError
from datamodules.text.lines import clean_line
from tests.support.corpora import (
    CASES,
    PAIRS,
    as_csv,
    as_jsonl,
    as_tmx,
    as_tsv,
    numbered_pairs,
    read,
    save,
    save_aligned,
    save_parquet,
)

HEADER = ("en", "fr")
CREDIT = "CC-BY 2.0 (France) Attribution: tatoeba.org #12 (CM)"
FORMS = {
    "plain.tsv": as_tsv,
    "tatoeba.txt": lambda pairs: as_tsv((*pair, CREDIT) for pair in pairs),
    "tatoeba-export.tsv": lambda pairs: as_tsv((str(n), en, str(n), fr) for n, (en, fr) in enumerate(pairs)),
    "notes.tsv": lambda pairs: as_tsv(
        (*pair, ["new", "seen", "checked"][n % 3]) for n, pair in enumerate(pairs)
    ),
    "header.tsv": lambda pairs: as_tsv([("English", "FRENCH"), *pairs]),
    "swapped.tsv": lambda pairs: as_tsv(row[::-1] for row in [HEADER, *pairs]),
    "excel.txt": lambda pairs: as_csv([HEADER, *pairs], delimiter="\t"),
    "plain.csv": as_csv,
    "quoted.csv": lambda pairs: as_csv([("source", "target"), *pairs], quoting=csv.QUOTE_ALL),
    "semicolons.csv": lambda pairs: as_csv([HEADER, *pairs], delimiter=";"),
    "hinted.csv": lambda pairs: "sep=;\n" + as_csv(pairs, delimiter=";"),
    "titled.csv": lambda pairs: "My corpus, May 2020\n,\n\n" + as_csv([HEADER, *pairs]) + ",\n\n",
    "indexed.csv": lambda pairs: as_csv([("id", *HEADER), *((n, *pair) for n, pair in enumerate(pairs))]),
    "aligner.txt": lambda pairs: "".join(f"{en} ||| {fr}\n" for en, fr in pairs),
    "flat.jsonl": lambda pairs: as_jsonl({"id": "x", "FR": fr, "en": en} for en, fr in pairs),
    "nested.jsonl": lambda pairs: as_jsonl({"translation": {"en": en, "fr": fr}} for en, fr in pairs),
    "array.json": lambda pairs: json.dumps([{"src": en, "tgt": fr} for en, fr in pairs], indent=1),
    "memory.tmx": as_tmx,
    "regional.xml": lambda pairs: as_tmx(pairs, ("EN-US", "fr_CA")),
}
SAVINGS = {
    "utf-8": str.encode,
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows-1252": lambda text: text.replace("UTF-8", "windows-1252").encode("cp1252"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "blank rows": lambda text: text.replace("\n", "\n\n").encode(),
}
SENTENCE = st.text("abé猫ب \"',;|<&\\\u2028\u2029\x85\f\x07\xa0", max_size=12).map(lambda text: f"x{text}y")


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_pairs_however_it_is_saved(tmp_path, name):
    for saving, encode in SAVINGS.items():
        assert read(save(tmp_path / name, encode(FORMS[name](PAIRS)))) == sorted(PAIRS), saving


def test_the_checksum_is_of_the_text_and_not_of_the_form(tmp_path):
    forms = [[save(tmp_path / name, write(PAIRS))] for name, write in FORMS.items()]
    forms += [save_aligned(tmp_path / "two", PAIRS), [save_parquet(tmp_path / "a.parquet", PAIRS)]]
    sums = {describe_corpus(open_corpus(paths))["sha256"] for paths in forms}
    assert len(sums) == 1
    assert describe_corpus(open_corpus(save_aligned(tmp_path / "less", PAIRS[1:])))["sha256"] not in sums


@pytest.mark.parametrize(
    "name", [*(name for name in FORMS if name not in ("aligner.txt", "notes.tsv")), "aligned"]
)
@given(extra=st.lists(st.tuples(SENTENCE, SENTENCE), min_size=1, max_size=4))
def test_stray_separators_and_controls_never_move_a_sentence(tmp_path, name, extra):
    pairs = [*PAIRS[:5], *extra, *PAIRS[5:]]
    paths = (
        [save(tmp_path / name, FORMS[name](pairs))] if name in FORMS else save_aligned(tmp_path / "a", pairs)
    )
    assert read(*paths) == sorted((clean_line(source), clean_line(target)) for source, target in pairs)


def test_a_quoted_cell_may_hold_a_line_break(tmp_path):
    path = save(tmp_path / "a.csv", as_csv([*PAIRS, ("Two\nlines, here", "Deux\r\nlignes")]))
    assert read(path) == sorted([*PAIRS, ("Two lines, here", "Deux lignes")])


def test_unclosed_quotation_marks_in_tsv_swallow_no_rows(tmp_path):
    pairs = [('"It begins', '"Cela commence'), *numbered_pairs(5), ('and ends."', 'et finit."')]
    assert read(save(tmp_path / "a.tsv", as_tsv(pairs))) == sorted(pairs)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.tsv", as_tsv([*PAIRS, ("One", "stray tab", "Une")]), "line 13, has 3 cells"),
        ("a.tsv", as_tsv([*((*p, CREDIT) for p in PAIRS), ("A", "tab", "Une", CREDIT)]), "line 13, has 4"),
        (
            "a.tsv",
            as_tsv([*((*p, CREDIT) for p in PAIRS), ("A", "Un"), ("mot", CREDIT)]),
            "continues the row above",
        ),
        ("a.csv", as_csv(PAIRS) + "Yes, sir.,Oui.\n", "line 13, has 3 cells"),
        ("a.csv", as_csv(PAIRS) + '"Open,Ouvert\nNext,Suivant\n', "line 13, has a quotation mark"),
        ("a.txt", "".join(f"{en}\n" for en, _ in PAIRS), "only one column"),
        ("a.csv", as_csv(enumerate(fr for _, fr in PAIRS)), "Column 1 .* holds numbers"),
        ("a.tsv", as_tsv((en, CREDIT) for en, _ in PAIRS), "Column 2 .* attributions"),
        ("a.tsv", as_tsv((en, fr, fr) for en, fr in PAIRS), "3 columns of text and no header"),
        ("a.tsv", as_tsv([("en", "de"), *PAIRS]), "holds en, de, not en and fr"),
        ("a.csv", as_csv([HEADER, *((en, "") for en, _ in PAIRS)]), "dropped: 12 empty side"),
        ("a.csv", as_csv((en, "train") for en, _ in PAIRS), "Column 2 .* splits"),
        ("a.tsv", "", "is empty"),
        ("a.tsv", as_tsv(PAIRS[:2]), "too few"),
        ("a.jsonl", '{"en": "a", "fr": "b"}\n{"en": "c", "fr', "line 2, is not valid JSON"),
        ("a.jsonl", '{"en": "a", "fr": "b"}\n{"en": "c", "fr": ["d"]}', "line 2, has a list under 'fr'"),
        ("a.jsonl", '{"question": "a", "answer": "b"}', "text fields .'question', 'answer'."),
        ("a.jsonl", '{"en": ' + "[" * 50_000, "nested too deeply"),
        ("a.tmx", as_tmx(PAIRS)[:-30], "not well-formed XML"),
        ("a.tmx", as_tmx(PAIRS, doctype='<!DOCTYPE tmx [<!ENTITY a "b">]>'), "declares XML entities"),
        ("a.tmx", as_tmx(PAIRS, doctype='<!DOCTYPE tmx [<!ENTITY a SYSTEM "a.tmx">]>'), "XML entities"),
        ("a.tmx", as_tmx([*PAIRS, ("a" * 100_001, "b")]), "pair 13, is over 100,000 characters"),
        ("a.tsv", as_tsv([*PAIRS, ("a" * 100_001, "b")]), "line 13, is longer than the limit of 100,000"),
        ("a.parquet", "PAR1 cut short", "damaged or incomplete"),
    ],
    ids=lambda value: value if len(value) < 45 else "",
)
def test_an_ambiguous_or_damaged_file_is_refused_with_its_cause(tmp_path, name, content, cause):
    with pytest.raises(DataError, match=cause):
        read(save(tmp_path / name, content))


def test_tmx_loses_formatting_codes_and_keeps_its_usual_doctype(tmp_path):
    text = as_tmx([*PAIRS, ("MARKED", "Un mot")], doctype='<!DOCTYPE tmx SYSTEM "tmx14.dtd">')
    text = text.replace("MARKED", "A <bpt>&lt;b&gt;</bpt><hi>word</hi><ept>&lt;/b&gt;</ept>")
    assert read(save(tmp_path / "a.tmx", text)) == sorted([*PAIRS, ("A word", "Un mot")])


def test_langs_choose_among_several_columns_and_set_the_direction(tmp_path):
    path = save(tmp_path / "a.tsv", as_tsv([("German", "English", "French"), *(("Ja", *p) for p in PAIRS)]))
    assert read(path, langs=("fra", "english")) == sorted(pair[::-1] for pair in PAIRS)
    with pytest.raises(DataError, match="several languages .de, en, fr."):
        open_corpus([path])


def test_two_files_are_told_apart_by_their_names(tmp_path):
    english, french = save_aligned(tmp_path / "corpus.fr-en", PAIRS)
    assert open_corpus([french, english]).langs == ("fr", "en")
    assert read(french, english, langs=("en", "fr")) == sorted(PAIRS)


def test_unequal_files_fail_with_both_counts(tmp_path):
    english, _ = save_aligned(tmp_path / "a", PAIRS)
    _, french = save_aligned(tmp_path / "b", PAIRS[:9])
    with pytest.raises(DataError, match="a.en has 12 lines but .*b.fr has 9"):
        read(english, french)


def test_blank_lines_at_the_end_of_one_file_are_harmless(tmp_path):
    english, french = save_aligned(tmp_path / "a", PAIRS)
    assert read(english, save(french, french.read_bytes() + b"\n \n")) == sorted(PAIRS)


def test_a_stray_blank_line_in_each_file_is_not_a_silent_shift(tmp_path):
    english, french = map(list, zip(*PAIRS, strict=True))
    english.insert(2, "")
    french.insert(9, "")
    with pytest.raises(DataError, match="out of step from line 4"):
        read(*save_aligned(tmp_path / "a", list(zip(english, french, strict=True))))


def test_a_stray_blank_line_is_not_hidden_by_a_missing_last_line(tmp_path):
    english, french = map(list, zip(*PAIRS * 3, strict=True))
    english.insert(2, "")
    with pytest.raises(DataError, match="out of step from line 4"):
        read(*save_aligned(tmp_path / "a", list(zip(english, french, strict=False))))


@pytest.mark.parametrize("suffix", ["tsv", "csv", "jsonl", "tmx", "sgm", "parquet"])
@given(at=st.integers(0, 2000), length=st.integers(0, 40), junk=st.binary(max_size=6))
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path, suffix, at, length, junk):
    whole = {
        "tsv": FORMS["tatoeba.txt"](PAIRS).encode(),
        "csv": FORMS["titled.csv"](PAIRS).encode(),
        "jsonl": FORMS["nested.jsonl"](PAIRS).encode(),
        "tmx": as_tmx(PAIRS).encode(),
        "sgm": (CASES / "wmtxml/test.en-fr.xml").read_bytes(),
    }.get(suffix) or save_parquet(tmp_path / "whole.parquet", PAIRS).read_bytes()
    at %= len(whole)
    with contextlib.suppress(DataError):
        pairs = read(save(tmp_path / f"a.{suffix}", whole[:at] + junk + whole[at + length :]))
        assert all(source and target for source, target in pairs)


def test_missing_translations_on_both_sides_are_dropped_and_counted(tmp_path):
    pairs = [*PAIRS[:2], ("", "Seul."), *PAIRS[2:9], ("Alone.", " "), ("", ""), *PAIRS[9:]]
    paths = save_aligned(tmp_path / "a", pairs)
    assert read(*paths) == sorted(PAIRS)
    assert describe_corpus(open_corpus(paths))["dropped"] == {"blank": 1, "empty side": 2}


@pytest.mark.parametrize(
    "names",
    [
        ("train.tsv", "dev.tsv", "test.tsv"),
        ("train", "val", "test_2016"),
        ("train/text", "validation/text", "test/text"),
        ("unpacked/corpus.train", "unpacked/corpus.valid", "unpacked/corpus.test"),
        tuple(f"en-fr/{split}-00000-of-00001.parquet" for split in ("train", "validation", "test")),
    ],
    ids=lambda names: names[0],
)
def test_a_folder_keeps_its_own_splits(tmp_path, names):
    folder = tmp_path / "corpus"
    save(folder / "README.txt", "About this corpus")
    for name, pairs in zip(names, (PAIRS[:7], PAIRS[7:10], PAIRS[10:]), strict=True):
        if name.endswith(".tsv"):
            save(folder / name, as_tsv([HEADER, *pairs]))
        else:
            (save_parquet if name.endswith(".parquet") else save_aligned)(folder / name, pairs)
    facts = describe_corpus(open_corpus([folder]))
    assert facts["sizes"] == {"train": 7, "valid": 3, "test": 2}
    assert facts["examples"]["test"] == [list(pair) for pair in PAIRS[10:]]
    assert (facts["langs"], facts["made_splits"]) == (["en", "fr"], [])


def test_a_folder_gets_only_the_split_that_it_lacks(tmp_path):
    save_aligned(tmp_path / "corpus" / "train", numbered_pairs(100))
    save_aligned(tmp_path / "corpus" / "test", [*PAIRS[:3], ("", ""), *PAIRS[3:]])
    facts = describe_corpus(open_corpus([tmp_path / "corpus"]))
    assert facts["sizes"] == {"train": 95, "valid": 5, "test": 12}
    assert facts["dropped"] == {"blank": 1}


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["one.tsv", "two.tsv"], "nothing named train"),
        (["train.en"], "no partner"),
        (["train.tsv", "train.csv"], "more than one form"),
    ],
)
def test_an_unclear_folder_is_refused(tmp_path, names, cause):
    for name in names:
        save(tmp_path / "corpus" / name, "text\n")
    with pytest.raises(DataError, match=cause):
        open_corpus([tmp_path / "corpus"])


def test_wrong_paths_are_named(tmp_path):
    table, other = (save(tmp_path / name, as_tsv(PAIRS)) for name in ("a.txt", "b.txt"))
    mistakes = {"does not exist": [tmp_path / "c"], "twice": [table, table], "like a table": [table, other]}
    for cause, paths in mistakes.items():
        with pytest.raises(DataError, match=cause):
            open_corpus(paths)


def test_the_fingerprint_follows_content_and_not_place(tmp_path):
    here, there, changed = (
        open_corpus([save(tmp_path / name, as_tsv(pairs))]).fingerprint
        for name, pairs in {"a.tsv": PAIRS, "moved/b.tsv": PAIRS, "c.tsv": PAIRS[1:]}.items()
    )
    assert here == there != changed


@pytest.mark.parametrize("name", ["plain.tsv", "array.json", "memory.tmx"])
def test_the_estimate_is_near_the_training_size(tmp_path, name):
    path = save(tmp_path / f"{name}.gz", gzip.compress(FORMS[name](numbered_pairs(400)).encode()))
    assert estimate_pairs(open_corpus([path])) == pytest.approx(360, rel=0.02)


@pytest.mark.parametrize(
    ("name", "langs", "pairs"),
    [
        ("manythings-ara.txt", ("en", "ar"), 12_561),
        ("manythings-fra-head.txt", ("en", "fr"), 19_998),
        ("tico19.en-fr.tmx", None, 3071),
    ],
)
def test_real_downloads_are_read_whole(real_data, name, langs, pairs):
    kept = read(real_data / "own-corpora" / name, langs=langs)
    assert len(kept) == pairs
    assert not any("Attribution: tatoeba" in side for pair in kept for side in pair)


@pytest.mark.parametrize("reference", ["&#{};", "&#x{:X};", "&#x{:04x};", "{:c}"])
def test_controls_that_xml_forbids_are_cleaned_from_a_memory(tmp_path, reference):
    pairs = [(f"Control {code} is HERE{code}.", "Voici.") for code in range(32)]
    text = re.sub(r"HERE(\d+)", lambda found: f"a{reference.format(int(found[1]))}b", as_tmx(pairs))
    expected = [(clean_line(f"Control {code} is a{code:c}b."), "Voici.") for code in range(32)]
    assert read(save(tmp_path / "a.tmx", "\n" + text)) == sorted(expected)
