import hashlib
import io
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.corpora import corpus_facts, locate_corpus, tatoeba
from datamodules.errors import DataError, DataUnavailableError
from tests.support.corpora import as_tsv, numbered_pairs, save
from tests.support.file_server import FileServer

EN_FR = ("en", "fr")
TEXT = as_tsv(numbered_pairs(30))


def zipped(text, name="fra.txt"):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(name, text)
    return content.getvalue()


def splits_of(source):
    return {part.split: list(tatoeba.read_tatoeba(part)) for part in source.parts}


def crossing(splits):
    """The sentences, of either side, that two splits share."""
    shared = set()
    for side in (0, 1):
        train, valid, test = ({pair[side].casefold() for pair in pairs} for pairs in splits.values())
        shared |= train & valid | train & test | valid & test
    return shared


@pytest.fixture
def hosts(online, monkeypatch):
    """Both addresses on one server, with a small stand-in for the file."""
    with FileServer() as server:
        monkeypatch.delenv("SEQREPRO_TATOEBA_URL", raising=False)
        monkeypatch.setattr(tatoeba, "URLS", [f"{server.url}/{host}/fra-eng.zip" for host in "ab"])
        monkeypatch.setattr(tatoeba, "_CHECKSUM", hashlib.sha256(TEXT.encode()).hexdigest())
        monkeypatch.setattr(tatoeba, "HELD_OUT_SOURCES", {"test": 4, "valid": 2})
        yield server


@pytest.mark.parametrize(
    "first", [None, b"<html>", zipped("Go.\tVa !\n")], ids=["absent", "damaged", "changed"]
)
def test_the_second_address_serves_where_the_first_fails(hosts, first):
    hosts.files = {"b/fra-eng.zip": zipped(TEXT, "fra-eng/fra.txt")} | (
        {"a/fra-eng.zip": first} if first else {}
    )
    assert not corpus_facts("tatoeba").present()
    source = locate_corpus("tatoeba", EN_FR)
    assert [len(pairs) for pairs in splits_of(source).values()] == [24, 2, 4]
    assert corpus_facts("tatoeba").present() and locate_corpus("tatoeba", EN_FR) == source
    assert [request.name for request in hosts.requests] == ["a/fra-eng.zip", "b/fra-eng.zip"]


def test_damaged_and_changed_downloads_are_refused_by_name_and_not_kept(hosts, home):
    hosts.files = {"a/fra-eng.zip": zipped(TEXT)[:-30], "b/fra-eng.zip": zipped(TEXT + "Go.\tVa !\n")}
    with pytest.raises(DataUnavailableError, match="a/fra-eng.zip is damaged.*b/fra-eng.zip is damaged"):
        locate_corpus("tatoeba", EN_FR)
    assert not list(home.glob("tatoeba/fra*"))


def test_a_mirror_replaces_both_addresses(hosts, monkeypatch):
    hosts.files = {"mirror/fra-eng.zip": zipped(TEXT)}
    monkeypatch.setenv("SEQREPRO_TATOEBA_URL", f"{hosts.url}/mirror/")
    locate_corpus("tatoeba", EN_FR)
    assert [request.name for request in hosts.requests] == ["mirror/fra-eng.zip"]


def test_a_file_of_the_users_is_used_if_it_is_the_same_and_else_named_and_kept(hosts, home):
    path = save(home / "tatoeba/fra.txt", TEXT)
    forward, backward = (splits_of(locate_corpus("tatoeba", langs)) for langs in (EN_FR, EN_FR[::-1]))
    assert backward["test"] == [pair[::-1] for pair in forward["test"]]
    save(path, TEXT + "Go.\tVa !\n")
    with pytest.raises(DataError, match="fra.txt"):
        locate_corpus("tatoeba", EN_FR)
    assert path.is_file() and not hosts.requests


@given(st.lists(st.tuples(*[st.text("abAB", min_size=1, max_size=4)] * 2), max_size=40))
def test_no_sentence_crosses_the_split_and_no_pair_is_lost(monkeypatch, pairs):
    monkeypatch.setattr(tatoeba, "HELD_OUT_SOURCES", {"test": 2, "valid": 2})
    splits = tatoeba.split_pairs(pairs)
    assert not crossing(splits)
    assert sorted(pair for part in splits.values() for pair in part) == sorted(pairs)


def test_the_real_split_is_fixed_and_nothing_crosses_it(real_data, monkeypatch):
    monkeypatch.setenv("SEQREPRO_DATA", str(real_data))
    source = locate_corpus("tatoeba", EN_FR)
    splits = splits_of(source)
    assert not crossing(splits)
    assert sum(map(len, splits.values())) == 167_130
    assert len({english for english, _ in splits["test"]}) >= 3000
    digest = hashlib.sha256(repr(splits).encode()).hexdigest()
    assert (source.fingerprint[:16], digest[:16]) == ("b92e28fb290ad182", "4e66c3683f8cbb1e")
