"""`run_jobs` and the store, with real workers."""

import json
import platform
import shutil
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from datamodules.errors import DataError, DataUnavailableError
from reproductions.errors import RunError, UsageError
from reproductions.jobs.job import Job
from reproductions.jobs.resources import Resources
from reproductions.jobs.runner import run_jobs
from reproductions.jobs.store import Store
from tests.support.toy_jobs import REPOSITORY, is_running, toy, wait_until


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "journal"


def chain(journal, **first_extras):
    extras = {"journal": str(journal)}
    first = toy("a", extras=extras | first_extras)
    return first, toy("b", [first], extras=extras)


def test_inputs_come_first_and_a_second_run_does_nothing(store, journal, capfd):
    first, second = chain(journal)
    run_jobs([second], store, Resources())
    assert (store.folder(second) / "hypotheses.txt").read_text() == "ab"
    assert store.result(second)["inputs"] == {"a": store.result(first)}
    assert (store.folder(first) / "log.txt").read_text() == "to standard output\nto standard error\n"
    out, err = capfd.readouterr()
    assert out == "" and "[2/2] b" in err and "to standard" not in err

    times = {path: path.stat().st_mtime_ns for path in store.path.rglob("*")}
    run_jobs([second], Store(store.path), Resources())
    assert journal.read_text() == "a\nb\n"
    assert times == {path: path.stat().st_mtime_ns for path in store.path.rglob("*")}
    assert capfd.readouterr() == ("", "")


def test_chosen_jobs_go_first_and_each_end_is_told(store, journal, capfd):
    first, second = chain(journal)
    long = toy("long", extras={"journal": str(journal)}, seconds=1000)

    def rows(job):
        yield f"row of {job.label}\nis {(store.folder(job) / 'hypotheses.txt').read_text()}"

    run_jobs([long, second], store, Resources(), rows, first=[second])
    assert journal.read_text() == "a\nb\nlong\n"
    assert "row of b\nis ab\nstarted long" in capfd.readouterr().err


def test_the_key_is_the_kind_the_settings_and_the_inputs():
    job = Job("train", "label", "a:b", {"x": 1, "y": 2}, {"data": toy("a")})
    assert job == Job("train", "other", "a:b", {"y": 2, "x": 1}, {"data": toy("a")}, {"extra": 1}, ranks=8)
    assert job != Job("decode", "label", "a:b", job.settings, job.inputs)
    assert job != Job("train", "label", "a:b", {"x": 1, "y": 3}, job.inputs)
    assert job != Job("train", "label", "a:b", job.settings, {"data": toy("b")})


@pytest.mark.parametrize("damage", ["deleted", "output-cut", "mark-cut"])
def test_a_damaged_job_is_redone_and_its_dependants_kept_if_it_comes_out_the_same(store, journal, damage):
    first, second = chain(journal, timeless=True)
    run_jobs([second], store, Resources())
    if damage == "deleted":
        shutil.rmtree(store.folder(first))
    else:
        (store.folder(first) / ("hypotheses.txt" if damage == "output-cut" else "done.json")).write_text("")
    run_jobs([second], store, Resources())
    assert journal.read_text() == "a\nb\na\n"
    assert store.is_done(second)


def test_an_input_that_comes_out_differently_is_never_paired_with_stale_work(store, journal):
    first, second = chain(journal, timeless=True)
    run_jobs([second], store, Resources())
    (store.folder(second) / "stale").touch()
    shutil.rmtree(store.folder(first))
    run_jobs(chain(journal, timeless=True, text="z"), store, Resources())
    assert (store.folder(second) / "hypotheses.txt").read_text() == "zb"
    assert not (store.folder(second) / "stale").exists()


def test_a_moved_store_is_still_done(store, journal, tmp_path):
    jobs = chain(journal)
    run_jobs(jobs, store, Resources())
    assert Store(store.path.rename(tmp_path / "moved")).unfinished(jobs) == []


def test_jobs_run_side_by_side(store, tmp_path):
    """Each waits for the next one to have begun, so they can only end together."""
    marks = [str(tmp_path / name) for name in "abc"]
    jobs = [toy(f"j{n}", extras={"touch": marks[n], "wait_for": marks[n - 1]}) for n in range(3)]
    run_jobs(jobs, store, Resources(cores=3))
    assert store.unfinished(jobs) == []


