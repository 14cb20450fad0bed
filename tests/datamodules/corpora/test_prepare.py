import errno
import json
import pickle
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.corpora import (
    SPLITS,
    CorpusOptions,
    CorpusSource,
    PreparedCorpus,
    describe_corpus,
    locate_corpus,
    open_corpus,
    plain_words,
    prepare,
    prepare_corpus,
    relevance,
    select,
)
from datamodules.errors import DataError
from datamodules.text.lines import clean_line
from datamodules.text.tokenizers import count_words, plain_word_counts
from datamodules.tokens import PAD
from tests.support.corpora import PAIRS, as_tsv, numbered_pairs, save, save_aligned

OPTIONS = CorpusOptions("pieces", 120, 120)


@pytest.fixture
def source():
    return locate_corpus("synthetic", ("en", "fr"), 300)


@pytest.fixture
def small_chunks(monkeypatch):
    for module in (select, prepare):
        monkeypatch.setattr(module, "CHUNK_CHARACTERS", 700)
    monkeypatch.setattr(relevance, "_LINES_AT_ONCE", 10)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}


def split_sources(path, **options):
    sources = {split: [] for split in SPLITS}
    for chosen in select.Selection(open_corpus([path]), CorpusOptions(**options)):
        sources[chosen.split] += [line.split("\t")[0] for line in chosen.lines]
    return sources


@pytest.mark.parametrize("vocabulary", ["pieces", "words"])
def test_any_rows_hold_their_sentences_ids_padded_on_the_right(source, tmp_path, small_chunks, vocabulary):
    prepare_corpus(source, CorpusOptions(vocabulary, 80, 80), tmp_path)
    corpus = PreparedCorpus(tmp_path)
    vocabularies = corpus.source_vocabulary, corpus.target_vocabulary
    for split in SPLITS:
        pairs = pickle.loads(pickle.dumps(corpus.pairs(split)))  # as a loader's worker gets it
        rows = list(range(len(pairs)))[::-1]
        for block, text, side in zip(pairs.take(rows), corpus.text(split), vocabularies, strict=True):
            encoded = [side.encode(text[row]) for row in rows]
            width = max(map(len, encoded))
            assert block.tolist() == [ids + [PAD] * (width - len(ids)) for ids in encoded]
        if vocabulary == "pieces":
            lengths = [[len(line.split()) for line in text] for text in corpus.text(split)]
            assert corpus.side_lengths(split).T.tolist() == lengths


def test_token_ids_are_mapped_and_not_loaded(source, tmp_path):
    import pyarrow as pa

    prepare_corpus(source, OPTIONS, tmp_path)
    before, pairs = pa.total_allocated_bytes(), PreparedCorpus(tmp_path).pairs("train")
    assert pa.total_allocated_bytes() - before < pairs.source_lengths.sum()


def test_worker_processes_write_the_same_bytes(source, tmp_path, small_chunks):
    for workers in (1, 2):
        prepare_corpus(source, OPTIONS, tmp_path / str(workers), workers)
    assert contents(tmp_path / "1") == contents(tmp_path / "2")


def test_it_runs_once_and_again_for_other_options(source, tmp_path):
    info = prepare_corpus(source, OPTIONS, tmp_path)
    written = (tmp_path / "train.arrow").stat().st_ino
    assert prepare_corpus(source, OPTIONS, tmp_path) == info
    assert (tmp_path / "train.arrow").stat().st_ino == written
    assert prepare_corpus(source, CorpusOptions(max_pairs=50), tmp_path)["sizes"]["train"] == 50


def counted(monkeypatch, module, name, fails_at=None):
    """The function's calls. One of them is interrupted."""
    calls, function = [], getattr(module, name)

    def wrapper(*arguments, **options):
        calls.append(arguments)
        if len(calls) == fails_at:
            raise KeyboardInterrupt
        return function(*arguments, **options)

    monkeypatch.setattr(module, name, wrapper)
    return calls


