"""A job's own output goes to its log, so the command must tell the user what matters."""

import os
import subprocess

import pytest

from tests.support.cli import PROGRAM, cli, settings

SMALL = ["--scale", "demo", *settings(training__steps=2, model__hidden=8, model__embedding=8)]


def warnings_in(text):
    return [line for line in text.split("\n") if line.startswith("warning: ")]


def test_the_warnings_about_a_users_corpus_come_before_training(tmp_path):
    sources, targets = ([f"{word} {number}" for number in range(60)] for word in ("cat", "chat"))
    files = tmp_path / "first.txt", tmp_path / "second.txt"
    for path, lines in zip(files, (sources, targets), strict=True):
        path.write_text("\n".join(lines) + "\n")
    trained = cli("train", "cho", *SMALL, "--data", *files, "--out", tmp_path / "runs")
    assert trained.status == 0, trained.err
    (warning,) = warnings_in(trained.err)
    assert "--langs" in warning
    assert trained.err.index(warning) < trained.err.index("started train")


def test_a_failed_meteor_is_told_with_its_cause_and_can_be_tried_again(tmp_path):
    pytest.importorskip("pycocoevalcap")
    java = tmp_path / "java"
    only_one = settings(
        data__images=30, experiment__seeds=1, experiment__meteor="true", experiment__finetune_steps=0
    )

    def run(script, *options):
        java.write_text(f"#!/bin/sh\n{script}\n")
        java.chmod(0o755)
        # In a new process, because jobs take their PATH from a server that outlives `cli`.
        return subprocess.run(
            [*PROGRAM, "vinyals2015", *SMALL, *only_one, *options, "--out", tmp_path / "runs"],
            env={**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"},
            capture_output=True,
            text=True,
            check=True,
        )

    failed = warnings_in(run("echo no heap >&2; exit 1").stderr)
    assert failed and all("METEOR was not computed (no heap)" in warning for warning in failed)
    mended = run("echo Final score: 0.777", "--redo", "meteor")
    assert not warnings_in(mended.stderr) and "77.7" in mended.stdout


def test_closed_streams_get_a_message_and_no_traceback(tmp_path):
    def closed(stream, *arguments):
        command = ["sh", "-c", f'"$@" {stream}>&-', "sh", *PROGRAM, *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    without_output, without_errors = closed(1, "ls"), closed(2, "no-such-command")
    assert without_output.returncode == 2 and "Standard output is closed" in without_output.stderr
    assert (without_errors.returncode, without_errors.stdout) == (2, "")
