"""Every use of Lightning's private interface. Each is covered by a test, in case a release changes it."""

from typing import Any

from lightning.pytorch import Trainer


def _do_nothing(*arguments: Any, **options: Any) -> None:
    pass


def take_over_signals_and_logging(trainer: Trainer) -> None:
    overrides = [
        # Lightning's SIGTERM handler calls a collective from inside the signal, which can deadlock.
        (trainer._signal_connector, "register_signal_handlers"),
        # Its flag costs a broadcast and a host synchronisation before every batch.
        (trainer.fit_loop.epoch_loop, "_broadcast_sigterm_tensor"),
        # It would log validation a second time, under its own count of steps.
        (trainer._logger_connector, "log_metrics"),
    ]
    for owner, name in overrides:
        setattr(owner, name, _do_nothing)


def validate_now(trainer: Trainer) -> None:
    """What the training loop does when it decides to validate. Its decisions do not survive a resume."""
    loop = trainer.fit_loop.epoch_loop.val_loop
    loop.restarting = False
    trainer.lightning_module.zero_grad()
    trainer.validating = True
    first_iteration = trainer._logger_connector._first_loop_iter
    loop.run()
    trainer._logger_connector._first_loop_iter = first_iteration
    trainer.training = True


def training_state(trainer: Trainer) -> dict[str, Any]:
    """A checkpoint's content. Unlike `save_checkpoint` this involves no other rank."""
    state = trainer._checkpoint_connector.dump_checkpoint()
    # Resuming does not need them, and a Path or a dataclass among them would make the file unloadable.
    for name in ("hyper_parameters", "datamodule_hyper_parameters"):
        state.pop(name, None)
    return state


def set_batches_done(checkpoint: dict[str, Any], batches: int) -> None:
    """Puts the loop between two steps, even if the run resumes with another accumulation."""
    progress = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
    for counters in (progress["total"], progress["current"]):
        counters.update(dict.fromkeys(counters, batches))
