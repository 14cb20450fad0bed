"""What `fit` takes and returns. A step is always an optimiser step."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class FitSettings:
    """An interval of 0 means "only at the end"."""

    steps: int
    accumulate: int = 1
    validate_every: int = 0
    log_every: int = 50
    checkpoint_steps: int = 0
    checkpoint_minutes: float = 10
    keep_checkpoints: int = 2
    precision: Literal["32", "tf32", "bf16-mixed", "16-mixed"] = "32"
    seed: int = 1
    patience: int | None = None  # validations in a row without a new lowest perplexity that end the training


@dataclass(frozen=True)
class FitSummary:
    """Totals over all attempts, without the work that a kill made them repeat."""

    steps: int  # fewer than were asked for, if patience ran out
    seconds: float
    train_seconds: float  # without start-up, validation and checkpoints
    tokens: int
    tokens_per_second: float
    validation: dict[str, float]  # of the last step, named as the module logs them: "valid/loss", ...
