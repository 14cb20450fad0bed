import os

import pytest
from pydantic import BaseModel

from datamodules import DataError
from datamodules.storage.stored import DamagedError, read_record, replacing, write_atomically


class Note(BaseModel):
    format: int = 2
    seconds: float


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[" * 100_000, "not JSON"),
        ("[]", "no format number"),
        ('{"format": true, "seconds": 1}', "no format number"),
        ('{"format": 1, "seconds": "x"}', "seconds"),
    ],
    ids=["nested", "list", "format", "field"],
)
def test_a_damaged_record_is_named_with_its_fault(tmp_path, content, cause):
    write_atomically(tmp_path / "note.json", content)
    with pytest.raises(DamagedError, match=f"note.json is damaged.*{cause}"):
        read_record(tmp_path / "note.json", Note)


def test_an_older_record_opens_and_a_newer_one_asks_for_an_upgrade(tmp_path):
    path = tmp_path / "note.json"
    write_atomically(path, '{"format": 1, "seconds": 3}')
    assert read_record(path, Note).seconds == 3
    write_atomically(path, '{"format": 3}')
    with pytest.raises(DataError, match="Upgrade") as caught:
        read_record(path, Note)
    assert not isinstance(caught.value, DamagedError)


@pytest.mark.parametrize("make", [lambda path: path.write_text("new"), lambda path: path.mkdir()])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, make):
    write_atomically(tmp_path / "kept", "old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "kept") as partial:
        make(partial)
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept": "old"}


def test_a_file_is_flushed_through_a_handle_that_may_write_as_windows_requires(tmp_path, monkeypatch):
    flushed = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.append(os.write(descriptor, b"")))
    write_atomically(tmp_path / "note", "text")
    assert (len(flushed), (tmp_path / "note").read_text()) == (1, "text")
