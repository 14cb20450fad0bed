"""The errors that the command line turns into one message and an exit status, and notes to the user."""

import difflib
import sys
from collections.abc import Iterable
from unicodedata import category

_CONTROLS = ("Cc", "Cf", "Cs", "Zl", "Zp")
_NO_MEMORY_WORDS = ("out of memory", "can't allocate memory", "cannot allocate memory", "bad_alloc")


class UsageError(ValueError):
    """A mistake in a command, a setting or a file that the user can mend. Exit status 2."""


class RunError(RuntimeError):
    """A job failed while it ran. Finished work is kept. Exit status 1."""


class RanksLent(SystemExit):
    """This node only lent its ranks to node 0, which has the results. It ends a script with status 0."""


def is_out_of_memory(error: BaseException) -> bool:
    """torch and other native libraries raise a RuntimeError, which only its words tell apart."""
    return isinstance(error, MemoryError) or any(words in str(error).lower() for words in _NO_MEMORY_WORDS)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no name is near."""
    nearest = difflib.get_close_matches(word.lower(), list(known), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def note(text: str) -> None:
    """To standard error. File names and corpus text in it must not steer the terminal."""
    shown = "".join(ascii(c)[1:-1] if c != "\n" and category(c) in _CONTROLS else c for c in text)
    print(shown, file=sys.stderr, flush=True)
