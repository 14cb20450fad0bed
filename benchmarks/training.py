"""Training by Lightning's Trainer, on a benchmark's own pairs."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from datamodules.batching.bucketed import BucketedDataModule, Examples
from lightning_modules.precision import set_up_precision


class SamePairs(BucketedDataModule):
    """Every split is `pairs`."""

    def __init__(self, pairs: Examples, batch_size: int, seed: int = 1) -> None:
        super().__init__(batch_size, None, seed, 0, validation_pairs=1)
        self._pairs = pairs

    def examples(self, split: str) -> Examples:
        return self._pairs


def fit(
    module: LightningModule,
    data: SamePairs,
    steps: int,
    clock: Callback,
    precision: Any,
    on_gpu: bool = False,
) -> None:
    """Without validation, checkpoints or a logger, as the peer trains."""
    Trainer(
        accelerator="cuda" if on_gpu else "cpu",
        devices=1,
        precision=set_up_precision(precision, on_gpu),
        max_steps=steps,
        callbacks=[clock],
        limit_val_batches=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(module, datamodule=data)
