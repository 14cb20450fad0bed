"""The jobs of the translation papers."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from datamodules.checksums import file_sha256
from datamodules.corpora import corpus_warnings
from reproductions.errors import UsageError
from reproductions.experiment import costs
from reproductions.experiment.lab import Lab, numbered
from reproductions.runner import Job, Store

_TOKENS_PER_WORD = {"words": 1.15, "pieces": 1.45}
_PAIR_SECONDS = {"words": 3e-4, "pieces": 1e-4}
_PREPARED_BYTES_PER_WORD = 28  # text, tokenised text and ids, of both sides
_THOT_SECONDS_PER_PAIR = 0.01
_LISTED_BYTES_PER_WORD = 9


class TextLab(Lab):
    @property
    def tokens(self) -> float:
        return self.corpus.mean_words * _TOKENS_PER_WORD[self.settings.data.vocabulary] + 1

    @property
    def vocabulary_sizes(self) -> tuple[int, int]:
        return self.settings.data.source_size, self.settings.data.target_size

    @cached_property
    def data(self) -> Job:
        options = asdict(self.settings.data)
        del options["corpus"]
        job = Job(
            "prepare",
            "prepare the corpus",
            "reproductions.tasks.prepare:corpus",
            {"content": self.corpus.fingerprint, "options": options},
            extras=self._whereabouts,
            needs="all-cores",
            seconds=3 + self.corpus.pairs * _PAIR_SECONDS[options["vocabulary"]],
        )
        self.disk[job] = round(self.corpus.pairs * self.corpus.mean_words * _PREPARED_BYTES_PER_WORD)
        return job

    def warnings(self, jobs: Sequence[Job], store: Store) -> list[str]:
        return corpus_warnings(self.corpus.source, store.result(self.data)) if self.corpus.own else []

    @cached_property
    def items(self) -> Job:
        settings = {"split": self.settings.decoding.split}
        function = "reproductions.tasks.prepare:sentences"
        return Job("items", "describe the evaluation set", function, settings, {"data": self.data})

    def decode(self, models: Sequence[Job], beam: int | None = None, **search: Any) -> Job:
        options = self._search(beam, search)
        if self.settings.data.vocabulary == "pieces":
            options["allow_unknown"] = False  # training never showed it as a target
        inputs = {"data": self.data, "items": self.items}
        return self._decoding_job("translation.jobs:translate", models, options, inputs)

    def summaries(self, model: Job, groups: dict[str, list[str]]) -> Job:
        function = "reproductions.tasks.translation.jobs:summaries"
        inputs, memory = numbered("model", [model]), costs.decoding_bytes(self.sizes[model], 1)
        return Job("summaries", "project summaries", function, {"groups": groups}, inputs, memory=memory)

    def choose(self, by: str, models: Sequence[Job] = ()) -> Job | None:
        """A choice from the phrase-based system's lists, or None where there are no such lists."""
        lists, split = self._lists, self.settings.decoding.split
        if lists is None or not {split, "valid" if by == "tuned" else split} <= set(lists.settings["splits"]):
            return None
        flops = sum(costs.sentence_flops(self.sizes[model], self.tokens) for model in models)
        return Job(
            "choose",
            f"rescore with {len(models)} model{'s' * (len(models) > 1)}" if models else f"choose the {by}",
            "reproductions.tasks.translation.rescoring:choose",
            {"by": by, "split": split},
            {"data": self.data, "items": self.items, "lists": lists, **numbered("model", models)},
            needs="device" if models else "core",
            seconds=5 + 30 * self.corpus.held_out * flops / costs.CORE_FLOPS,
            memory=costs.decoding_bytes(self.sizes[models[0]], len(models)) if models else 0,
        )

    @cached_property
    def _lists(self) -> Job | None:
        experiment, inputs = self.settings.experiment, {"data": self.data}
        given = {"test": experiment.nbest, "valid": experiment.valid_nbest}
        if paths := {split: str(Path(path).expanduser().absolute()) for split, path in given.items() if path}:
            settings = {"splits": {split: file_sha256(path) for split, path in paths.items()}}
            function = "reproductions.tasks.translation.rescoring:own_lists"
            return Job("lists", "read the n-best lists", function, settings, inputs, {"paths": paths})
        if not self.with_baseline:
            return None
        if self.scale == "paper":
            raise UsageError(
                "At paper scale the phrase-based lists are yours to supply, in Moses format: "
                "--set experiment.nbest=FILE and, for cho2014, --set experiment.valid_nbest=FILE."
            )
        from reproductions.phrase_based.thot import require_thot

        require_thot()
        job = Job(
            "lists",
            "train the phrase-based system",
            "reproductions.tasks.translation.rescoring:phrase_based",
            {
                "splits": ["valid", "test"],
                "candidates": experiment.candidates,
                "tuning_seconds": experiment.tuning_seconds,
            },
            inputs,
            seconds=experiment.tuning_seconds + _THOT_SECONDS_PER_PAIR * self.corpus.pairs,
        )
        words = 2 * self.corpus.held_out * experiment.candidates * self.corpus.mean_words
        self.disk[job] = round(words * _LISTED_BYTES_PER_WORD)
        return job
