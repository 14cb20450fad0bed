"""The error that every reader raises for input the user can mend."""


class DataError(ValueError):
    """Data is missing, damaged or ambiguous. The message names the cause and, where there is one, the fix."""


class DataUnavailableError(DataError):
    """A named corpus or pretrained model is not on disk and cannot be downloaded."""
