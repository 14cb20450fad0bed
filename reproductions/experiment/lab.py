"""Turns a paper's wishes into jobs. A job's key holds only what decides its outcome, so papers share work."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from lightning_modules.system_settings import Size
from lightning_modules.systems import system_named
from reproductions.errors import UsageError
from reproductions.experiment.config import RecipeName, load_settings, name_of, setting_names
from reproductions.experiment.corpus import Corpus
from reproductions.experiment.design import Paper
from reproductions.experiment.papers import paper_of_system
from reproductions.experiment.settings import MECHANICAL, Settings, Training
from reproductions.job import Job
from reproductions.plan import costs
from reproductions.plan.calibration import Trial
from reproductions.store.store import Store

_SAMPLING = ("sampling_final", "sampling_choice")
_HALVING = {"training.schedule", "training.first_halving", "training.halving_interval"}
_FINETUNING = ("finetune_steps", "finetune_rate")


@dataclass(frozen=True)
class Model:
    """What a plan estimates of one training job."""

    size: Size
    steps: int
    flops: float
    reduced_bytes: int  # in a step, under DDP
    trial: Trial


@dataclass
class Lab:
    """What all tasks share. Each task has a subclass, which adds its data and its evaluation."""

    paper: Paper
    scale: str
    recipe: RecipeName
    overrides: Sequence[str]
    settings: Settings
    find_corpus: Callable[[Any], Corpus]  # from the data settings
    seed: int = 1
    ranks: int = 1
    with_baseline: bool = False
    start_from: Path | None = None  # a stored model, whose weights and vocabularies training continues
    budgeted: bool = False  # --hours chose the steps
    step_seconds: Mapping[Trial, float] = field(default_factory=dict)  # measured on this machine
    # A lab shares these two with those that are derived from it.
    models: dict[Job, Model] = field(default_factory=dict)
    disk: dict[Job, int] = field(default_factory=dict)  # estimated peak bytes

    @cached_property
    def corpus(self) -> Corpus:
        return self.find_corpus(self.settings.data)

    @property
    def seeds(self) -> range:
        return range(self.settings.experiment.seeds)

    @property
    def headline_seeds(self) -> range:
        """For the two sides of a paper's first claim."""
        return range(max(self.settings.experiment.seeds, self.settings.experiment.headline_seeds))

    @property
    def data(self) -> Job | None:
        """The job that prepares the corpus."""
        return None

    @property
    def items(self) -> Job | None:
        """The job that describes the evaluation set."""
        return None

    @property
    def tokens(self) -> float:
        """In an average sentence, with its end token."""
        return self.corpus.mean_words + 1

    @property
    def vocabulary_sizes(self) -> tuple[int, int]:
        raise NotImplementedError

    def under(self, overrides: Sequence[str], recipe: RecipeName | None = None) -> Self:
        """This lab with further settings, written as for --set, or with another recipe."""
        recipe, overrides = recipe or self.recipe, [*self.overrides, *overrides]
        settings = load_settings(self.paper, self.scale, recipe, overrides)
        return replace(self, recipe=recipe, overrides=overrides, settings=settings)._with_stretched_halving()

    def _with_stretched_halving(self) -> Self:
        """Halving counts in epochs, so a longer run would stall, and a shorter one would never slow down."""
        training = self.settings.training
        chosen = _HALVING & set(map(name_of, self.overrides)) or (self.scale == "paper" and not self.budgeted)
        if training.schedule != "halving" or chosen:
            return self
        usual = replace(load_settings(self.paper, self.scale, self.recipe).training, max_steps=None)
        pairs = max(1, self.corpus.pairs)
        stretch = costs.training_steps(training, pairs) / costs.training_steps(usual, pairs)
        training = replace(
            training,
            first_halving=float(f"{stretch * training.first_halving:.3g}"),
            halving_interval=float(f"{stretch * training.halving_interval:.3g}"),
        )
        return replace(self, settings=replace(self.settings, training=training))

    def warnings(self, job: Job, store: Store) -> list[str]:
        """What the user should know of a finished job, whose own output goes only to its log."""
        return []

    def recount(self, store: Store, output: Job) -> Mapping[str, np.ndarray]:
        """The statistics of each test item, from an output's stored text."""
        raise NotImplementedError

    def decode(self, models: Sequence[Job], beam: int | None = None, **search: Any) -> Job:
        """The job that decodes and scores the evaluation set. Several models are an ensemble."""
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
        """`model` and `training` change the settings. Another `system` brings its own, at this scale."""
        if system not in (None, self.paper.system):
            return self._for_system(system).train(name, member, model=model, training=training)
        try:
            shape = asdict(replace(self.settings.model, **(model or {})))
            recipe = replace(self.settings.training, **(training or {}))
        except (TypeError, ValueError) as error:
            raise UsageError(f"The model {name!r} has a wrong setting: {error}.") from error
        return self._train(name, member, shape, recipe)

    def _for_system(self, system: str) -> Self:
        paper = paper_of_system(system)
        if paper.task != self.paper.task:
            raise UsageError(
                f"{system} is for {paper.task}, and {self.paper.name} is about {self.paper.task}."
            )
        overrides = [text for text in self.overrides if name_of(text) in setting_names(paper)]
        own = load_settings(paper, self.scale, self.recipe, overrides)
        settings = replace(self.settings, model=own.model, training=own.training)
        return replace(self, paper=replace(self.paper, system=system), settings=settings)

    def _train(self, name: str, member: int, shape: dict[str, Any], training: Training) -> Job:
        return self._training_job(name, member, shape, training, {"data": self.data})

    def _training_job(
        self,
        name: str,
        member: int,
        shape: dict[str, Any],
        training: Training,
        inputs: Mapping[str, Job | None],
        *,
        further_seconds: float = 0,
        tokens: float | None = None,  # of an average example, where it is not one of the corpus's sentences
        **settings: Any,
    ) -> Job:
        system, seed = self.paper.system, self.seed + member
        unused = {*MECHANICAL, *_FINETUNING, *(_SAMPLING if training.sampling == "never" else ())}
        # Defaults are left out, so that a setting which a later release adds retrains nothing.
        chosen = {
            one.name: value
            for one in fields(training)
            if one.name not in unused and (value := getattr(training, one.name)) != one.default
        }
        size = system_named(system).size(shape, *self.vocabulary_sizes)
        share = 1 if training.count_all_pairs else training.length_share
        steps = costs.training_steps(training, round(self.corpus.pairs * share))
        tokens = tokens or settings.get("length", self.tokens)
        trial = Trial.of(system, shape, training, self.vocabulary_sizes, tokens)
        step_seconds = self.step_seconds.get(trial) or costs.step_seconds(size, training, tokens)
        job = Job(
            "train",
            f"train {name}, seed {seed}",
            "reproductions.training.job:train",
            {"system": system, "model": shape, "training": chosen, "seed": seed, **settings},
            {key: needed for key, needed in inputs.items() if needed is not None},
            {
                "kind": name,
                "name": f"{name}, seed {seed}",
                "group": f"{self.paper.name}-{self.scale}",
                "mechanical": {key: getattr(training, key) for key in MECHANICAL},
                **self._whereabouts,
            },
            needs="device",
            ranks=self.ranks,
            seconds=steps * step_seconds + further_seconds,
            memory=costs.training_bytes(size, training, self._longest(training, tokens), self.ranks),
        )
        flops = steps * costs.step_flops(size, training, tokens)
        reduced = costs.reduced_bytes(size, training, sum(self.vocabulary_sizes), tokens)
        self.models[job] = Model(size, steps, flops, reduced, trial)
        self.disk[job] = costs.stored_bytes(size, training)
        return job

    def _longest(self, training: Training, tokens: float) -> int:
        limit = training.max_words or getattr(self.settings.data, "max_words", None) or 10**9
        return round(min(6 * max(tokens, self.tokens), limit * self.tokens / self.corpus.mean_words))

    @cached_property
    def _whereabouts(self) -> dict[str, Any]:
        """Where the data lies, which is no part of any key."""
        return {"source": self.corpus.source.to_json()} if self.corpus.source else {}

    def _search(self, beam: int | None, changes: Mapping[str, Any]) -> dict[str, Any]:
        decoding = self.settings.decoding
        search = {name: getattr(decoding, name) for name in ("alpha", "penalty", "allow_unknown")}
        if decoding.max_length:
            search["max_length"] = decoding.max_length
        search |= {"width": beam or decoding.beam, **changes}
        # Normalisation ranks finished hypotheses, and greedy search has only one.
        return search | {"alpha": float(search["alpha"]) if search["width"] > 1 else 0.0}

    def _model_job(
        self,
        kind: str,
        action: str,
        function: str,
        models: Sequence[Job],
        settings: Mapping[str, Any],
        inputs: Mapping[str, Job],
        passes: float = 1,
    ) -> Job:
        """A job that runs its models over the evaluation set `passes` times."""
        sizes = [self.models[model].size for model in models]
        who = models[0].extras["name"] if len(models) == 1 else f"ensemble of {len(models)}"
        flops = passes * self.corpus.held_out * sum(costs.sentence_flops(size, self.tokens) for size in sizes)
        return Job(
            kind,
            action.format(who),
            f"reproductions.tasks.{function}",
            settings,
            {**inputs, **numbered("model", models)},
            needs="device",
            seconds=2 + flops / costs.CORE_FLOPS,
            memory=costs.decoding_bytes(sizes[0], len(models)),
        )

    def _decoding_job(
        self,
        function: str,
        models: Sequence[Job],
        search: Mapping[str, Any],
        inputs: Mapping[str, Job],
        **settings: Any,
    ) -> Job:
        settings = {"search": search, "split": self.settings.decoding.split, **settings}
        action = f"decode {{}}, beam {search['width']}"
        return self._model_job("decode", action, function, models, settings, inputs, search["width"])


def numbered(name: str, jobs: Sequence[Job]) -> dict[str, Job]:
    return {f"{name}-{index}": job for index, job in enumerate(jobs)}
