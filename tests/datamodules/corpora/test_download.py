import hashlib
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from datamodules.errors import DataUnavailableError
from datamodules.storage import stored
from datamodules.storage.download import Remote, download, download_any
from tests.support.corpora import save
from tests.support.file_server import FileServer, refusing_url

CONTENT = random.Random(0).randbytes(100_000)
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def server(online):
    with FileServer({"file": CONTENT}) as server:
        yield server


@pytest.fixture
def target(tmp_path):
    return tmp_path / "folder" / "file"


def fetch(server, target, check=SHA256):
    return download(Remote(f"{server.url}/file", check), target.parent).read_bytes()


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The HTTP library's pauses, recorded and not taken."""
    waits = []
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=waits.append, time=time.time))
    return waits


def test_a_file_is_fetched_once_even_by_commands_side_by_side(server, target):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: fetch(server, target), range(3))) == [CONTENT] * 3
    assert len(server.requests) == 1


@pytest.mark.parametrize("check", ["0" * 64, "0" * 32, lambda _: False])
def test_a_download_that_fails_its_check_is_named_and_leaves_nothing(server, target, check):
    with pytest.raises(DataUnavailableError, match=f"{server.url}/file"):
        fetch(server, target, check)
    assert not list(target.parent.glob("file*"))


def test_a_broken_connection_resumes_where_it_broke(server, target):
    server.break_after = 32_768
    assert fetch(server, target) == CONTENT
    assert [request.range for request in server.requests[:3]] == [None, "bytes=32768-", "bytes=65536-"]


def test_a_download_that_gains_no_ground_stops_and_the_next_run_resumes_it(server, target):
    server.break_after, server.honours_ranges = 32_768, False
    with pytest.raises(DataUnavailableError, match="resume"):
        fetch(server, target)
    assert not target.exists()
    server.break_after, server.honours_ranges = None, True
    assert fetch(server, target) == CONTENT
    assert server.requests[-1].range == "bytes=32768-"


@pytest.mark.parametrize("left", [b"x" * 9, b"x" * 200_000, CONTENT], ids=["stale", "long", "whole"])
def test_whatever_an_earlier_attempt_left_ends_as_the_right_file(server, target, left):
    save(target.with_name("file.part"), left)
    assert fetch(server, target) == CONTENT


def test_another_file_of_that_name_is_named_and_never_replaced(server, target):
    save(target, b"the user's")
    with pytest.raises(DataUnavailableError, match=str(target)):
        fetch(server, target)
    assert (target.read_bytes(), server.requests) == (b"the user's", [])


def test_passing_faults_are_retried_with_backoff(server, target, waits):
    server.faults = [429, "drop", 500, 503]
    assert fetch(server, target) == CONTENT
    assert (len(server.requests), waits) == (5, [1, 2, 4])


@pytest.mark.parametrize(("status", "requests"), [(404, 1), (503, 5)])
def test_a_lasting_fault_is_named(server, target, status, requests):
    server.status = status
    with pytest.raises(DataUnavailableError, match=str(status)):
        fetch(server, target)
    assert len(server.requests) == requests


def test_a_silent_host_is_given_up_on(server, target, monkeypatch):
    monkeypatch.setattr("datamodules.storage.download._TIMEOUT_SECONDS", 0.1)
    server.silent = True
    with pytest.raises(DataUnavailableError, match=server.url):
        fetch(server, target)


def test_an_address_that_refuses_gives_way_to_the_next(server, target):
    with refusing_url() as url:
        remotes = [Remote(f"{host}/file", SHA256) for host in (url, server.url)]
        assert download_any(remotes, target.parent, None).read_bytes() == CONTENT


def test_offline_makes_no_request(server, target, monkeypatch):
    monkeypatch.setenv("SEQREPRO_OFFLINE", "1")
    with pytest.raises(DataUnavailableError, match="SEQREPRO_OFFLINE"):
        fetch(server, target)
    assert not server.requests


def test_a_remembered_checksum_is_forgotten_when_the_file_changes(target, monkeypatch):
    monkeypatch.setattr(stored, "_REMEMBER_FROM_BYTES", 1)
    monkeypatch.setattr(stored, "_SETTLED_SECONDS", 0)
    os.utime(save(target, CONTENT), (1, 1))
    assert stored.file_sha256(target) == SHA256
    with monkeypatch.context() as without_hashing:
        without_hashing.delattr(hashlib, "file_digest")
        assert stored.file_sha256(target) == SHA256
    os.utime(save(target, CONTENT[::-1]), (2, 2))
    assert stored.file_sha256(target) == hashlib.sha256(CONTENT[::-1]).hexdigest()
