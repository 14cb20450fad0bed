"""The entry point: runs one command, and turns every expected failure into one message and a status."""

import errno
import io
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from reproductions.cli.arguments import parse_arguments, split_plugins
from reproductions.errors import RunError, UsageError, is_out_of_memory, note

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
    plugins: list[str] = []
    try:
        words, plugins = split_plugins(argv)
        for plugin in plugins:
            from lightning_modules.systems import load_plugin

            load_plugin(plugin)
        args = parse_arguments(words, " ".join(program))
        args.plugin, args.command_line = plugins, [*program, *argv]
        args.run(args)
        sys.stdout.flush()
    except BaseException as error:
        return _status_after(error, plugins)
    return 0


def _status_after(error: BaseException, plugins: list[str]) -> int:
    """Tells the user what went wrong. An error that nobody expects is raised again, with its traceback."""
    in_plugin = _place_in_plugin(error, plugins)
    if isinstance(error, SystemExit):
        if in_plugin:
            return _fail(f"{in_plugin}: it ended the program before the command was done.", 2)
        return error.code if isinstance(error.code, int) else int(error.code is not None)
    if isinstance(error, KeyboardInterrupt):
        return _fail("Stopped. Finished work is kept.", 130)
    if isinstance(error, UsageError | RunError):
        return _fail(str(error), 2 if isinstance(error, UsageError) else 1)
    if isinstance(error, ModuleNotFoundError) and (error.name or "").partition(".")[0] not in _OWN_PACKAGES:
        return _fail(
            f"The library {error.name} is not installed. Run `make install` and then `. .venv/bin/activate`, "
            "or `pip install -c constraints.txt .` in an environment of your own.",
            2,
        )
    # These two need libraries, which may have been what was missing.
    from datamodules.errors import DataError
    from reproductions.jobs.job import Interrupted

    if isinstance(error, DataError):
        return _fail(str(error), 2)
    if isinstance(error, Interrupted):
        return _fail(str(error), error.status)
    if is_out_of_memory(error):
        return _fail("The command ran out of memory. Try a narrower beam, fewer models or less input.", 1)
    if in_plugin:
        return _fail(f"{in_plugin}: {type(error).__name__}: {error}", 2)
    if isinstance(error, BrokenPipeError):  # the reader has what it wanted, as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    if isinstance(error, OSError):
        message = (
            f"{error.strerror or error}: {error.filename}" if error.filename else error.strerror or error
        )
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return _fail(f"{message}. Finished work is kept.", 1)
        return _fail(f"{message}.", 2)
    raise error


def _place_in_plugin(error: BaseException, plugins: list[str]) -> str:
    """The start of a message, if the error arose while a plugin's code ran."""
    names = {str(Path(plugin).resolve()): plugin for plugin in plugins}
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename in names:
            return f"The plugin {names[frame.filename]} failed, line {frame.lineno}"
    return ""


def _fail(message: str, status: int) -> int:
    note(f"error: {message}" if status <= 2 else message)
    return status
