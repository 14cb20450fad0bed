import hashlib
import json
import os
import shutil
import time

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from datamodules.storage import stored
from datamodules.storage.stored import DamagedError
from reproductions.errors import UsageError
from reproductions.jobs import records
from reproductions.jobs.store import Store, recorded_use
from tests.support.cli import cli
from tests.support.filled_store import FORMAT_1, begin, chain, contents, old_store, run

DATA, TRAIN, DECODE = chain()


def flip_a_byte(path):
    """Keeps the size and the modification time."""
    status, content = path.stat(), path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def change(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_changed_bytes_are_named_once_and_only_their_job_is_redone(store, capsys):
    run(store, [DECODE])
    flip_a_byte(weights := store.folder(TRAIN) / "model" / "weights")
    assert run(store, [DECODE], seconds=2.0) == ["train"]
    line, _ = capsys.readouterr().err.splitlines()
    assert f"{weights} is damaged" in line and weights.read_text() == "weights"


def test_a_checksum_is_remembered_until_the_file_changes(store, monkeypatch):
    monkeypatch.setattr(stored, "_SETTLED_SECONDS", 0)
    run(store, [TRAIN], weights="w" * 2**20)
    assert store.is_done(TRAIN)
    stored._remembered.cache_clear()
    hashed, file_digest = [], hashlib.file_digest
    monkeypatch.setattr(
        hashlib, "file_digest", lambda *args: hashed.append(args[0].name) or file_digest(*args)
    )
    assert Store(store.path).is_done(TRAIN) and not any(name.endswith("weights") for name in hashed)
    time.sleep(0.02)  # a tick of the file system's clock
    flip_a_byte(store.folder(TRAIN) / "model" / "weights")
    assert not store.is_done(TRAIN)


@pytest.mark.parametrize(
    "damage",
    [
        *("", "[]", "{}", "null", "[" * 100_000, '{"format": 1}', "\x00\xff"),
        *({"files": value} for value in ([], {}, {"../x": 1}, {"a\0": 1}, {"hypotheses.txt": "6"})),
        *({"seconds": value} for value in ("x", None, -1, float("nan"), 2.0)),
        *({"result": value} for value in ([], {"valid_bleu": 99.0, "seconds": 1.0})),
        *({name: None} for name in ("stamp", "inputs", "seal", "checksums", "format")),
    ],
    ids=lambda damage: ascii(damage)[:30],
)
def test_a_damaged_record_is_redone(store, damage, capsys):
    run(store, [DECODE])
    path = store.folder(DECODE) / "done.json"
    path.write_text(damage) if isinstance(damage, str) else change(path, **damage)
    assert run(store, [DECODE]) == ["decode"] and store.result(DECODE)["valid_bleu"] == 12.5
    assert f"{path} is damaged" in capsys.readouterr().err


@pytest.mark.parametrize("damage", [{"seconds": "x"}, {"threads": 0}, {"inputs": []}, {"ranks": True}])
def test_a_damaged_start_is_not_resumed(store, damage):
    folder = begin(store, DATA, {"checkpoints/step-1.ckpt": ""})
    assert store.resumed_threads(DATA) == 1
    change(folder / "job.json", **damage)
    store.add_seconds(DATA, 1)
    assert store.resumed_threads(DATA) is None
    assert run(store, [DATA]) == ["prepare"] and not (folder / "checkpoints").exists()


def test_a_damaged_store_record_is_written_anew_and_a_newer_record_is_refused(store):
    run(store, [DATA])
    (store.path / "store.json").write_text("[" * 100_000)
    assert run(Store(store.path), [TRAIN]) == ["train"]
    assert json.loads((store.path / "store.json").read_text()) == {"format": 1}
    change(store.folder(TRAIN) / "done.json", format=2)
    with pytest.raises(UsageError, match="has format 2"):
        store.unfinished([TRAIN])


def test_the_model_card_is_the_users_to_edit(store):
    run(store, [DECODE])
    (store.folder(TRAIN) / "model" / "README.md").write_text("My own words.")
    assert store.is_done(DECODE)


def test_a_copy_verifies_without_writing_anywhere(store, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "_SETTLED_SECONDS", 0)
    run(store, [DECODE], weights="w" * 2**20)
    copy = shutil.copytree(store.path, tmp_path / "deep" / "copy", copy_function=shutil.copy)
    monkeypatch.setenv("XDG_CACHE_HOME", str(copy / "store.json"))  # under which nothing can be made
    before = contents(copy)
    assert Store(copy).is_done(DECODE) and contents(copy) == before
    flip_a_byte(Store(copy).folder(DECODE) / "hypotheses.txt")
    assert Store(copy).unfinished([DECODE]) == [DECODE]


def test_every_output_and_result_of_the_first_format_is_verified_by_its_stamp(tmp_path):
    paths = sorted(old_store(tmp_path).glob("jobs/*/done.json"))
    assert len(paths) == len(list(FORMAT_1.glob("jobs/*/done.json"))) > 10
    for path in paths:
        done = records.verified(path)
        for name in done.files:
            flip_a_byte(path.parent / name)
            with pytest.raises(DamagedError, match=name):
                records.verified(path)
            flip_a_byte(path.parent / name)
        change(path, result=done.result | {"bleu": 40})
        with pytest.raises(DamagedError, match="done.json"):
            records.verified(path)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just("\udcff"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)
FIELDS = [
    (name, field)
    for name, schema in [("done.json", records.Done), ("job.json", records.Started)]
    for field in schema.model_fields
    if field != "format"
]


@given(st.sampled_from(FIELDS), JSON)
@example(("done.json", "result"), {"valid_bleu": 99.0})
@example(("job.json", "label"), "\udcff\x1b[2J")
def test_no_value_in_a_record_gives_a_traceback_or_another_result(tmp_path_factory, place, value):
    store = Store(tmp_path_factory.mktemp("store"))
    run(store, [TRAIN])
    change(store.folder(TRAIN) / place[0], **{place[1]: value})
    listed = cli("ls", "--out", store.path)
    assert listed.status == 0 and "99.00" not in listed.out and "\x1b" not in listed.out
    assert cli("prune", "--out", store.path).status == 0
    run(store, [DECODE])
    assert store.is_done(DECODE) and store.result(TRAIN) == {"valid_bleu": 12.5, "seconds": 1.0}


def test_a_result_nested_up_to_the_parsers_limit_is_damage(store):
    run(store, [DATA])
    text = (path := store.folder(DATA) / "done.json").read_text()
    for depth in range(800, 1000):
        path.write_text(text.replace("12.5", "[" * depth + "]" * depth))
        assert not store.is_done(DATA)


def test_a_path_that_is_not_utf8_can_be_recorded(store):
    with recorded_use(store, "paper", [DATA], ["--data", "caf\udce9"]):
        begin(store, DATA, {})
        store.finish(DATA, {"name": "caf\udce9", "counts": {"caf\udce9": float("nan"), 2: 1, 10: 1}})
    assert store.is_done(DATA) and store.result(DATA)["name"] == "caf\udce9"
