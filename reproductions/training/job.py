"""The training job of every system: one Lightning fit, and a model folder at its end."""

import shutil
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from datamodules.vocabulary import Vocabulary
from lightning_modules.base import Seq2SeqModule
from lightning_modules.model_folder import write_model
from reproductions.experiment.settings import Training
from reproductions.job import JobContext
from reproductions.plan.costs import training_steps
from reproductions.store.files import MODEL
from reproductions.training import FitSettings, fit, remove_checkpoints
from reproductions.training.setups import set_up
from reproductions.training.tracking import TrainingLogger, training_logger

_LOGGED_POINTS = 200


def train(context: JobContext) -> dict[str, Any]:
    settings = context.settings
    training = replace(Training(**settings["training"]), **context.extras["mechanical"])
    torch.set_flush_denormal(True)  # saturated gates breed denormals, which a CPU handles slowly
    torch.manual_seed(settings["seed"])
    setup = set_up(context, training)
    module, data = setup.module, setup.data
    steps = training_steps(training, setup.all_pairs if training.count_all_pairs else data.pairs)
    plan = FitSettings(
        steps=steps,
        accumulate=training.accumulate,
        validate_every=-(-steps // training.validations) if steps >= 100 else 0,
        log_every=min(100, max(1, steps // _LOGGED_POINTS, min(20, steps // 20))),
        checkpoint_steps=training.checkpoint_steps,
        checkpoint_minutes=training.checkpoint_minutes,
        precision=training.precision,
        seed=settings["seed"],
        patience=training.patience,
    )
    run_id = _run_id(context.folder) if context.rank == 0 else ""
    logger = training_logger(
        context.folder, run_id, context.extras["name"], context.extras["group"], settings
    )
    try:
        with setup.reading:
            samples = _Samples(logger, setup.vocabularies.get("source"))
            summary = fit(module, data, context, plan, logger, [samples])
        if context.rank != 0:
            return {}
        shutil.rmtree(context.folder / MODEL, ignore_errors=True)  # of an attempt that was stopped just here
        write_model(context.folder / MODEL, module, setup.vocabularies, setup.langs, setup.encoder)
    finally:
        logger.close()
    remove_checkpoints(context.folder)
    return {
        "steps": summary.steps,
        "epochs": summary.steps / data.steps_per_epoch,
        "pairs": data.pairs,
        "max_words": setup.max_words,
        "parameters": sum(p.numel() for p in module.network.parameters() if p.requires_grad),
        "seconds": summary.seconds,
        "tokens_per_second": summary.tokens_per_second,
        "valid_perplexity": summary.validation["valid/perplexity"],
        "valid_bleu": summary.validation["valid/bleu"],
        "padding_waste": data.padding_waste(),
        "wandb_id": run_id,
    }


def _run_id(folder: Path) -> str:
    """Kept, so that a resumed job continues its W&B run, and random, so that a retrained one does not."""
    path = folder / "wandb-id.txt"
    if not path.is_file() or not path.stat().st_size:
        path.write_text(uuid.uuid4().hex[:16])
    return path.read_text()


class _Samples(Callback):
    def __init__(self, logger: TrainingLogger, source_vocabulary: Vocabulary | None) -> None:
        self._logger, self._vocabulary = logger, source_vocabulary

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, Seq2SeqModule)
        rows = [
            (self._vocabulary.decode(source.tolist()) if self._vocabulary else "", reference, output)
            for source, reference, output in module.samples
        ]
        self._logger.log_samples(trainer.global_step, rows)
