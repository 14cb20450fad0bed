"""Sums over the training steps since the last log. They stay on the device, so that no step waits for it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from datamodules.batch import Batch


@dataclass
class Tally:
    loss: Any = 0.0  # this rank's, as are the tokens
    tokens: int = 0
    norm: Any = 0.0
    steps: Any = 0
    rate: float = 0.0  # of the latest step
    epoch: float = 0.0  # of the latest batch

    def add_batch(self, batch: Batch, loss: Tensor) -> None:
        self.epoch = batch.epoch
        if not batch.filler:
            self.loss, self.tokens = self.loss + loss, self.tokens + len(batch.targets)

    def add_step(self, norm: Tensor, rate: float, *, may_overflow: bool) -> None:
        """A loss scaler skips the steps whose gradient overflowed, and so does the mean norm."""
        taken = norm.isfinite() if may_overflow else 1
        self.norm = self.norm + (norm.nan_to_num(0.0, 0.0) if may_overflow else norm)
        self.steps, self.rate = self.steps + taken, rate

    def take(self, over_ranks: Callable[[Any], Tensor]) -> dict[str, float]:
        tokens = int(over_ranks(self.tokens))
        metrics = {
            "train/loss": float(over_ranks(self.loss)) / max(1, tokens),
            "train/gradient_norm": float(self.norm) / max(1, int(self.steps)),
            "train/learning_rate": float(self.rate),
            "tokens": float(tokens),
        }
        self.loss, self.tokens, self.norm, self.steps = 0.0, 0, 0.0, 0
        return metrics
