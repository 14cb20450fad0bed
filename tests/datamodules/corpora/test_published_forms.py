"""Corpora as they are downloaded. tests/cases holds small, made-up files with the traits of real ones."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from datamodules.captions import open_captions
from datamodules.corpora import (
    CorpusOptions,
    CorpusSource,
    PreparedCorpus,
    describe_corpus,
    estimate_words,
    open_corpus,
    prepare_corpus,
    read_test_set,
)
from datamodules.errors import DataError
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
)
from tests.support.scores import score_translations

FIRST = ["My neighbour washes the bicycle.", "Mon voisin lave le vélo."]


def described(*paths, langs=None):
    return describe_corpus(open_corpus(paths, langs))


def sizes(facts):
    return tuple(facts["sizes"].values())


def splits_read(facts):
    return {Path(part["files"][0]).name: part["split"] for part in facts["read"]}


@pytest.mark.parametrize("case", ["iwslt", "iwslt/en-fr", "two-forms", "newstest", "splitcol/p.csv"])
def test_the_published_splits_are_found(case):
    facts = described(CASES / case)
    assert (sizes(facts), facts["made_splits"], facts["langs"]) == ((40, 10, 10), [], ["en", "fr"])
    assert facts["examples"]["train"][0] == FIRST
    assert not any("<" in side or "@@" in side for pair in read(CASES / case) for side in pair)


def test_copies_with_subword_marks_are_named_as_unread():
    facts = described(CASES / "two-forms")
    assert sorted(facts["unread"]) == sorted(map(str, (CASES / "two-forms").glob("*.bpe.*")))
    assert "not read: test.bpe.en" in facts["warnings"][-1]


def test_a_copy_is_known_by_its_text_whatever_it_is_called(tmp_path):
    save_aligned(tmp_path / "c/train", PAIRS)
    save_aligned(
        tmp_path / "c/train.mine", [tuple(side.lower().replace("e", "e@@ ") for side in p) for p in PAIRS]
    )
    save_aligned(tmp_path / "c/train.more", numbered_pairs(5))
    assert list(splits_read(described(tmp_path / "c"))) == ["train.en", "train.more.en"]


@pytest.mark.parametrize(
    "splits",
    [
        {"train": "train", "newstest2013": "valid", "newstest2014": "test"},
        {"train": "train", "tst2012": "valid", "tst2013": "test"},
        {"europarl": "train", "newsdev2016": "valid", "newstest2016": "test"},
        {"train": "train", "val": "valid", "test_2016": "test", "test_2017": "test"},
        {
            "train": "train",
            "newstest2015-enfr": "valid",
            "newstest2016-enfr": "test",
            "newstest2016-fren": None,
        },
    ],
    ids=lambda splits: list(splits)[-1],
)
def test_held_out_sets_may_be_named_by_year(tmp_path, splits):
    for name in splits:
        save_aligned(tmp_path / "c" / name, numbered_pairs(5, name))
    facts = described(tmp_path / "c", langs=("en", "fr"))
    assert splits_read(facts) == {f"{name}.en": split for name, split in splits.items() if split}


def test_wmts_sgml_pairs_are_found_in_a_folder(tmp_path):
    save_aligned(tmp_path / "c/train", numbered_pairs(40))
    for old, new in {"src.en.sgm": "-src.en.sgm", "ref.fr.sgm": "-ref.fr.sgm"}.items():
        shutil.copy(CASES / "sgm" / old, tmp_path / f"c/newstest2015{new}")
    assert described(tmp_path / "c")["examples"]["test"][0] == FIRST


ROWS = [
    (*pair, split)
    for pair, split in zip(PAIRS, ["Train"] * 7 + ["", "dev", "dev", "dev", "test"], strict=True)
]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", as_csv([("subset", "en", "fr"), *((row[2], *row[:2]) for row in ROWS)])),
        ("a.tsv", as_tsv(ROWS)),
        ("a.jsonl", as_jsonl({"en": en, "fr": fr, "split": split} for en, fr, split in ROWS)),
        ("b.jsonl", as_jsonl({"translation": {"en": en, "fr": fr}, "split": s} for en, fr, s in ROWS)),
        ("a.parquet", None),
    ],
    ids=lambda value: value if value and len(value) < 10 else "",
)
def test_a_split_column_in_every_form(tmp_path, name, content):
    if content is None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        pq.write_table(pa.table(list(zip(*ROWS, strict=True)), names=["en", "fr", "split"]), tmp_path / name)
    else:
        save(tmp_path / name, content)
    facts = described(tmp_path / name)
    assert (sizes(facts), facts["examples"]["test"]) == ((8, 3, 1), [list(PAIRS[-1])])


def test_an_unknown_split_is_refused(tmp_path):
    with pytest.raises(DataError, match="unknown split 'later'"):
        described(save(tmp_path / "a.csv", as_csv([("en", "fr", "split"), *ROWS, ("A", "Un", "later")])))


def test_the_files_name_gives_the_order_of_columns():
    (path,) = (CASES / "name-order").iterdir()
    assert all("Nachbar" not in english for english, _ in read(path, langs=("en", "de")))
    assert read(path, langs=("de", "en")) == sorted(pair[::-1] for pair in read(path, langs=("en", "de")))
    assert open_corpus([path]).langs == ("de", "en")


@pytest.mark.parametrize("header", [[], [("English", "French")]])
def test_a_name_yields_to_a_header_and_to_the_text(tmp_path, header):
    assert read(save(tmp_path / "news.fr-en.tsv", as_tsv([*header, *PAIRS]))) == sorted(PAIRS)


def test_wmts_xml_since_2021():
    path = CASES / "wmtxml/test.en-fr.xml"
    assert described(path)["pairs"] == 30
    assert tuple(FIRST) in read(path) and tuple(FIRST[::-1]) in read(path, langs=("fr", "en"))
    sources, (references,) = read_test_set(path, [path])
    assert (len(sources), [sources[0], references[0]]) == (30, FIRST)


@pytest.mark.parametrize(("case", "name"), [("xliff/m.xlf", "XLIFF"), ("po/fr.po", "gettext PO")])
def test_translators_formats_are_named_with_a_way_to_convert_them(case, name):
    for path in CASES / case, (CASES / case).parent:
        with pytest.raises(DataError, match=f"{name}.*po2tmx"):
            open_corpus([path], ("en", "fr"))


@pytest.mark.parametrize("vocabulary", ["pieces", "words"])
@pytest.mark.parametrize("case", ["bengali-nfc", "persian-zwnj"])
def test_a_model_that_writes_its_targets_ids_scores_100(tmp_path, case, vocabulary):
    source = replace(open_corpus([CASES / case]), corrections=())  # its test set is its training text
    prepare_corpus(source, CorpusOptions(vocabulary), tmp_path)
    corpus = PreparedCorpus(tmp_path)
    outputs = list(map(corpus.target_vocabulary.decode, corpus.pairs("test").take(range(24))[1]))
    scores = score_translations(outputs, [corpus.text("test")[1]], corpus.langs[1])
    assert (scores.bleu, scores.bleu_tokenized, scores.chrf) == pytest.approx((100, 100, 100))


def test_mean_words_are_estimated_across_a_sorted_file(tmp_path):
    pairs = [(f"w{n} " * (1 + n // 100), f"m{n} " * (1 + n // 100)) for n in range(2000)]
    assert estimate_words(open_corpus([save(tmp_path / "a.tsv", as_tsv(pairs))])) == pytest.approx(
        10.5, rel=0.05
    )


@pytest.mark.parametrize(
    ("stem", "extra"), [("Tatoeba.en-fr", "Tatoeba.en-fr.xml"), ("train.tags.en-fr", "train.en")]
)
def test_a_description_or_monolingual_text_beside_the_pairs_is_named_and_left(tmp_path, stem, extra):
    for lang, word in (("en", "cat"), ("fr", "chat")):
        (tmp_path / f"{stem}.{lang}").write_text("".join(f"{word} {number}\n" for number in range(40)))
    (tmp_path / extra).write_text("<cesAlign/>\n")
    source = open_corpus([tmp_path], ("en", "fr"))
    assert describe_corpus(source)["pairs"] == 40 and [Path(path).name for path in source.unread] == [extra]


def test_english_in_the_second_column_overrules_the_files_name(tmp_path):
    (path := tmp_path / "en-ja.tsv").write_text("".join(f"猫{n}です\tthe cat is {n}\n" for n in range(40)))
    assert describe_corpus(open_corpus([path], ("ja", "en")))["examples"]["train"][0][0].startswith("猫")


@pytest.mark.parametrize("langs", [None, ("en", "fr"), ("eng_Latn", "fra_Latn")])
def test_files_named_by_flores_codes(langs):
    facts = described(CASES / "flores-codes/corpus", langs=langs)
    assert (sizes(facts), facts["warnings"]) == ((40, 10, 10), [])
    assert splits_read(facts) == {
        "train.eng_Latn": "train",
        "dev.eng_Latn": "valid",
        "devtest.eng_Latn": "test",
    }


def test_a_long_tag_is_tokenised_by_its_languages_rules(tmp_path):
    source = open_corpus([CASES / "flores-codes/corpus"], ("eng_Latn", "fra_Latn"))
    prepare_corpus(source, CorpusOptions("words"), tmp_path)
    assert PreparedCorpus(tmp_path).target_vocabulary.spell("l'hôpital") == ["l'", "hôpital"]


@pytest.mark.parametrize("langs", [None, ("en", "fr")])
def test_a_memory_may_mix_the_regions_of_a_language(langs):
    facts = described(CASES / "tmx-regions/memory.tmx", langs=langs)
    assert (facts["pairs"], facts["dropped"], facts["langs"]) == (40, {}, ["en", "fr"])


def test_two_regions_in_one_unit_must_be_chosen_between(tmp_path):
    rows = [(en, en.upper(), fr) for en, fr in PAIRS]
    path = save(tmp_path / "a.tmx", as_tmx(rows, ("en-GB", "en-US", "fr")))
    assert read(path, langs=("en-US", "fr")) == sorted(row[1:] for row in rows)
    with pytest.raises(DataError, match="holds en more than once"):
        read(path)


def test_a_code_page_is_named_and_enters_the_fingerprint(tmp_path):
    turkish = shutil.copy(CASES / "code-pages/windows1254.tr", tmp_path / "a.tr")
    english = save(
        tmp_path / "a.en", "".join(f"Line {n}.\n" for n in range(len(turkish.read_bytes().splitlines())))
    )
    source = open_corpus([english, turkish])
    assert source.notes[0].startswith("a.tr is not Unicode, and was read as Windows-1254.")
    assert source.fingerprint != CorpusSource.of("", "own", source.langs, source.parts).fingerprint
    assert {target for _, target in read(english, turkish, langs=None)} == set(
        (CASES / "code-pages/utf8.tr").read_text("utf-8").splitlines()
    )


def test_a_pipe_is_refused_as_a_data_set(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in "-", tmp_path / "pipe":
        for opener in open_corpus, open_captions:
            with pytest.raises(DataError, match="is a pipe or a device"):
                opener([path])


def test_a_wmt_folder_with_several_pairs_of_languages():
    facts = described(CASES / "wmt-de-en", langs=("en", "de"))
    assert sizes(facts) == (30, 23, 17)
    assert facts["examples"]["train"][0] == ["The doctor sees a red boat.", "Der Arzt sieht ein rotes Boot."]


def test_a_table_of_another_pair_of_languages_is_left_unread(tmp_path):
    save(tmp_path / "c/train.en-fr.tsv", as_tsv(PAIRS))
    save(tmp_path / "c/train.en-de.tsv", as_tsv((f"Dog {n}.", f"Hund {n}.") for n in range(20)))
    assert read(tmp_path / "c") == sorted(PAIRS)


def test_numbered_references(tmp_path):
    source = open_corpus([CASES / "numbered-refs"], ("de", "en"))
    assert (sizes(describe_corpus(source)), source.unread) == ((60, 10, 10), ())
    prepare_corpus(source, CorpusOptions(), tmp_path)
    first = PreparedCorpus(tmp_path).items("test")[0]
    assert first.references == ["The doctor wants the tree.", "This doctor wants the tree."]


def test_files_numbered_in_both_languages_are_not_paired_by_guess(tmp_path):
    for n in "12":
        save_aligned(tmp_path / "c/train", numbered_pairs(9, n), (f"en{n}", f"fr{n}"))
    with pytest.raises(DataError, match="in both languages"):
        open_corpus([tmp_path / "c"])


def test_the_longer_of_two_copies_is_read():
    facts = described(CASES / "two-trains")
    assert (sizes(facts), [Path(path).name for path in facts["unread"]]) == ((40, 10, 10), ["train.tsv"])


@pytest.mark.parametrize("langs", [None, ("en", "fr"), ("fr", "en")])
def test_columns_of_language_codes_name_the_sentences(langs):
    pairs = read(CASES / "tatoeba-labels/dev.txt", langs=langs)
    pair = "A neighbour paints the house.", "Un voisin peint la maison."
    assert len(pairs) == 60 and (pair[::-1] if langs == ("fr", "en") else pair) in pairs


def test_git_lfs_pointers_are_refused():
    with pytest.raises(DataError, match="git lfs pull"):
        open_corpus([CASES / "lfs-pointers"])


def test_dutch_is_not_taken_for_english_by_its_word_is(tmp_path):
    pairs = [(f"It's room {n}.", f"Het is kamer {n} of niet.") for n in range(40)]
    assert read(save(tmp_path / "a.tsv", as_tsv(pairs)), langs=("en", "nl")) == sorted(pairs)
