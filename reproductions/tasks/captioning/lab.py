"""The jobs of the captioning papers."""

import importlib.util
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.captions import PreparedCaptions
from datamodules.storage.checksums import file_sha256
from reproductions.design.design import Jobs, each
from reproductions.design.lab import Lab, numbered
from reproductions.design.settings import Training
from reproductions.jobs import files
from reproductions.jobs.job import Job
from reproductions.jobs.store import Store
from reproductions.scoring.captions import item_statistics

_FEATURES = 2048  # for estimates only, like the next three
_IMAGE_SECONDS = 0.1
_WORDS_PER_ROOT_IMAGE = 28
_METEOR_BYTES = 2 << 30


class CaptionLab(Lab):
    @property
    def vocabulary_sizes(self) -> tuple[int, int]:
        return _FEATURES, round(_WORDS_PER_ROOT_IMAGE * self.corpus.images**0.5)

    @cached_property
    def data(self) -> Job:
        options = {name: getattr(self.settings.data, name) for name in ("min_count", "max_words", "seed")}
        return Job(
            "prepare",
            "check the images and captions",
            "reproductions.tasks.captioning.jobs:captions",
            {"content": self.corpus.fingerprint, "options": options},
            extras=self._whereabouts,
            needs="all-cores",
            seconds=2 + 0.003 * self.corpus.images,
        )

    @cached_property
    def _whereabouts(self) -> dict[str, Any]:
        encoder = Path(self.settings.data.encoder).expanduser()
        name = str(encoder.absolute()) if encoder.is_dir() else self.settings.data.encoder
        return {"encoder": name} | ({"source": self.corpus.source.to_json()} if self.corpus.source else {})

    @cached_property
    def features(self) -> Job:
        name = self._whereabouts["encoder"]
        stored = [path for path in sorted(Path(name).glob("*")) if path.suffix in (".json", ".safetensors")]
        settings = {
            "encoder": [file_sha256(path) for path in stored] or name,
            "splits": ["train", "valid", "test"],
        }
        return self._features_job(settings, {}, self.corpus.images)

    def _features_job(self, settings: dict[str, Any], inputs: dict[str, Job], images: int) -> Job:
        job = Job(
            "features",
            "compute CNN features",
            "reproductions.tasks.captioning.jobs:features",
            settings,
            {"data": self.data, **inputs},
            self._whereabouts,
            needs="device",
            seconds=2 + images * self._image_seconds,
        )
        self.disk[job] = 4 * _FEATURES * images
        return job

    @property
    def _image_seconds(self) -> float:
        return _IMAGE_SECONDS / (50 if self.settings.data.encoder == "random" else 1)

    def _train(self, name: str, member: int, shape: dict[str, Any], training: Training) -> Job:
        inputs = {"data": self.data, "features": self.features}
        frozen = self._training_job(name, member, shape, training, inputs)
        if not training.finetune_steps:
            return frozen
        rate = training.finetune_rate
        second = replace(
            training,
            steps=training.finetune_steps,
            optimizer="sgd",
            learning_rate=rate,
            embedding_rate=None,
            schedule="constant",
        )
        seconds = 3 * training.finetune_steps * training.batch_size * self._image_seconds
        return self._training_job(
            f"{name}, fine-tuned",
            member,
            shape,
            second,
            inputs | {"frozen": frozen},
            further_seconds=seconds,
        )

    def _features_of(self, model: Job) -> Job:
        if "frozen" not in model.inputs:
            return self.features
        settings = {"splits": [self.settings.decoding.split]}
        return self._features_job(settings, {"model": model}, self.corpus.held_out)

    def decode(self, models: Sequence[Job], beam: int | None = None, **search: Any) -> Job:
        shuffled = search.pop("shuffled", False)
        inputs = {"data": self.data, **numbered("features", [self._features_of(model) for model in models])}
        options = self._search(beam, search)
        return self._decoding_job(
            "captioning.jobs:caption",
            models,
            options,
            inputs,
            shuffled=shuffled,
            seed=self.seed if shuffled else 0,
        )

    def retrieve(self, by: str) -> Job:
        settings = {"by": by, "seed": self.seed, "split": self.settings.decoding.split}
        inputs = {"data": self.data, "features": self.features}
        return Job(
            "retrieve",
            f"take {by} captions",
            "reproductions.tasks.captioning.jobs:retrieve",
            settings,
            inputs,
        )

    def human(self, system: Job) -> Job:
        settings, inputs = {"split": self.settings.decoding.split}, {"data": self.data, "system": system}
        return Job(
            "human", "score the references", "reproductions.tasks.captioning.jobs:human", settings, inputs
        )

    def meteor(self, outputs: Jobs) -> dict[str, Jobs]:
        """For a row's `borrowed`. Its own job, so that installing Java later fills the column."""
        available = shutil.which("java") and importlib.util.find_spec("pycocoevalcap")
        if not (each(outputs) and self.settings.experiment.meteor and available):
            return {}
        output = each(outputs)[0]  # Java is slow to start, so a mean over seeds goes without
        job = Job(
            "meteor",
            "score METEOR",
            "reproductions.tasks.captioning.jobs:meteor",
            {"split": self.settings.decoding.split, "first_held_out": output.kind == "human"},
            {"data": self.data, "output": output},
            seconds=15,
            memory=_METEOR_BYTES,
        )
        return {"meteor": job}

    def warnings(self, job: Job, store: Store) -> list[str]:
        if job == self.data:
            return store.result(job).get("warnings", [])
        if job.kind == "meteor" and (failure := store.result(job).get("failure")):
            return [f"METEOR was not computed ({failure}). To try again, add --redo meteor."]
        return super().warnings(job, store)

    def recount(self, store: Store, output: Job) -> Mapping[str, np.ndarray]:
        images = PreparedCaptions(store.folder(self.data)).images(self.settings.decoding.split)
        captions = files.stored_lines(store.folder(output) / files.HYPOTHESES)
        return item_statistics(captions, [image.captions for image in images])
