"""The entry point: runs one command, and turns every expected failure into one message and a status."""

import errno
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from reproductions.cli.arguments import parse_arguments
from reproductions.errors import RunError, UsageError

_OWN_PACKAGES = ("reproductions", "lightning_modules", "datamodules", "reports")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line, by default this process's, and returns its exit status."""
    argv = list(sys.argv[1:] if argv is None else argv)
    program = ["python", "reproduce.py"] if Path(sys.argv[0]).name == "reproduce.py" else ["seqrepro"]
    if sys.stderr is None:  # closed, in which case `print` would send warnings to standard output
        sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    if sys.stdout is None:
        return _fail("Standard output is closed. Send it to a file, or to /dev/null.", 2)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that lacks a corpus's letters
    try:
        _run(argv, program)
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] in _OWN_PACKAGES:
            raise
        return _fail(
            f"The library {error.name} is not installed. Run `make install` and then `. .venv/bin/activate`, "
            "or `pip install -c constraints.txt .` in an environment of your own.",
            2,
        )
    except UsageError as error:
        return _fail(str(error), 2)
    except RunError as error:
        return _fail(str(error), 1)
    except KeyboardInterrupt:
        return _fail("Stopped. Finished work is kept.", 130)
    except BrokenPipeError:  # the reader has what it wanted, as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        where = f": {error.filename}" if error.filename else ""
        return _fail(
            f"{error.strerror or error}{where}." + " Finished work is kept." * full, 1 if full else 2
        )
    except _Stopped as stop:
        return _fail(*stop.args)
    return 0


class _Stopped(Exception):
    """A message and a status."""


def _run(argv: list[str], program: list[str]) -> None:
    if argv[:1] in (["-h"], ["--help"], []):
        parse_arguments(argv, " ".join(program))  # needs no library, and exits
    # Imported here, where a missing library is reported.
    from datamodules.errors import DataError
    from reproductions.runner import Interrupted

    try:
        args = parse_arguments(argv, " ".join(program))
        args.command_line = [*program, *argv]
        args.run(args)
        sys.stdout.flush()
    except DataError as error:
        raise UsageError(str(error)) from error
    except Interrupted as stop:
        raise _Stopped(str(stop), stop.status) from None


def _fail(message: str, status: int) -> int:
    # File names and corpus text in a message must not steer the terminal.
    shown = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in message)
    print(f"error: {shown}" if status <= 2 else shown, file=sys.stderr)
    return status
