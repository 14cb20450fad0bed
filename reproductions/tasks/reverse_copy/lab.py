"""The jobs of the reverse-copy study."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from reproductions.design.lab import Lab
from reproductions.design.settings import Training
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
