"""The job that times training steps on random sentences."""

import json
import time
from statistics import fmean
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment

from datamodules.batch import make_batch
from lightning_modules.systems import system_named
from reproductions.job import JobContext
from reproductions.plan.calibration import Trial

_WARM_UP, _FEWEST_STEPS, _SECONDS = 2, 4, 0.6
_LOADING_AND_VALIDATION = 1.08


def time_steps(context: JobContext) -> dict[str, Any]:
    torch.set_flush_denormal(True)
    return {"seconds": [_step_seconds(Trial(*trial)) for trial in context.settings["trials"]]}


def _step_seconds(trial: Trial) -> float:
    system, rows, words = system_named(trial.system), trial.batch_size, trial.tokens - 1
    recipe = {
        "optimizer": trial.optimizer,
        "kernels": trial.kernels,
        "sampling": "always" if trial.sampling else "never",
    }
    sizes = trial.sizes[1:] if system.task == "reverse-copy" else trial.sizes
    module = system.build(*sizes, recipe=recipe, **json.loads(trial.shape))
    random, lengths = np.random.default_rng(0), np.full(rows, words)
    source, target = (random.integers(size // 2, size, (rows, words)) for size in trial.sizes)
    features = torch.randn(rows, trial.sizes[0])
    batch = make_batch(features if system.task == "captioning" else source, lengths, target, lengths)
    clock = _Clock()
    Trainer(
        accelerator="cpu",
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

    def on_train_batch_end(self, trainer: Trainer, *step: Any) -> None:
        self.times.append(time.perf_counter())
        timed = self.times[_WARM_UP:]
        trainer.should_stop = len(timed) > _FEWEST_STEPS and timed[-1] - timed[0] > _SECONDS
