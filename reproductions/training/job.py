"""The job that trains any system and saves its model folder, and the one that only times a few steps."""

import itertools
import json
import shutil
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import LambdaCallback

from datamodules.batching.batch import make_batch
from datamodules.batching.bucketed import BucketedDataModule
from datamodules.captioning import CaptionDataModule
from datamodules.captions import CaptionSource, unchanged_captions
from datamodules.corpora import PreparedCorpus, TrainedOn
from datamodules.digit_strings import WORDS
from datamodules.reverse_copy import ReverseCopyDataModule
from datamodules.translation import TranslationDataModule
from lightning_modules.precision import Precision
from lightning_modules.stored.cnn import load_encoder, pinned_encoder
from lightning_modules.stored.model_folder import read_model, save_model
from lightning_modules.systems import system_named
from lightning_modules.training.base import Seq2SeqModule
from reproductions.design.costs import Step
from reproductions.design.settings import Training
from reproductions.jobs.files import MODEL
from reproductions.jobs.job import JobContext
from reproductions.scoring.bleu import tokenizer_for
from reproductions.tasks.captioning import opened_captions
from reproductions.tasks.translation.scoring import tokenize_of
from reproductions.training.fit import Schedule, fit, quiet_trainer
from reproductions.training.tracking import Tracking

_WARM_UP_STEPS, _FEWEST_STEPS, _TIMED_SECONDS = 2, 4, 0.6
_LOADING_AND_VALIDATION = 1.08


@dataclass(frozen=True)
class _Setup:
    module: Seq2SeqModule
    data: BucketedDataModule
    max_words: int | None = None
    all_pairs: int = 0  # with those that `max_words` leaves out
    encoder: str | None = None
    # Guards the user's files, where training reads them.
    reading: AbstractContextManager[None] = nullcontext()


def train(context: JobContext) -> dict[str, Any]:
    """Every rank calls it. After an interruption, it goes on from the newest checkpoint."""
    seed = context.settings["seed"]
    training = replace(Training(**context.settings["training"]), **context.extras["mechanical"])
    torch.set_flush_denormal(True)  # saturated gates breed denormals, which a CPU handles slowly
    torch.manual_seed(seed)
    builders = {"translation": _translator, "captioning": _captioner, "reverse-copy": _copier}
    setup = builders[system_named(context.settings["system"]).task](context, training)
    module, data = setup.module, setup.data
    steps = training.steps_for(setup.all_pairs if training.count_all_pairs else data.pairs)
    schedule = Schedule.of(steps, training.validations)

    tracking = Tracking(context, data.steps_per_epoch, getattr(data, "source_vocabulary", None))
    with tracking.opened():
        with setup.reading:
            summary = fit(module, data, context, training, schedule, seed, tracking.log, [tracking])
        if context.rank != 0:
            return {}
        tracking.summary = summary.validation
        shutil.rmtree(context.folder / MODEL, ignore_errors=True)  # of an attempt that was stopped just here
        save_model(context.folder / MODEL, module, data, encoder=setup.encoder)
        if "start" in context.inputs and module.task == "translation":
            TrainedOn([context.inputs["data"], context.inputs["start"] / MODEL]).save(context.folder / MODEL)
    return {
        "steps": summary.steps,
        "best_step": summary.best_step,
        "epochs": summary.steps / data.steps_per_epoch,
        "pairs": data.pairs,
        "max_words": setup.max_words,
        "parameters": sum(weight.numel() for weight in module.network.parameters() if weight.requires_grad),
        "kernels": module.kernels_used,
        "precision": summary.precision,
        "seconds": summary.seconds,
        "tokens_per_second": summary.tokens_per_second,
        "valid_perplexity": summary.validation["valid/perplexity"],
        "valid_bleu": summary.validation["valid/bleu"],
        "padding_waste": data.padding_waste(),
        "wandb_id": tracking.id,
    }


def _module(context: JobContext, training: Training, *sizes: int, **options: Any) -> Seq2SeqModule:
    """It starts from the weights of the job's input "start" or "frozen", if it has one."""
    settings = context.settings
    module = system_named(settings["system"]).build(
        *sizes, recipe=training.recipe(), **options, **settings["model"]
    )
    if earlier := context.inputs.get("start") or context.inputs.get("frozen"):
        stored = read_model(earlier / MODEL).network
        module.network.load_state_dict(stored.state_dict())
        module.network.length_ratio = stored.length_ratio
    return module


