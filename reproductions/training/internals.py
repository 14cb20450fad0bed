"""What Lightning offers no public way to do. pyproject.toml caps its version for the sake of this file."""

from typing import Any

import lightning
from lightning.pytorch import Trainer

from reproductions.errors import RunError


def leave_signals_to_us(trainer: Trainer) -> None:
    overrides = [
        # Lightning's SIGTERM handler calls a collective from inside the signal, which can deadlock.
        (getattr(trainer, "_signal_connector", None), "register_signal_handlers"),
        # Its flag costs a broadcast and a host synchronisation before every batch.
        (trainer.fit_loop.epoch_loop, "_broadcast_sigterm_tensor"),
    ]
    for owner, name in overrides:
        if not hasattr(owner, name):
            raise RunError(f"Lightning {lightning.__version__} lacks {name}. Install 'lightning>=2.6,<2.7'.")
        setattr(owner, name, lambda: None)


def resume_between_steps(checkpoint: dict[str, Any], batches: int, validate: bool) -> None:
    """Edits a checkpoint's counters, which may be of another accumulation or from the middle of a step.

    Lightning skips the validation of the step at which it resumes, unless it seems to have begun.
    """
    loops = checkpoint["loops"]["fit_loop"]
    training, validation = loops["epoch_loop.batch_progress"], loops["epoch_loop.val_loop.batch_progress"]
    for span in ("total", "current"):
        training[span] = dict.fromkeys(training[span], batches)
        validation[span] = dict.fromkeys(validation[span], 0)
    validation["total"].update(ready=int(validate), started=int(validate))
