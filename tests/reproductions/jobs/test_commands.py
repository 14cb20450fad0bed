"""Whole commands: signalled from outside, sharing a store, and on a full disk."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from reproductions.jobs.display import Display
from reproductions.jobs.resources import Resources
from reproductions.jobs.runner import run_jobs
from reproductions.jobs.store import Store
from tests.support.toy_jobs import REPOSITORY, toy, toy_training


@pytest.mark.parametrize(
    ("number", "whom", "status"),
    [
        (signal.SIGTERM, "command", 143),
        (signal.SIGTERM, "everyone", 143),  # as SLURM does
        (signal.SIGINT, "group", 130),  # as Ctrl-C does
        (signal.SIGHUP, "group", 129),
        (signal.SIGKILL, "command", -9),
        (signal.SIGKILL, "group", -9),
    ],
)
def test_a_signal_leaves_no_process_and_keeps_finished_work(start, store, number, whom, status):
    first = toy("first")
    sleepers = [toy(name, [first], "leave_a_child", {"sleep": 100}) for name in "ab"]
    command = start(sleepers, jobs=3)
    command.until(lambda: all((store.folder(job) / "child").exists() for job in sleepers))
    (os.killpg if whom == "group" else os.kill)(command.process.pid, number)
    if whom == "everyone":
        for process in command.descendants():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
    assert command.end() == status
    assert "Traceback" not in command.output
    assert (f"Stopped by {number.name}" in command.output) == (number != signal.SIGKILL)
    assert store.unfinished(sleepers) == sleepers

    again = start([toy(name, [first], "leave_a_child") for name in "ab"])
    assert again.end() == 0
    assert "first" not in again.output and not store.unfinished(sleepers)


def test_jobs_run_where_the_temporary_folder_is_too_deep_for_a_socket(start, store, tmp_path):
    (deep := tmp_path / ("x" * 120)).mkdir()
    command = start([toy("a")], environment={"TMPDIR": str(deep)})
    assert command.end() == 0, command.output


def test_under_nohup_a_closed_terminal_stops_nothing(start, store, tmp_path):
    began, closed = tmp_path / "began", tmp_path / "closed"
    job = toy("a", extras={"touch": str(began), "wait_for": str(closed)})
    command = start([job], launcher=["nohup", sys.executable])
    command.until(began.exists)
    os.killpg(command.process.pid, signal.SIGHUP)
    closed.touch()
    assert command.end() == 0, command.output
    assert store.unfinished([job]) == []


def test_a_second_ctrl_c_does_not_wait_for_a_job_to_save(start, store):
    job = toy("deaf", function="ignore_sigterm")
    command = start([job])
    command.until((store.folder(job) / "deaf").exists)
    command.process.send_signal(signal.SIGINT)
    command.until(lambda: "Ctrl-C again" in command.output)
    with pytest.raises(subprocess.TimeoutExpired):
        command.process.wait(1.2)
    command.process.send_signal(signal.SIGINT)
    command.process.wait(60)
    assert command.end() == 130


def test_two_commands_on_one_store_run_each_job_once(start, store, tmp_path):
    journal, gate = tmp_path / "journal", tmp_path / "gate"
    extras = {"journal": str(journal)}
    slow = toy("slow", extras=extras | {"wait_for": str(gate)})
    middle = [toy(f"m{number}", [slow], extras=extras | {"sleep": 0.1}) for number in range(6)]
    last = toy("last", middle, extras=extras)
    one, other = start([last]), start([last])
    one.until(lambda: "waiting for slow" in one.output + other.output)
    gate.touch()
    assert [one.end(), other.end()] == [0, 0]
    assert sorted(journal.read_text().split()) == sorted(job.label for job in [slow, *middle, last])
    written = (store.folder(last) / "hypotheses.txt").read_text()
    assert written == "".join(f"slowm{n}" for n in range(6)) + "last"


def test_a_waiting_command_takes_over_from_a_killed_one(start, store, tmp_path):
    began = tmp_path / "began"
    first = start([toy("a", extras={"touch": str(began), "sleep": 100})])
    first.until(began.exists)
    second = start([toy("a", extras={"text": "second"})])
    second.until(lambda: "waiting for a" in second.output)
    first.process.kill()
    assert [first.end(), second.end()] == [-9, 0]
    assert (store.folder(toy("a")) / "hypotheses.txt").read_text() == "second"


def test_a_job_ends_if_the_process_that_started_it_is_killed(start, store, tmp_path):
    began = tmp_path / "began"
    command = start([toy("a", extras={"touch": str(began), "sleep": 100})])
    command.until(lambda: began.exists() and began.read_text())
    psutil.Process(int(began.read_text())).parent().kill()
    assert command.end() == 1
    assert not store.is_done(toy("a"))


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the job ends when it next runs Python")
def test_a_killed_command_ends_even_a_job_that_is_deep_in_native_code(start, store):
    job = toy("a", function="hold_the_interpreter")
    command = start([job])
    command.until((store.folder(job) / "holding").exists)
    command.process.kill()
    assert command.end() == -9


SCRIPT = """
import sys, threading
sys.path[:0] = {path!r}
from reproductions.jobs.store import Store
from reproductions.jobs.resources import Resources
from reproductions.jobs.runner import run_jobs
from tests.support.toy_jobs import toy

