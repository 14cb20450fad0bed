import gzip
import hashlib

import pytest

from datamodules.corpora import corpus_facts, describe_corpus, locate_corpus, named
from datamodules.errors import DataError, DataUnavailableError
from tests.support.corpora import save
from tests.support.file_server import FileServer, refusing_url


@pytest.fixture
def mirror(online, monkeypatch):
    """Small stand-ins for the six files, taken for the published ones."""
    files = {name: gzip.compress(f"{name} one\n{name} two\n".encode()) for name in named._MULTI30K_FILES}
    sums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    monkeypatch.setattr(named, "_MULTI30K_FILES", sums)
    with FileServer(files) as server:
        monkeypatch.setenv("SEQREPRO_MULTI30K_URL", server.url)
        yield server


def test_it_is_downloaded_once_into_the_data_folder(mirror, home):
    assert not corpus_facts("multi30k").present()
    source = locate_corpus("multi30k", ("en", "fr"))
    assert corpus_facts("multi30k").present()
    assert describe_corpus(source)["examples"]["valid"][0] == ["val.en.gz one", "val.fr.gz one"]
    assert locate_corpus("multi30k", ("en", "fr")) == source
    assert len(mirror.requests) == len(list(home.glob("multi30k/*.gz"))) == 6
    assert source.notes == ()


def test_a_tampered_download_is_not_kept(mirror, home):
    mirror.files["val.fr.gz"] = gzip.compress(b"other\ntext\n")
    with pytest.raises(DataUnavailableError, match="val.fr.gz is damaged"):
        locate_corpus("multi30k", ("en", "fr"))
    assert not list(home.glob("multi30k/val.fr*"))


def test_when_unreachable_it_says_how_to_supply_the_files(online, monkeypatch):
    with refusing_url() as url:
        monkeypatch.setenv("SEQREPRO_MULTI30K_URL", url)
        with pytest.raises(DataUnavailableError, match="127.0.0.1.*train.en.gz.*SEQREPRO_DATA"):
            locate_corpus("multi30k", ("en", "fr"))


def test_files_that_the_user_changed_are_used_and_noted(mirror, home):
    save(home / "multi30k" / "train.fr", "un\ndeux\n")
    assert "published checksums: train.fr." in locate_corpus("multi30k", ("en", "fr")).notes[0]


def test_a_truncated_file_is_named(mirror, home):
    save(home / "multi30k" / "train.fr.gz", mirror.files["train.fr.gz"][:-10])
    with pytest.raises(DataError, match="train.fr.gz"):
        describe_corpus(locate_corpus("multi30k", ("en", "fr")))


def test_the_real_files_pass_the_published_checksums(online, real_data, monkeypatch):
    with FileServer({path.name: path.read_bytes() for path in real_data.glob("multi30k/*.gz")}) as server:
        monkeypatch.setenv("SEQREPRO_MULTI30K_URL", server.url)
        facts = describe_corpus(locate_corpus("multi30k", ("en", "fr")))
    assert facts["sizes"] == {"train": 29_000, "valid": 1014, "test": 1000}
    assert facts["dropped"] == {}
    assert sum(map(len, server.files.values())) == corpus_facts("multi30k").download_bytes
