"""Every use of a private part of Lightning, torch or libgomp, each with its reason.

pyproject.toml caps Lightning's version for the sake of this file, and test_compat.py tries each use.
The libraries are imported inside the functions, because the runner needs this file and loads no torch.
"""

import ctypes
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from reproductions.errors import RunError

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

# Every optimiser imports this at its first use, which takes seconds. The runner does it once for all jobs.
OPTIMISERS_IMPORT = "torch._dynamo"
# The name of the barrier that ends `Trainer.save_checkpoint`. It must be skipped for rank 0 to save alone.
CHECKPOINT_BARRIER = "Trainer.save_checkpoint"


def leave_signals_to_us(trainer: "Trainer") -> None:
    """Lightning has no option that turns its handling of SIGTERM off."""
    import lightning

    overrides = [
        # Its handler calls a collective from inside the signal, which can deadlock.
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


def set_lightning_rank(rank: int) -> None:
    """Lightning reads the rank when it is imported, which is before the runner forks the ranks."""
    from lightning.pytorch.utilities import rank_zero_only

    rank_zero_only.rank = rank  # type: ignore[attr-defined]


def openmp_team_starter() -> Callable[[int], None] | None:
    """A function that gives its caller's thread a team of so many idle OpenMP threads, if torch uses libgomp.

    OpenMP reads its wait policy only as it loads. But libgomp also stops spinning while it has more threads
    than cores, so an oversized team is the one way to switch spinning off in a running process.
    """
    import torch

    openmp = ctypes.CDLL(torch._C.__file__)  # whichever library torch is linked with
    if not hasattr(openmp, "GOMP_parallel"):
        return None
    do_nothing = ctypes.CDLL(None).free  # of NULL
    return lambda threads: openmp.GOMP_parallel(do_nothing, None, threads, 0)
