"""The measures of reverse copy that follow from the text of the greedy outputs."""

from collections.abc import Sequence

import numpy as np

from datamodules.digit_strings import as_text, held_out
from reproductions.jobs.files import shares


def item_statistics(outputs: Sequence[str], split: str, length: int) -> dict[str, np.ndarray]:
    wanted = [as_text(string[::-1]) for string in held_out(split, length).tolist()]
    padded = [(output.split() + [""] * length)[:length] for output in outputs]
    right = np.array(padded) == np.array([string.split() for string in wanted])  # [N, S]
    errors_before = np.cumsum(~right, axis=1) - ~right
    after_error = errors_before > 0
    return {
        "per_word_free": shares(right.sum(1), length),
        "per_word_after_error": shares((right & after_error).sum(1), after_error.sum(1)),
        "whole_greedy": shares(np.array(outputs) == np.array(wanted)),
    }
