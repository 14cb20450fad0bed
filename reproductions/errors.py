"""The errors that the command line turns into one message and an exit status."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """A mistake in a command, a setting or a file that the user can mend. Exit status 2."""


class RunError(RuntimeError):
    """A job failed while it ran. Finished work is kept. Exit status 1."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no name is near."""
    nearest = difflib.get_close_matches(word.lower(), list(known), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]}?" if nearest else ""
