"""Training as the commands do it, on a benchmark's own pairs."""

import os
import uuid
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback

from datamodules.batching.bucketed import BucketedDataModule, Examples
from lightning_modules.training.base import Seq2SeqModule
from reproductions.design.settings import Training
from reproductions.jobs.job import JobContext
from reproductions.training.job import build_trainer
from reproductions.training.supervisor import Supervisor
from reproductions.training.tracking import TrainingLogger


class SamePairs(BucketedDataModule):
    """Every split is `pairs`, and validation takes only one of them."""

    def __init__(self, pairs: Examples, batch_size: int, seed: int = 1) -> None:
        super().__init__(batch_size, None, seed, 0, validation_pairs=1)
        self._pairs = pairs

    def examples(self, split: str) -> Examples:
        return self._pairs


def offline_logger(folder: Path) -> TrainingLogger:
    """Logs as a real run does, but never to the user's account."""
    os.environ["WANDB_MODE"] = "offline"
    return TrainingLogger(folder, {"id": uuid.uuid4().hex[:16], "name": "benchmark"})


def fit(
    module: Seq2SeqModule,
    data: BucketedDataModule,
    context: JobContext,
    steps: int,
    clock: Callback,
    *,
    logger: TrainingLogger | None = None,
    precision: Any = "32",
    seed: int = 1,
) -> None:
    training = Training(batch_size=1, validations=1, precision=precision)  # `data` has the real batch size
    supervisor = Supervisor(context, training, steps, logger, seed)
    supervisor.log_every = 20
    build_trainer(supervisor, [clock]).fit(module, datamodule=data)