@pytest.mark.parametrize(
    ("module", "interrupted", "call"),
    [(relevance, "_scores", 9), (prepare, "_count_chunk", 2), (prepare, "_encode", 2)],
)
def test_an_interrupted_preparation_resumes_to_the_same_bytes(
    source, tmp_path, monkeypatch, small_chunks, module, interrupted, call
):
    options = CorpusOptions("words", 80, 80, max_pairs=100, selection="cross-entropy")
    scored, tokenised = counted(monkeypatch, relevance, "_scores"), counted(monkeypatch, prepare, "_count")
    prepare_corpus(source, options, tmp_path / "whole")
    counted(monkeypatch, module, interrupted, call)
    with pytest.raises(KeyboardInterrupt):
        prepare_corpus(source, options, tmp_path / "resumed")
    prepare_corpus(source, options, tmp_path / "resumed")
    assert contents(tmp_path / "resumed") == contents(tmp_path / "whole")
    assert sum(len(arguments[0]) for arguments in scored) == 2 * 300
    assert len(tokenised) == 2 + (interrupted == "_count_chunk")
    assert not list(tmp_path.glob("resumed/.preparing-*"))


def test_work_on_a_file_that_was_edited_and_restored_is_not_resumed(tmp_path, monkeypatch):
    path = save(tmp_path / "a.tsv", as_tsv(PAIRS))
    source, written = open_corpus([path]), counted(monkeypatch, prepare, "_write_text")
    counted(monkeypatch, prepare, "_encode", 1)
    with pytest.raises(KeyboardInterrupt):
        prepare_corpus(source, OPTIONS, tmp_path / "out")
    save(tmp_path / "copy", as_tsv(PAIRS)).replace(path)
    prepare_corpus(source, OPTIONS, tmp_path / "out")
    assert len(written) == 2 and not list(tmp_path.glob("out/.preparing-*"))


