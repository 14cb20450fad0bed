"""Turns a paper's wishes into jobs. A job's key holds only what decides its outcome, so papers share work."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from lightning_modules.systems import system_named
from reproductions.design import costs
from reproductions.design.config import RecipeName, load_settings, name_of, setting_names, tuned_corpora
from reproductions.design.corpus import Corpus
from reproductions.design.design import Paper
from reproductions.design.papers import paper_of_system
from reproductions.design.settings import Settings, Training
from reproductions.errors import UsageError
from reproductions.jobs.job import Job
from reproductions.jobs.store import Store

_HALVING = {"training.schedule", "training.first_halving", "training.halving_interval"}


@dataclass
class Lab:
    """What all tasks share. Each task has a subclass, which adds its data and its evaluation."""

    paper: Paper
    scale: str
    recipe: RecipeName
    overrides: Sequence[str]
    settings: Settings
    find_corpus: Callable[[Any], Corpus]  # from the data settings
    store: Store
    seed: int = 1
    ranks: int = 1
    with_baseline: bool = False
    start_from: Path | None = None  # a stored model, whose weights and vocabularies training continues
    budgeted: bool = False  # --hours chose the steps
    step_seconds: Mapping[costs.Step, float] = field(default_factory=dict)  # timed on one core
    # A lab shares these two with those that are derived from it.
    models: dict[Job, costs.Model] = field(default_factory=dict)
    disk: dict[Job, int] = field(default_factory=dict)  # estimated bytes that other jobs keep

    @cached_property
    def corpus(self) -> Corpus:
        return self.find_corpus(self.settings.data)

    @property
    def on_tuned_corpus(self) -> bool:
        return getattr(self.settings.data, "corpus", None) in tuned_corpora(self.paper, self.scale)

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
        return replace(self, recipe=recipe, overrides=overrides, settings=settings).with_stretched_halving()

    def for_system(self, system: str, recipe: RecipeName | None = None) -> Self:
        """This lab's data, with the model and training settings that `train SYSTEM` has at this scale."""
        if system == self.paper.system:
            return self
        paper = replace(paper_of_system(system), name=self.paper.name)
        if paper.task != self.paper.task:
            raise UsageError(f"{system} is for {paper.task}, and {paper.name} is about {self.paper.task}.")
        recipe, names = recipe or self.recipe, setting_names(paper)
        overrides = [text for text in self.overrides if name_of(text) in names]
        its = load_settings(paper, self.scale, recipe, overrides)
        settings = replace(self.settings, model=its.model, training=its.training)
        lab = replace(self, paper=paper, recipe=recipe, overrides=overrides, settings=settings)
        return lab.with_stretched_halving()

    def with_stretched_halving(self) -> Self:
        training = self._stretched(self.settings.training)
        return replace(self, settings=replace(self.settings, training=training))

    def _stretched(self, training: Training) -> Training:
        """Halving counts in epochs. They are scaled so that it begins at the same share of any training."""
        chosen = any(name_of(text) in _HALVING for text in self.overrides)
        as_published = self.scale == "paper" and not self.budgeted
        if training.schedule != "halving" or chosen or as_published:
            return training
        corpus = [text for text in self.overrides if name_of(text) == "data.corpus"]
        usual = replace(load_settings(self.paper, self.scale, self.recipe, corpus).training, max_steps=None)
        stretch = training.epochs_for(self.corpus.pairs) / usual.epochs_for(self.corpus.pairs)
        return replace(
            training,
            first_halving=float(f"{stretch * usual.first_halving:.3g}"),
            halving_interval=float(f"{stretch * usual.halving_interval:.3g}"),
        )

    def warnings(self, job: Job, store: Store) -> list[str]:
        """What the user should know of a finished job, whose own output goes only to its log."""
        if job.kind != "train":
            return []
        system, asked = job.settings["system"], job.settings["training"].get("kernels", "fast")
        if system_named(system).built_in and asked == "fast" and store.result(job).get("kernels") == "plain":
            return [
                f"The code of {system} has been edited, so it trained as written, without the faster kernels."
            ]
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
        lab = self.for_system(system) if system else self
        try:
            shape = asdict(replace(lab.settings.model, **(model or {})))
            recipe = replace(lab.settings.training, **(training or {}))
        except (TypeError, ValueError) as error:
            raise UsageError(f"The model {name!r} has a wrong setting: {error}.") from error
        if training and _HALVING.isdisjoint(f"training.{key}" for key in training):
            recipe = lab._stretched(recipe)
        return lab._train(name, member, shape, recipe)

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
        tokens = tokens or settings.get("length", self.tokens)
        model = self._model(shape, training, tokens)
        step_seconds = self.step_seconds.get(model.step) or model.assumed_step_seconds
        job = Job(
            "train",
            f"train {name}, seed {seed}",
            "reproductions.training.job:train",
            {"system": system, "model": shape, "training": training.for_key(), "seed": seed, **settings},
            {key: needed for key, needed in inputs.items() if needed is not None},
            {
                "kind": name,
                "name": f"{name}, seed {seed}",
                "mechanical": training.mechanical(),
                "about": self._about(training),
                **self._whereabouts,
            },
            needs="device",
            ranks=self.ranks,
            seconds=model.steps * step_seconds + further_seconds,
            memory=model.peak_bytes(self._longest(training, tokens), self.ranks * training.accumulate),
        )
        if training.precision == "32":
            job = self._in_float32(job)
        self.models[job] = model
        return job

    def _in_float32(self, job: Job) -> Job:
        """A float32 model has the key of `auto`, unless the store holds one in another precision there."""
        training = {key: value for key, value in job.settings["training"].items() if key != "precision"}
        extras = {**job.extras, "mechanical": {**job.extras["mechanical"], "precision": "32"}}
        usual = replace(job, settings={**job.settings, "training": training}, extras=extras)
        taken = self.store.is_done(usual) and self.store.result(usual).get("precision", "32") != "32"
        return job if taken else usual

    def _model(self, shape: dict[str, Any], training: Training, tokens: float) -> costs.Model:
        step = costs.Step(
            self.paper.system,
            json.dumps(shape),
            self.vocabulary_sizes,
            round(tokens),
            training.batch_size,
            training.optimizer,
            training.kernels,
            training.sampling != "never",
            training.precision,
        )
        size = system_named(self.paper.system).size(shape, *self.vocabulary_sizes)
        return costs.Model(size, step, training.steps_on(self.corpus.pairs))

    def _about(self, training: Training) -> dict[str, Any]:
        """What W&B is told of a model, beside its job's settings."""
        return {
            "paper": self.paper.name,
            "scale": self.scale,
            "recipe": self.recipe,
            "data": self.corpus.name,
            "own_data": self.corpus.own,
            "data_fingerprint": self.corpus.fingerprint,
            "data_settings": asdict(self.settings.data),
            "training": asdict(training),
        }

    def _longest(self, training: Training, tokens: float) -> int:
        """In tokens. Limits count words, and some sentences have far more tokens to a word than most."""
        words = training.max_words or getattr(self.settings.data, "max_words", None) or 10**9
        tokens_per_word = self.tokens / self.corpus.mean_words
        if getattr(self.settings.data, "vocabulary", None) == "pieces":
            tokens_per_word *= 1.5
        return round(min(6 * max(tokens, self.tokens), words * tokens_per_word))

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
