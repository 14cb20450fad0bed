"""The three splits, and what data sets call them."""

import re

SPLITS = ("train", "valid", "test")

_NAMES = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev", "devel", "development", "newsdev"), "valid"),
    **dict.fromkeys(("test", "testing", "tst", "devtest", "newstest", "wmttest", "generaltest"), "test"),
}


def split_named(word: str) -> str | None:
    """Our name for the split that a data set calls `word`, if it is one."""
    return _NAMES.get(word.strip().lower())


def splits_in(name: str) -> list[str]:
    """The splits that the words of a file's name stand for, in order."""
    return [_NAMES[word] for word in re.findall("[a-z]+", name.lower()) if word in _NAMES]