def _loading(context: JobContext, training: Training) -> dict[str, Any]:
    return {
        "batch_size": training.batch_size,
        "sort_window": training.sort_window,
        "validation_pairs": training.validation_pairs,
        "seed": context.settings["seed"],
        "workers": training.loader_workers,
    }


def _translator(context: JobContext, training: Training) -> _Setup:
    corpus = PreparedCorpus(context.inputs["data"])
    max_words = _length_limit(corpus, training)
    source, target = corpus.source_vocabulary, corpus.target_vocabulary
    tokenizer = tokenize_of(corpus) or tokenizer_for(corpus.langs[1], [corpus.text("valid")[1]])
    module = _module(context, training, len(source), len(target), bleu_tokenizer=tokenizer)
    join = context.settings.get("join", 1)
    data = TranslationDataModule(corpus.folder, max_words=max_words, join=join, **_loading(context, training))
    return _Setup(module, data, max_words, corpus.info["sizes"]["train"])


def _length_limit(corpus: PreparedCorpus, training: Training) -> int | None:
    if training.length_share == 1:
        return training.max_words
    by_share = int(np.quantile(corpus.training_lengths(), training.length_share, method="inverted_cdf"))
    return min(by_share, training.max_words or by_share)


def _captioner(context: JobContext, training: Training) -> _Setup:
    prepared, revision = opened_captions(context), context.input_results["features"].get("revision")
    encoder = pinned_encoder(context.extras["encoder"], revision)
    features = np.load(context.inputs["features"] / "train.npy", "r")
    module: Any = _module(context, training, features.shape[1], len(prepared.vocabulary))
    loading = _loading(context, training)
    if "frozen" in context.inputs:
        module.network.cnn = cnn = load_encoder(encoder)
        cnn.requires_grad_(True)
        data = CaptionDataModule(prepared.folder, preprocess=cnn.preprocess, **loading)
        reading = unchanged_captions(CaptionSource.from_json(context.extras["source"]))
    else:
        module.standardise(features)
        data = CaptionDataModule(prepared.folder, features=context.inputs["features"], **loading)
        reading = nullcontext()
    return _Setup(module, data, encoder=encoder, reading=reading)


def _copier(context: JobContext, training: Training) -> _Setup:
    settings = context.settings
    data = ReverseCopyDataModule(
        settings["length"],
        examples=(training.steps or 1000) * training.batch_size,
        batch_size=training.batch_size,
        seed=settings["seed"],
        shortest=settings.get("shortest"),
    )
    return _Setup(_module(context, training, WORDS), data)


def time_steps(context: JobContext) -> dict[str, Any]:
    """For a plan: the seconds of each of these training steps, on random sentences."""
    torch.set_flush_denormal(True)
    return {"seconds": [_step_seconds(Step(*step), context) for step in context.settings["steps"]]}


def _step_seconds(step: Step, context: JobContext) -> float:
    system, rows, words = system_named(step.system), step.batch_size, step.tokens - 1
    sampling = "always" if step.sampling else "never"
    recipe = {"optimizer": step.optimizer, "kernels": step.kernels, "sampling": sampling}
    sizes = step.sizes[1:] if system.task == "reverse-copy" else step.sizes
    module = system.build(*sizes, recipe=recipe, **json.loads(step.shape))
    random, lengths = np.random.default_rng(0), np.full(rows, words)
    source, target = (random.integers(size // 2, size, (rows, words)) for size in step.sizes)
    features = torch.randn(rows, step.sizes[0])
    batch = make_batch(features if system.task == "captioning" else source, lengths, target, lengths)
    times: list[float] = []

    def note_the_time(trainer: Trainer, *step: Any) -> None:
        if context.device != "cpu":
            torch.cuda.synchronize()  # so far, the step's kernels have only been queued
        if trainer.global_step > _WARM_UP_STEPS:
            times.append(time.perf_counter())
            trainer.should_stop = len(times) > _FEWEST_STEPS and times[-1] - times[0] > _TIMED_SECONDS

    options = {"max_steps": 1000, "limit_val_batches": 0, "enable_checkpointing": False}
    clock = LambdaCallback(on_train_batch_end=note_the_time)
    trainer = quiet_trainer(context, cast(Precision, step.precision), callbacks=[clock], **options)
    trainer.fit(module, itertools.repeat(batch))
    return _LOADING_AND_VALIDATION * float(np.diff(times).mean())
