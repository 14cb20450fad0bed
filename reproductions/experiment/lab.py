"""Turns a paper's wishes into jobs. A job's key holds only what decides its outcome, so papers share work."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from reproductions.experiment import costs
from reproductions.experiment.corpus import Corpus
from reproductions.experiment.design import Paper
from reproductions.experiment.settings import MECHANICAL, Settings, Training
from reproductions.runner import Job, Store

_SAMPLING = ("sampling_final", "sampling_choice")
_FINETUNING = ("finetune_steps", "finetune_rate")


@dataclass
class Lab:
    """What all tasks share. Each task has a subclass, which adds its data and its evaluation."""

    paper: Paper
    scale: str
    settings: Settings
    corpus: Corpus
    seed: int = 1
    ranks: int = 1
    with_baseline: bool = False
    sizes: dict[Job, costs.Size] = field(default_factory=dict)  # of every model that was asked for
    disk: dict[Job, int] = field(default_factory=dict)  # estimated peak bytes
    steps: dict[Job, int] = field(default_factory=dict)  # estimated

    @property
    def seeds(self) -> range:
        return range(self.settings.experiment.seeds)

    @property
    def data(self) -> Job | None:
        """The job that prepares the corpus."""
        return None

    @property
    def tokens(self) -> float:
        """In an average sentence, with its end token."""
        return self.corpus.mean_words + 1

    @property
    def vocabulary_sizes(self) -> tuple[int, int]:
        raise NotImplementedError

    def warnings(self, jobs: Sequence[Job], store: Store) -> list[str]:
        """What the user should know of these finished jobs, whose own output goes only to their logs."""
        return []

    def decode(self, models: Sequence[Job], beam: int | None = None, **search: Any) -> Job:
        raise NotImplementedError

    def ensemble(self, models: Sequence[Job], size: int, beam: int | None = None) -> Job | None:
        """None, for a row that stays empty, where too few seeds were trained."""
        return self.decode(models[:size], beam) if size <= len(models) else None

    def train(
        self,
        name: str,
        member: int = 0,
        *,
        system: str | None = None,
        model: Mapping[str, Any] | None = None,
        training: Mapping[str, Any] | None = None,
    ) -> Job:
        """`model` and `training` change the paper's settings. Under another `system`, `model` is whole."""
        shape = dict(model or {}) if system else asdict(self.settings.model) | dict(model or {})
        recipe = replace(self.settings.training, **(training or {}))
        return self._train(name, member, system or self.paper.system, shape, recipe)

    def _train(self, name: str, member: int, system: str, shape: dict[str, Any], training: Training) -> Job:
        return self._training_job(name, member, system, shape, training, {"data": self.data})

    def _training_job(
        self,
        name: str,
        member: int,
        system: str,
        shape: dict[str, Any],
        training: Training,
        inputs: Mapping[str, Job | None],
        *,
        further_seconds: float = 0,
        **settings: Any,
    ) -> Job:
        seed, size = self.seed + member, costs.model_size(system, shape, *self.vocabulary_sizes)
        unused = {*MECHANICAL, *_FINETUNING, *(_SAMPLING if training.sampling == "never" else ())}
        # Defaults are left out, so that a setting which a later release adds retrains nothing.
        chosen = {
            one.name: value
            for one in fields(training)
            if one.name not in unused and (value := getattr(training, one.name)) != one.default
        }
        steps = costs.training_steps(training, round(self.corpus.pairs * training.length_share))
        tokens = settings.get("length", self.tokens)
        job = Job(
            "train",
            f"train {name}, seed {seed}",
            "reproductions.training.job:train",
            {"system": system, "model": shape, "training": chosen, "seed": seed, **settings},
            {key: needed for key, needed in inputs.items() if needed is not None},
            {
                "name": f"{name}, seed {seed}",
                "group": f"{self.paper.name}-{self.scale}",
                "mechanical": {key: getattr(training, key) for key in MECHANICAL},
                **self._whereabouts,
            },
            needs="device",
            ranks=self.ranks,
            seconds=costs.training_seconds(size, training, steps, tokens) + further_seconds,
            memory=costs.training_bytes(size, training, self._longest(training), self.ranks),
        )
        self.sizes[job], self.steps[job] = size, steps
        self.disk[job] = costs.stored_bytes(size, training)
        return job

    def _longest(self, training: Training) -> int:
        limit = training.max_words or getattr(self.settings.data, "max_words", None) or 10**9
        return round(min(6 * self.tokens, limit * self.tokens / self.corpus.mean_words))

    @cached_property
    def _whereabouts(self) -> dict[str, Any]:
        """Where the data lies, which is no part of any key."""
        return {"source": self.corpus.source.to_json()} if self.corpus.source else {}

    def _search(self, beam: int | None, changes: Mapping[str, Any]) -> dict[str, Any]:
        decoding = self.settings.decoding
        search = {name: getattr(decoding, name) for name in ("alpha", "penalty", "allow_unknown")}
        search |= {"width": beam or decoding.beam, **changes}
        # Normalisation ranks finished hypotheses, and greedy search has only one.
        return search | {"alpha": float(search["alpha"]) if search["width"] > 1 else 0.0}

    def _decoding_job(
        self,
        function: str,
        models: Sequence[Job],
        search: Mapping[str, Any],
        inputs: Mapping[str, Job],
        **settings: Any,
    ) -> Job:
        size = self.sizes[models[0]]
        who = models[0].extras["name"] if len(models) == 1 else f"ensemble of {len(models)}"
        flops = costs.sentence_flops(size, self.tokens) * len(models) * search["width"]
        return Job(
            "decode",
            f"decode {who}, beam {search['width']}",
            f"reproductions.tasks.{function}",
            {"search": search, "split": self.settings.decoding.split, **settings},
            {**inputs, **numbered("model", models)},
            needs="device",
            seconds=2 + self.corpus.held_out * flops / costs.CORE_FLOPS,
            memory=costs.decoding_bytes(size, len(models)),
        )


def numbered(name: str, jobs: Sequence[Job]) -> dict[str, Job]:
    return {f"{name}-{index}": job for index, job in enumerate(jobs)}
