"""The errors that the command line turns into one message and an exit status."""


class UsageError(ValueError):
    """A mistake in a command, a setting or a file that the user can mend. Exit status 2."""


class RunError(RuntimeError):
    """A job failed while it ran. Finished work is kept. Exit status 1."""
