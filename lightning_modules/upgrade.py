"""What the model.json of an earlier release does not say. It cannot be rewritten: jobs' keys hash it."""

import json
from pathlib import Path

_BUILTIN_EN_FR = "b9b6cdb3eb80cf1a9eed098f182310cf9f03958d71f57a9d6c88ce7dd850deb1"  # its weights


def sentences_trained_on(folder: Path, weights_sha256: str) -> int:
    """A model in a store lies beside its job, which tells how many pairs were joined."""
    if weights_sha256 == _BUILTIN_EN_FR:
        return 2
    try:
        return int(json.loads((folder.parent / "job.json").read_bytes())["settings"]["join"])
    except (OSError, ValueError, KeyError, TypeError):
        return 1
