import hashlib
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from datamodules.errors import DataUnavailableError
from datamodules.storage import checksums
from datamodules.storage.download import download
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


def test_a_file_is_fetched_once_even_by_commands_side_by_side(server, target):
    with ThreadPoolExecutor(3) as pool:
        paths = list(pool.map(lambda _: download(f"{server.url}/file", target, SHA256), range(3)))
    assert [path.read_bytes() for path in paths] == [CONTENT] * 3
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("checks", "cause"),
    [
        ({"checksum": "0" * 64}, "wrong checksum"),
        ({"checksum": "0" * 32}, "wrong checksum"),
        ({"size": 10}, "instead of 10"),
    ],
)
def test_a_download_that_fails_its_check_leaves_nothing(server, target, checks, cause):
    with pytest.raises(DataUnavailableError, match=cause):
        download(f"{server.url}/file", target, **checks)
    assert not list(target.parent.glob("file*"))


def test_a_broken_connection_resumes_where_it_broke(server, target):
    server.break_after = 32_768
    assert download(f"{server.url}/file", target).read_bytes() == CONTENT
    assert [request.range for request in server.requests[:3]] == [None, "bytes=32768-", "bytes=65536-"]


def test_a_download_that_gains_no_ground_stops_and_the_next_run_resumes_it(server, target):
    server.break_after, server.honours_ranges = 32_768, False
    with pytest.raises(DataUnavailableError, match="keeps breaking off"):
        download(f"{server.url}/file", target, SHA256)
    assert not target.exists()
    server.break_after, server.honours_ranges = None, True
    assert download(f"{server.url}/file", target, SHA256).read_bytes() == CONTENT
    assert server.requests[-1].range == "bytes=32768-"


@pytest.mark.parametrize(("name", "size"), [("file", 9), ("file.part", 9), ("file.part", 200_000)])
def test_a_corrupt_or_stale_leftover_is_replaced(server, target, name, size):
    save(target.with_name(name), b"x" * size)
    assert download(f"{server.url}/file", target, SHA256).read_bytes() == CONTENT


def test_an_http_error_is_named(server, target):
    with pytest.raises(DataUnavailableError, match="HTTP status 404"):
        download(f"{server.url}/other", target)
    assert len(server.requests) == 1


def test_a_refused_connection_is_named(online, target):
    with refusing_url() as url, pytest.raises(DataUnavailableError, match="Cannot reach 127.0.0.1"):
        download(f"{url}/file", target)


def test_a_request_that_gets_no_answer_is_sent_again(server, target):
    server.faults = ["stall"]
    assert download(f"{server.url}/file", target, SHA256, connect_seconds=0.5).read_bytes() == CONTENT
    assert len(server.requests) >= 2


def test_a_silent_host_is_given_up_on_after_three_requests(server, target):
    server.silent = True
    with pytest.raises(DataUnavailableError, match="did not answer within 0.7 seconds"):
        download(f"{server.url}/file", target, connect_seconds=0.1)
    assert len(server.requests) <= 3


@pytest.fixture
def waits(monkeypatch):
    """The HTTP library's pauses, recorded and not taken."""
    waits = []
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=waits.append, time=time.time))
    return waits


def test_passing_faults_are_retried_with_backoff(server, target, waits):
    server.faults = [429, "drop", 500, 503]
    assert download(f"{server.url}/file", target, SHA256).read_bytes() == CONTENT
    assert (len(server.requests), waits) == (5, [1, 2, 4])


@pytest.mark.parametrize(("header", "expected"), [("3", [3]), ("86400", [10]), ("soon", [])])
def test_retry_after_is_obeyed_up_to_a_cap(server, target, waits, header, expected):
    server.faults, server.retry_after = [503], header
    assert download(f"{server.url}/file", target, SHA256).read_bytes() == CONTENT
    assert waits == expected


def test_a_lasting_fault_is_named_after_five_requests(server, target, waits):
    server.status = 503
    with pytest.raises(DataUnavailableError, match="HTTP status 503"):
        download(f"{server.url}/file", target)
    assert len(server.requests) == 5


def test_offline_makes_no_request(server, target, monkeypatch):
    monkeypatch.setenv("SEQREPRO_OFFLINE", "1")
    with pytest.raises(DataUnavailableError, match="SEQREPRO_OFFLINE"):
        download(f"{server.url}/file", target)
    assert not server.requests


def test_a_remembered_checksum_is_forgotten_when_the_file_changes(target, monkeypatch):
    monkeypatch.setattr(checksums, "_REMEMBER_FROM_BYTES", 1)
    monkeypatch.setattr(checksums, "_SETTLED_SECONDS", 0)
    os.utime(save(target, CONTENT), (1, 1))
    assert checksums.file_sha256(target) == SHA256
    with monkeypatch.context() as without_hashing:
        without_hashing.delattr(hashlib, "file_digest")
        assert checksums.file_sha256(target) == SHA256
    os.utime(save(target, CONTENT[::-1]), (2, 2))
    assert checksums.file_sha256(target) == hashlib.sha256(CONTENT[::-1]).hexdigest()