def test_a_full_disk_is_named_and_loses_nothing(source, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    prepare_corpus(source, OPTIONS, tmp_path)
    before = contents(tmp_path)
    monkeypatch.setattr(prepare, "_encode", fail)
    with pytest.raises(DataError, match="No space left on device"):
        prepare_corpus(source, CorpusOptions(max_pairs=50), tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["train.arrow", "train.tsv", "corpus.json"])
def test_a_truncated_file_is_named(source, tmp_path, name):
    prepare_corpus(source, OPTIONS, tmp_path)
    save(tmp_path / name, (tmp_path / name).read_bytes()[:500])
    with pytest.raises(DataError, match=f"{name} is missing or damaged"):
        corpus = PreparedCorpus(tmp_path)
        corpus.pairs("train")
        corpus.text("train")


def test_references_stay_untouched_and_out_of_the_vocabulary(tmp_path):
    held_out = [("How  big?", "Dix m²\xa0… Ж")]
    for split, pairs in {"train": PAIRS, "valid": held_out, "test": held_out}.items():
        save_aligned(tmp_path / "corpus" / split, pairs)
    info = prepare_corpus(open_corpus([tmp_path / "corpus"]), OPTIONS, tmp_path / "out")
    assert list(PreparedCorpus(tmp_path / "out").iter_text("test")) == held_out
    assert info["unknown_rate"]["train"]["target"] == 0 < info["unknown_rate"]["test"]["target"]


def test_describing_and_preparing_agree(source, tmp_path):
    options = CorpusOptions(max_words=8, max_pairs=100)
    described, prepared = describe_corpus(source, options), prepare_corpus(source, options, tmp_path)
    for key in ("sha256", "sizes", "dropped"):
        assert described[key] == prepared[key]
    assert prepared["sizes"]["train"] + sum(prepared["dropped"].values()) == 300


def test_a_source_survives_json(source):
    assert CorpusSource.from_json(json.loads(json.dumps(source.to_json()))) == source


def test_made_splits_are_seeded_and_share_no_source_sentence(tmp_path):
    pairs = [(form.format(n), f"Va {n}") for n in range(200) for form in ("Go {}.", "Go {}.", "go  {} !")]
    path = save(tmp_path / "a.tsv", as_tsv(pairs))
    sources = split_sources(path)
    numbers = [{text.split()[1].strip(".") for text in sources[split]} for split in SPLITS]
    assert list(map(len, numbers)) == [180, 10, 10]
    assert len(set.union(*numbers)) == 200
    assert sources == split_sources(path) != split_sources(path, seed=2)


def test_made_splits_do_not_depend_on_order_or_on_forgetting_candidates(tmp_path, monkeypatch):
    monkeypatch.setattr(select, "_MOST_HELD_OUT", 3)
    pairs = numbered_pairs(2000)
    expected = split_sources(save(tmp_path / "a.tsv", as_tsv(pairs)))
    monkeypatch.setattr(select, "_CANDIDATES", 96)
    found = split_sources(save(tmp_path / "b.tsv", as_tsv(pairs[::-1])), max_pairs=1993)
    assert (found["test"][::-1], found["valid"][::-1]) == (expected["test"], expected["valid"])
    assert len(found["train"]) == 1993


@given(st.integers(1, 300), st.integers(0, 300))
def test_the_draw_is_exact_across_blocks(monkeypatch, wanted, others):
    monkeypatch.setattr(select, "_DRAW_BLOCK", 64)
    draw = select._draw(wanted, wanted + others, seed=1)
    assert sum(next(draw) for _ in range(wanted + others)) == wanted


@given(st.lists(st.text("aÉΣ .!«猫の\xa0").map(clean_line)))
def test_fast_word_counts_equal_the_plain_ones(lines):
    assert [count_words(line) for line in lines] == [len(plain_words(line)) for line in lines]
    assert plain_word_counts(lines) == Counter(word for line in lines for word in plain_words(line))


@pytest.mark.parametrize("options", [{"vocabulary": "letters"}, {"source_size": 3}, {"max_pairs": 0}])
def test_impossible_options_are_refused(options):
    with pytest.raises(DataError, match=next(iter(options))):
        CorpusOptions(**options)


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_file_edited_after_its_fingerprint_is_not_stored_under_it(tmp_path, monkeypatch, when):
    path = save(tmp_path / "a.tsv", as_tsv(PAIRS))
    source, write_text = open_corpus([path]), prepare._write_text

    def edited_then_restored(*arguments):
        save(path, as_tsv(PAIRS[1:]))
        info = write_text(*arguments)
        save(path, as_tsv(PAIRS))
        return info

    if when == "before":
        save(path, as_tsv(PAIRS[::-1]))
    else:
        monkeypatch.setattr(prepare, "_write_text", edited_then_restored)
    with pytest.raises(DataError, match="changed after the command began"):
        prepare_corpus(source, OPTIONS, tmp_path / "out")
    assert not contents(tmp_path / "out")


def test_a_models_vocabularies_can_be_used(source, tmp_path):
    prepare_corpus(source, CorpusOptions("words"), tmp_path / "model")
    own = open_corpus([save(tmp_path / "a.tsv", as_tsv(PAIRS))])
    prepare_corpus(own, OPTIONS, tmp_path / "out")
    info = prepare_corpus(own, OPTIONS, tmp_path / "out", vocabularies_from=tmp_path / "model")
    model, corpus = PreparedCorpus(tmp_path / "model"), PreparedCorpus(tmp_path / "out")
    assert info["vocabulary"] == "words"
    assert corpus.target_vocabulary.fingerprint == model.target_vocabulary.fingerprint
    first = corpus.text("train")[0][0]
    assert corpus.pairs("train").take([0])[0][0].tolist() == model.source_vocabulary.encode(first)


@pytest.mark.parametrize(("vocabulary", "length"), [("words", 7), ("pieces", 3)])
def test_length_limits_count_moses_tokens_under_word_vocabularies(tmp_path, vocabulary, length):
    for split in SPLITS:
        save_aligned(tmp_path / "corpus" / split, [(f"Yes, it's {split}.", "Oui, c'est l'idée.")])
    prepare_corpus(open_corpus([tmp_path / "corpus"]), CorpusOptions(vocabulary), tmp_path / "out")
    assert PreparedCorpus(tmp_path / "out").training_lengths().tolist() == [length]


def test_only_a_users_word_vocabulary_has_a_key_of_its_own(source, tmp_path):
    own = open_corpus([save(tmp_path / "a.tsv", as_tsv(PAIRS))])
    assert source.content_key("words") == source.content_key("pieces") == source.fingerprint
    assert own.content_key("words") != own.content_key("pieces") == own.fingerprint


def test_a_synthetic_corpus_is_bounded():
    with pytest.raises(DataError, match="limit is 1,000,000"):
        locate_corpus("synthetic", ("en", "fr"), 10**9)
