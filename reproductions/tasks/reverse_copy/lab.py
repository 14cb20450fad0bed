"""The jobs of the reverse-copy study."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from datamodules.digit_strings import as_text, held_out
from reproductions.design.lab import Lab
from reproductions.design.settings import Training
from reproductions.jobs.files import shares
from reproductions.jobs.job import Job

_WORDS = 13


class CopyLab(Lab):
    @property
    def vocabulary_sizes(self) -> tuple[int, int]:
        return _WORDS, _WORDS

    def _train(self, name: str, member: int, shape: dict[str, Any], training: Training) -> Job:
        training = replace(training, steps=training.steps or 1000)
        data = self.settings.data
        # What is not set stays out of the key, so that models from before these two settings are found.
        shape = {key: value for key, value in shape.items() if key != "bidirectional" or value}
        lengths = {"length": data.length}
        if data.shortest:
            lengths["shortest"] = data.shortest
        return self._training_job(name, member, shape, training, {}, **lengths)

    def decode(self, models: Sequence[Job], beam: int | None = None, **search: Any) -> Job:
        decoding = self.settings.decoding
        settings = {
            "digits": self.settings.data.length,
            "beam": beam or decoding.beam,
            "split": decoding.split,
            "measures": 2,  # raised when the job gains a measure, so that stored models are measured again
        }
        return self._model_job("measure", "measure {}", "reverse_copy.jobs:measure", models, settings, {}, 5)


def item_statistics(outputs: Sequence[str], split: str, length: int) -> dict[str, np.ndarray]:
    """The measures that follow from the text of the greedy outputs."""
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