print("the script runs")
run_jobs([toy("a")], Store("out"), Resources())
thread = threading.Thread(target=run_jobs, args=([toy("b")], Store("out"), Resources()))
thread.start()
thread.join()
"""
OWN_PROCESS = """
import multiprocessing
code = "print('its child speaks'); import signal; signal.raise_signal(15)"
child = multiprocessing.get_context("forkserver").Process(target=exec, args=(code,))
child.start()
child.join()
print(child.exitcode)
"""


@pytest.mark.parametrize("how", ["script.py", "-mscript", "-c", "-"])
def test_a_script_needs_no_main_guard_and_may_use_a_thread(start, store, tmp_path, how):
    script = SCRIPT.format(path=[str(tmp_path / "stubs"), str(REPOSITORY)])
    (tmp_path / "script.py").write_text(script)
    command = [sys.executable, how, script]
    run = subprocess.run(command, input=script, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert run.stdout == "the script runs\n" and "Warning" not in run.stderr
    assert store.unfinished([toy("a"), toy("b")]) == [], run.stderr


def test_the_callers_own_use_of_the_fork_server_still_prints_and_hears_signals(start, tmp_path):
    script = SCRIPT.format(path=[str(tmp_path / "stubs"), str(REPOSITORY)]) + OWN_PROCESS
    run = subprocess.run([sys.executable, "-u", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout == "the script runs\nits child speaks\n-15\n", run.stderr


@pytest.mark.parametrize("terminal", [True, False])
def test_only_a_terminal_gets_bars_and_labels_stay_text(monkeypatch, terminal):
    monkeypatch.setenv("FORCE_COLOR", "1")  # as Jupyter sets it
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    stream.isatty = lambda: terminal
    job = toy("[bold]a[/red]\x1b]0;title\x07")
    with Display([job]) as display, display.running(job):
        display.finished(job, 1)
    output = stream.getvalue()
    assert ("━" in output) == ("\x1b[" in output) == terminal
    assert r"[1/1] [bold]a[/red]\x1b]0;title" in output and "\x1b]" not in output


def test_two_ranks_resume_exactly_after_the_command_is_killed(start, store, tmp_path):
    held = toy_training(ranks=2, extras={"events": [["train", 8, 0, "await-stop"]]})
    command = start([held], torch=True, devices=2)
    command.until((store.folder(held) / "waiting").exists)
    command.process.kill()
    assert command.end() == -9

    job, elsewhere = toy_training(ranks=2), Store(tmp_path / "uninterrupted")
    for place in (store, elsewhere):
        run_jobs([job], place, Resources(devices=2))
    assert store.result(job)["steps_taken"] == list(range(7, 13))
    assert store.result(job)["digest"] == elsewhere.result(job)["digest"]


def test_a_full_disk_is_one_error_and_loses_no_checkpoint(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = 'mount -t tmpfs -o size=2m tmpfs "$0" && exec "$@"'
    private_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, disk]
    if not shutil.which("unshare") or subprocess.run([*private_disk, "true"], capture_output=True).returncode:
        pytest.skip("needs a user namespace in which to mount a small disk")
    command = [*private_disk, sys.executable, "-m", "tests.reproductions.jobs.full_disk", disk]
    run = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    story = json.loads(run.stdout)
    assert len(story["errors"]) == 3
    for error in story["errors"]:
        assert "no space left" in error.lower() and str(disk) in error
    assert story["checkpoints"][-1] == "step-000000004.ckpt"
    assert story["steps_taken"] == list(range(5, 13))
    assert story["digest"] == story["uninterrupted_digest"]


def test_the_time_left_counts_no_work_of_an_earlier_attempt():
    resumed, elsewhere, fresh = jobs = [toy(name, seconds=1000) for name in "abc"]
    display = Display(jobs)
    display.finished(elsewhere, None)
    with display.running(resumed) as progress:
        for done in (2, 3):
            progress(done, 4, "")
    run = display._bars.tasks[0]
    assert (run.completed, run.remaining) == (250, 250 + fresh.seconds)
