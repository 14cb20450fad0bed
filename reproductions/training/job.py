"""The training job of every system: a module, its data, one `Trainer.fit`, and a model folder at the end."""

import shutil
from dataclasses import replace
from typing import Any

import torch

from datamodules.corpora import TrainedOn
from lightning_modules.stored.model_folder import save_model
from reproductions.design.settings import Training
from reproductions.jobs.files import MODEL
from reproductions.jobs.job import JobContext
from reproductions.training.fit import Schedule, fit
from reproductions.training.setups import set_up
from reproductions.training.tracking import Tracking


def train(context: JobContext) -> dict[str, Any]:
    """Every rank calls it. After an interruption, it goes on from the newest checkpoint."""
    seed = context.settings["seed"]
    training = replace(Training(**context.settings["training"]), **context.extras["mechanical"])
    torch.set_flush_denormal(True)  # saturated gates breed denormals, which a CPU handles slowly
    torch.manual_seed(seed)
    setup = set_up(context, training)
    module, data = setup.module, setup.data
    steps = training.steps_for(setup.all_pairs if training.count_all_pairs else data.pairs)
    schedule = Schedule.of(steps, training.validations)

    tracking = Tracking(context, data.steps_per_epoch, getattr(data, "source_vocabulary", None))
    with tracking.opened():
        with setup.reading:
            options: dict[str, Any] = {"seed": seed, "log": tracking.log, "callbacks": [tracking]}
            summary = fit(module, data, context, training, schedule, **options)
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
