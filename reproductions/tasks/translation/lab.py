"""The jobs of the translation papers."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.corpora import after_model, corpus_warnings, has_alternatives
from datamodules.corpora.source import GROUPED_KINDS
from datamodules.storage.stored import file_sha256
from reproductions.design import costs
from reproductions.design.corpus import Corpus
from reproductions.design.lab import Lab, numbered
from reproductions.design.settings import Training
from reproductions.errors import UsageError
from reproductions.jobs import files
from reproductions.jobs.job import Job
from reproductions.jobs.store import Store
from reproductions.jobs.upgrade import scored_unnormalised
from reproductions.tasks.phrase_based.thot import require_thot
from reproductions.tasks.translation import scoring
from reproductions.tasks.translation.given import items_job, taken_in, trained_on

_TOKENS_PER_WORD = {"words": 1.15, "pieces": 1.45}
_PAIR_SECONDS = {"words": 3e-4, "pieces": 1e-4}
_CHOOSING_SECONDS = {"random": 1e-4, "cross-entropy": 4.4e-4}  # for each pair of the whole corpus
_PREPARED_BYTES_PER_WORD = 28  # text, tokenised text and ids, of both sides
_LISTED_BYTES_PER_WORD = 9
_FILLED = 0.6  # of the length limit, by an average run of joined pairs
_HARMLESS_SHARE_CUT = 0.005


def cap_warnings(decoded: Job, store: Store, option: str) -> list[str]:
    """Only an output whose reference is longer than the cap counts, and not one that merely ran on."""
    cap = store.result(decoded).get("length_cap")
    if not cap or cap["cut_short"] <= _HARMLESS_SHARE_CUT * cap["sentences"]:
        return []
    return [
        f"In '{decoded.label}', the search's length cap cut {cap['cut_short']:,} of {cap['sentences']:,} "
        f"outputs short of their references, so its scores are too low. Raise it with {option}."
    ]


def after(output: Job, kind: str, action: str, function: str, settings: dict[str, Any], passes: float) -> Job:
    """A job that reads an output, and runs its models over its sentences for `passes` hypotheses each."""
    return replace(
        output,
        kind=kind,
        label=output.label.replace("decode", action, 1),
        function=f"{__package__}.{function}",
        settings=settings,
        inputs={**output.inputs, "output": output},
        seconds=1 + output.seconds * passes / output.settings["search"]["width"],
    )


_has_alternatives = lru_cache(has_alternatives)  # it reads the corpus, and a design derives many labs


class TextLab(Lab):
    @cached_property
    def corpus(self) -> Corpus:
        corpus = self.find_corpus(self.settings.data)
        if self.start_from and corpus.own:
            return replace(corpus, source=after_model(corpus.source, trained_on(self.start_from)))
        return corpus

    @property
    def tokens(self) -> float:
        return self.corpus.mean_words * _TOKENS_PER_WORD[self.settings.data.vocabulary] + 1

    @property
    def vocabulary_sizes(self) -> tuple[int, int]:
        return self.settings.data.source_size, self.settings.data.target_size

    @cached_property
    def data(self) -> Job:
        options = asdict(self.settings.data)
        del options["corpus"], options["join"]
        if options["selection"] == "random":  # as in the keys from before there was a choice
            del options["selection"]
        source = self.corpus.source
        content = source.content_key(options["vocabulary"]) if source else self.corpus.fingerprint
        choosing = self.corpus.all_pairs * _CHOOSING_SECONDS[self.settings.data.selection]
        job = Job(
            "prepare",
            "prepare the corpus",
            "reproductions.tasks.translation.jobs:corpus",
            {"content": content, "options": options},
            self._start,
            extras=self._whereabouts,
            needs="all-cores",
            seconds=3 + choosing + self.corpus.pairs * _PAIR_SECONDS[options["vocabulary"]],
        )
        self.disk[job] = round(self.corpus.pairs * self.corpus.mean_words * _PREPARED_BYTES_PER_WORD)
        return job

    @cached_property
    def _start(self) -> dict[str, Job]:
        return {"start": taken_in(self.start_from)} if self.start_from else {}

    def _train(self, name: str, member: int, shape: dict[str, Any], training: Training) -> Job:
        inputs, join = {"data": self.data, **self._start}, self.settings.data.join
        if join == 1:
            return self._training_job(name, member, shape, training, inputs)
        pairs_a_run = (join + 1) / 2
        if training.max_words:
            pairs_a_run = min(pairs_a_run, max(1, _FILLED * training.max_words / self.corpus.mean_words))
        tokens = pairs_a_run * self.tokens
        return self._training_job(name, member, shape, training, inputs, tokens=tokens, join=join)

    def warnings(self, job: Job, store: Store) -> list[str]:
        if job == self.data:
            return corpus_warnings(self.corpus.source, store.result(job))
        if job.kind == "decode":
            return cap_warnings(job, store, "--set decoding.max_length=N")
        return super().warnings(job, store)

    def recount(self, store: Store, output: Job) -> Mapping[str, np.ndarray]:
        items = scoring.read_items({name: store.folder(needed) for name, needed in output.inputs.items()})
        return scoring.item_statistics(files.stored_lines(store.folder(output) / files.HYPOTHESES), items)

    @property
    def grouping(self) -> dict[str, bool]:
        """For the key of a job that lists the held-out items, where one may have several translations."""
        source = self.corpus.source
        grouped = _has_alternatives(source) if source else self.settings.data.corpus in GROUPED_KINDS
        return {"grouped": True} if grouped else {}

    @cached_property
    def items(self) -> Job:
        job = items_job(self.data, self.settings.decoding.split, self.grouping)
        if self.corpus.own and scored_unnormalised(self.store.folder(job)):
            return replace(job, settings={**job.settings, "normalised": True})
        return job

    @property
    def held_out(self) -> dict[str, Job]:
        """The inputs of a job that is scored."""
        return {"data": self.data, "items": self.items}

    def decode(self, models: Sequence[Job], beam: int | None = None, **search: Any) -> Job:
        options = self._search(beam, search)
        if self.settings.data.vocabulary == "pieces":
            options["allow_unknown"] = False  # training never showed it as a target
        return self._decoding_job("translation.jobs:translate", models, options, self.held_out)

    def with_best_alpha(self, output: Job, alphas: Sequence[float]) -> Job:
        """The models and the search behind an output, under whichever of `alphas` validates best."""
        options = {name: value for name, value in output.settings["search"].items() if name != "alpha"}
        return replace(
            output,
            kind="choose",
            label=f"choose the length penalty to {output.label}",
            function=f"{__package__}.jobs:with_best_alpha",
            settings={"options": options, "alphas": list(alphas), "split": output.settings["split"]},
            seconds=2 * output.seconds,
        )

    @property
    def join_counts(self) -> list[int]:
        """How many test sentences to join at a time: as many as in training, and then half as many again."""
        most = self.settings.data.join
        return [*range(2, most + 1), most + (most + 1) // 2] if most > 1 else []

    def exposure(self, output: Job, *, own_prefix: bool) -> Job:
        """How the model behind an output continues its own translations, or else the references."""
        settings = {"exposure": {"joined": self.settings.data.join, "own_prefix": own_prefix}}
        action = f"continue {'its own translations' if own_prefix else 'the references'} with"
        return after(output, "analyse", action, "analyses:exposure", settings, self.settings.data.join)

    def likelihood(self, output: Job) -> Job:
        """What the models behind an output make of it, and of the references."""
        settings = {"likelihood": {name: output.settings["search"][name] for name in ("alpha", "penalty")}}
        return after(output, "analyse", "weigh the output of", "analyses:likelihood", settings, 2)

    @staticmethod
    def memorisation(output: Job) -> Job:
        """How the model behind an output does on its own training pairs, and how much of them it repeats."""
        search = {**output.settings["search"], "keep_attention": False}
        action, settings = "decode training pairs with", {"memorisation": search}
        return after(output, "analyse", action, "analyses:memorisation", settings, search["width"])

    def gradients(self, model: Job) -> Job:
        settings = {"gradients": model.settings}
        action, function = "trace the gradient of {}", "translation.analyses:gradients"
        return self._model_job("analyse", action, function, [model], settings, {"data": self.data})

    def summaries(self, model: Job, groups: dict[str, list[str]]) -> Job:
        action, function = "project the summaries of {}", "translation.analyses:summaries"
        return self._model_job("summaries", action, function, [model], {"groups": groups}, {}, 0)

    def padding(self, windows: Sequence[int | None]) -> Job:
        settings = {"padding": list(windows), "batch_size": self.settings.training.batch_size}
        function = "reproductions.tasks.translation.jobs:padding"
        return Job("analyse", "count the padding of batches", function, settings, {"data": self.data})

    def phrase_based(self) -> Job | None:
        """The phrase-based system's own output. Like the next two, None where the run has no n-best lists."""
        return self._choose("baseline")

    def oracle(self) -> Job | None:
        """From each list, the candidate that is closest to the reference."""
        return self._choose("oracle")

    def rescored(self, models: Sequence[Job], *, tuned: bool = False) -> Job | None:
        """The lists reranked with these models, under equal weights or ones tuned on the validation set."""
        return self._choose("tuned" if tuned else "equal", models)

    def _choose(self, by: str, models: Sequence[Job] = ()) -> Job | None:
        """A choice from the phrase-based system's lists, or None where there are no such lists."""
        lists, split = self._lists, self.settings.decoding.split
        if lists is None or not {split, "valid" if by == "tuned" else split} <= set(lists.settings["splits"]):
            return None
        flops = sum(costs.sentence_flops(self.models[model].size, self.tokens) for model in models)
        who = "1 model" if len(models) == 1 else f"{len(models)} models"
        return Job(
            "choose",
            f"rescore with {who}" if models else f"choose the {by}",
            "reproductions.tasks.translation.jobs:choose",
            {"by": by, "split": split},
            {**self.held_out, "lists": lists, **numbered("model", models)},
            needs="device" if models else "core",
            seconds=5 + 30 * self.corpus.held_out * flops / costs.CORE_FLOPS,
            memory=costs.decoding_bytes(self.models[models[0]].size, len(models)) if models else 0,
        )

    def phrase_based_seconds(self, join_counts: Sequence[int] = ()) -> float:
        """After its training it translates the validation set, the test set, and each joined form of that."""
        corpus, tuning = self.corpus, self.settings.experiment.tuning_seconds
        return costs.phrase_based_seconds(corpus.pairs, tuning, corpus.mean_words) + sum(
            corpus.held_out / count * costs.phrase_based_sentence_seconds(count * corpus.mean_words)
            for count in [1, 1, *join_counts]
        )

    @cached_property
    def _lists(self) -> Job | None:
        experiment, inputs = self.settings.experiment, {"data": self.data}
        given = {"test": experiment.nbest, "valid": experiment.valid_nbest}
        if paths := {split: str(Path(path).expanduser().absolute()) for split, path in given.items() if path}:
            settings = {"splits": {split: file_sha256(path) for split, path in paths.items()}} | self.grouping
            function = "reproductions.tasks.translation.jobs:own_lists"
            return Job("lists", "read the n-best lists", function, settings, inputs, {"paths": paths})
        if not self.with_baseline:
            return None
        if self.scale == "paper":
            raise UsageError(
                "At paper scale the phrase-based lists are yours to supply, in Moses format: "
                "--set experiment.nbest=FILE and, for cho2014, --set experiment.valid_nbest=FILE."
            )
        require_thot()
        job = Job(
            "lists",
            "train the phrase-based system",
            "reproductions.tasks.translation.jobs:phrase_based",
            {
                "splits": ["valid", "test"],
                "candidates": experiment.candidates,
                "tuning_seconds": experiment.tuning_seconds,
                **self.grouping,
            },
            inputs,
            seconds=self.phrase_based_seconds(),
        )
        words = 2 * self.corpus.held_out * experiment.candidates * self.corpus.mean_words
        self.disk[job] = round(words * _LISTED_BYTES_PER_WORD)
        return job