@pytest.mark.parametrize(
    "resources", [Resources(cores=4, jobs=1), Resources(cores=4, memory=15), Resources()]
)
def test_jobs_memory_or_cores_keep_them_apart(store, resources):
    jobs = [toy(name, extras={"sleep": 0.2}, memory=10) for name in "ab"]
    run_jobs(jobs, store, resources)
    earlier, later = sorted(store.result(job)["span"] for job in jobs)
    assert earlier[1] < later[0]


def test_a_worker_is_fresh_and_gets_its_threads_and_the_present_environment(store, tmp_path, monkeypatch):
    jobs = [toy(name, extras={"describe": True}, needs="device") for name in "ab"]
    run_jobs(jobs[:1], store, Resources())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOY", "later")
    monkeypatch.setenv("SLURM_PROCID", "3")
    run_jobs(jobs, store, Resources(cores=2))
    first, second = map(store.result, jobs)
    assert first["pid"] != second["pid"]
    assert (first["threads"], second["threads"], second["product"]) == ([1, 1], [2, 2], 300**3)
    assert second["server_threads"] == 1  # a fork copies no thread, but does copy the locks that one holds
    assert second["cwd"] == str(tmp_path)
    assert second["variables"] == {"TOY": "later", "SLURM_PROCID": None, "CUDA_VISIBLE_DEVICES": ""}


@pytest.mark.parametrize("kind", [DataError, DataUnavailableError, UsageError, RunError])
def test_an_expected_error_arrives_unchanged_and_finished_work_stays(store, kind):
    good = toy("good")
    bad = toy("bad", [good], "fail", {"how": kind.__name__})
    after = toy("after", [bad])
    with pytest.raises(kind) as raised:
        run_jobs([after], store, Resources())
    assert (type(raised.value), str(raised.value)) == (kind, "é [b] on\ntwo lines")
    assert store.unfinished([after]) == [bad, after]


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("KeyError", r"'bad' failed \(KeyError: .*The details are in .*log\.txt"),
        ("not-json", "is not JSON"),
        ("full-disk", "^The disk is full"),
        ("memory", "ran out of memory"),
        ("shared-memory", "ran out of shared memory"),
        ("killed", "was killed"),
        ("sys.exit", "SystemExit"),
        ("exit", "exited early with status 0"),
    ],
)
def test_any_other_failure_is_one_line_that_names_its_cause(store, how, message):
    job = toy("bad", function="fail", extras={"how": how})
    with pytest.raises(RunError, match=message) as raised:
        run_jobs([job], store, Resources())
    assert "\n" not in str(raised.value) and not store.is_done(job)


def test_a_failing_rank_is_reported_and_not_the_others_lost_connections(store):
    job = toy("bad", function="fail", extras={"how": "DataError", "rank": 2}, needs="device", ranks=3)
    with pytest.raises(DataError, match="two lines"):
        run_jobs([job], store, Resources(devices=3))
    assert "Traceback" in (store.folder(job) / "logs" / "rank-2.txt").read_text()


def test_a_killed_rank_is_to_blame(store):
    job = toy("bad", function="fail", extras={"how": "killed", "rank": 1}, needs="device", ranks=2)
    with pytest.raises(RunError, match="was killed"):
        run_jobs([job], store, Resources(devices=2))


def test_a_finished_job_leaves_no_process(store):
    job = toy("parent", function="leave_a_child")
    run_jobs([job], store, Resources())
    with suppress(psutil.NoSuchProcess):
        child = psutil.Process(store.result(job)["pid"])
        assert wait_until(lambda: not is_running(child), 30)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tunes glibc's allocator")
def test_a_worker_reuses_freed_memory(store):
    job = toy("faults", function="count_page_faults")
    run_jobs([job], store, Resources())
    assert store.result(job)["late_faults"] < 25_000  # ten fresh tensors would touch 49,000 pages


def test_a_store_that_cannot_be_used_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="is a file"):
        Store(tmp_path / "file")
    with pytest.raises(UsageError, match="Cannot write in"):
        run_jobs([toy("a")], Store(tmp_path / "file" / "out"), Resources())
    (tmp_path / "store.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(UsageError, match="has format 2"):
        Store(tmp_path)


@pytest.mark.parametrize(
    ("module", "absent"),
    [("reproductions.jobs.runner", "torch"), ("reproductions.jobs.inventory", "reproductions.jobs.runner")],
)
def test_the_runner_imports_no_torch_and_the_store_no_runner(module, absent):
    code = f"import sys, {module}; sys.exit({absent!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=REPOSITORY).returncode == 0
