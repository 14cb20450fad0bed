"""The job that times training steps on random sentences, for a plan."""

import json
import time
from statistics import fmean
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment

from datamodules.batching.batch import make_batch
from lightning_modules.precision import Precision, set_up_precision
from lightning_modules.systems import system_named
from reproductions.design.costs import Step
from reproductions.jobs.job import JobContext

_WARM_UP, _FEWEST_STEPS, _SECONDS = 2, 4, 0.6
_LOADING_AND_VALIDATION = 1.08


def time_steps(context: JobContext) -> dict[str, Any]:
    torch.set_flush_denormal(True)
    accelerator = torch.device(context.device).type
    return {"seconds": [_step_seconds(Step(*step), accelerator) for step in context.settings["steps"]]}


def _step_seconds(step: Step, accelerator: str) -> float:
    system, rows, words = system_named(step.system), step.batch_size, step.tokens - 1
    recipe = {
        "optimizer": step.optimizer,
        "kernels": step.kernels,
        "sampling": "always" if step.sampling else "never",
    }
    sizes = step.sizes[1:] if system.task == "reverse-copy" else step.sizes
    module = system.build(*sizes, recipe=recipe, **json.loads(step.shape))
    random, lengths = np.random.default_rng(0), np.full(rows, words)
    source, target = (random.integers(size // 2, size, (rows, words)) for size in step.sizes)
    features = torch.randn(rows, step.sizes[0])
    batch = make_batch(features if system.task == "captioning" else source, lengths, target, lengths)
    clock = _Clock()
    Trainer(
        accelerator=accelerator,
        devices=1,
        precision=set_up_precision(cast(Precision, step.precision), accelerator != "cpu"),
        plugins=[LightningEnvironment()],  # else it looks for SLURM
        max_steps=1000,
        callbacks=[clock],
        limit_val_batches=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(module, torch.utils.data.DataLoader([batch] * 1000, batch_size=None))  # type: ignore[arg-type]
    return _LOADING_AND_VALIDATION * fmean(np.diff(clock.times[_WARM_UP:]))


class _Clock(Callback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *step: Any) -> None:
        if module.device.type == "cuda":
            torch.cuda.synchronize()  # so far, the step's kernels have only been queued
        self.times.append(time.perf_counter())
        timed = self.times[_WARM_UP:]
        trainer.should_stop = len(timed) > _FEWEST_STEPS and timed[-1] - timed[0] > _SECONDS
