"""Runs the command line as a user would, but in this process, which spares an import of torch each time."""

import contextlib
import io
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from reproductions import main

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = [sys.executable, str(ROOT / "reproduce.py")]


@dataclass
class Answer:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def lines(self):
        assert self.status == 0, self.err
        return self.out.split("\n")[:-1]

    def refuses(self, *phrases, status=2):
        assert self.status == status and "Traceback" not in self.err, self.err
        assert self.err.count("error: ") == 1
        for phrase in phrases:
            assert phrase in self.err


def cli(*arguments, stdin=b""):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", newline="\n", write_through=True) for _ in range(2))
    given = io.TextIOWrapper(io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin))
    with patch.object(sys, "stdin", given), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    return Answer(status, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


def settings(**values):
    """data__max_pairs=5 -> --set data.max_pairs=5"""
    return [part for key, value in values.items() for part in ("--set", f"{key.replace('__', '.')}={value}")]
