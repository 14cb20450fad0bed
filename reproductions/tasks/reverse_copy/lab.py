"""The jobs of the reverse-copy study."""

from dataclasses import asdict, replace
from typing import Any

from reproductions.experiment.lab import Lab, numbered
from reproductions.runner import Job

_WORDS = 13


class CopyLab(Lab):
    @property
    def vocabulary_sizes(self) -> tuple[int, int]:
        return _WORDS, _WORDS

    def arm(self, name: str, length: int, sampling: str | None = None, **model: Any) -> list[Job]:
        """Trains one setting under every seed, and returns the jobs that measure those models."""
        shape, training = asdict(self.settings.model) | model, self.settings.training
        training = replace(training, sampling=sampling or training.sampling, steps=training.steps or 1000)  # type: ignore[arg-type]
        decoding = self.settings.decoding
        return [
            Job(
                "measure",
                f"measure {name}, seed {self.seed + member}",
                "reproductions.tasks.reverse_copy.jobs:measure",
                {"length": length, "beam": decoding.beam, "split": decoding.split},
                numbered(
                    "model", [self._training_job(name, member, "copier", shape, training, {}, length=length)]
                ),
                needs="device",
                seconds=2,
            )
            for member in self.seeds
        ]
