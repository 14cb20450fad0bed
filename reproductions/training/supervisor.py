"""The callback that does all that happens between two steps."""

import hashlib
import math
import time
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from reproductions.errors import RunError
from reproductions.runner import Interrupted, JobContext
from reproductions.runner.signals import StopRequest
from reproductions.training import internals
from reproductions.training.checkpoints import save_checkpoint
from reproductions.training.history import History
from reproductions.training.settings import FitSettings, FitSummary

_GPU_STEPS_BETWEEN_POLLS = 10  # reading the ranks' flags makes the host wait for the GPU


@dataclass
class _State:
    step: int = 0
    seconds: float = 0.0
    train_seconds: float = 0.0
    tokens: int = 0
    row: dict[str, float] = field(default_factory=dict)  # this step's metrics, not yet written


class Supervisor(Callback):
    """A step ends in this order: measure, save, stop if asked, validate, write its row.

    A resumed run enters just after "save", so it skips no validation and repeats no row.
    """

    def __init__(
        self, context: JobContext, settings: FitSettings, history: History, stop: StopRequest
    ) -> None:
        self._context, self._settings, self._history, self._stop = context, settings, history, stop
        self._on_gpu = context.device != "cpu"
        self._state = _State()
        self._saved_step = 0
        self._note = self._validation_note = ""
        self._began = self._saved_at = self._training_since = time.monotonic()

    def state_dict(self) -> dict[str, Any]:
        return asdict(self._state) | {"seconds": time.monotonic() - self._began}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._state = _State(**state_dict)
        self._saved_step = self._state.step
        self._began -= self._state.seconds

    def on_load_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        internals.set_batches_done(checkpoint, checkpoint["global_step"] * self._settings.accumulate)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        step = self._state.step
        if self._context.rank == 0:
            self._history.rewind(step)
        self._context.progress(step, self._settings.steps, f"resumed at step {step}" if step else "")
        if step:
            self._close_step(trainer)
        if self._on_gpu:
            # Only here: seeding makes cuDNN rebuild its dropout state, which is too slow for every step.
            torch.cuda.manual_seed(self._seed(step * self._settings.accumulate))
        self._saved_at = self._training_since = time.monotonic()

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, index: int) -> None:
        # Checkpoints hold no generator state: dropout is a function of seed, rank and position.
        torch.default_generator.manual_seed(self._seed(index))

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        settings, step = self._settings, trainer.global_step
        if step == self._state.step:
            return  # still accumulating
        self._state.step = step
        last = step == settings.steps
        signal_number, overdue = self._poll()
        saving = bool(signal_number) or overdue or last or self._due(settings.checkpoint_steps)
        if saving or self._due(settings.log_every) or self._due(settings.validate_every):
            self._measure(module)
            if saving:
                self._check_weights(module)
                self._save(trainer)
            if signal_number:
                trainer.strategy.barrier()  # no rank reports its end until the checkpoint is whole
                raise Interrupted(signal_number)
            if not last:
                self._close_step(trainer)
            self._training_since = time.monotonic()
        self._context.progress(step, settings.steps, self._note + self._validation_note)

    def on_validation_batch_start(self, trainer: Trainer, module: LightningModule, *batch: Any) -> None:
        # Validation can outlast a scheduler's patience, and its unequal shards allow no collective. So rank 0
        # saves and leaves alone, and the runner ends the rest. Their own flags wait for the next step.
        if self._stop.signal_number and self._context.rank == 0:
            self._check_weights(module)
            self._save(trainer)
            raise Interrupted(self._stop.signal_number)

    def conclude(self, trainer: Trainer) -> FitSummary:
        """Called after the final validation."""
        state, validation = self._state, _validation_metrics(trainer)
        if self._context.rank == 0:
            self._history.rewind(state.step)
            self._history.add(state.step, state.row | validation)
        return FitSummary(
            steps=state.step,
            seconds=time.monotonic() - self._began,
            train_seconds=state.train_seconds,
            tokens=state.tokens,
            tokens_per_second=state.tokens / state.train_seconds if state.train_seconds else 0.0,
            validation=validation,
        )

    def _seed(self, batch_index: int) -> int:
        text = f"{self._settings.seed} {self._context.rank} {batch_index}"
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())

    def _due(self, interval: int) -> bool:
        return interval > 0 and self._state.step % interval == 0

    def _poll(self) -> tuple[int, bool]:
        """Any rank's signal, and whether a checkpoint is due by the clock: the same answer on every rank."""
        minutes = self._settings.checkpoint_minutes
        flags = [self._stop.signal_number, int(0 < minutes * 60 <= time.monotonic() - self._saved_at)]
        if self._context.world_size > 1:
            if self._on_gpu and not self._due(_GPU_STEPS_BETWEEN_POLLS):
                return 0, False
            shared = torch.tensor(flags, device=self._context.device)
            torch.distributed.all_reduce(shared, torch.distributed.ReduceOp.MAX)
            flags = shared.tolist()
        return flags[0], bool(flags[1])

    def _measure(self, module: Any) -> None:
        row = {name: float(value) for name, value in module.take_training_metrics().items()}
        seconds = time.monotonic() - self._training_since  # read second: by now the GPU has caught up
        if not math.isfinite(row["train/loss"]):
            raise self._diverged(f"the loss is not finite ({row['train/loss']})")
        tokens = round(row.pop("tokens"))
        self._state.tokens += tokens
        self._state.train_seconds += seconds
        self._state.row = row | {"train/tokens_per_second": tokens / seconds}
        self._note = f"loss {row['train/loss']:.3f}, {tokens / seconds:,.0f} tokens/s"

    def _check_weights(self, module: LightningModule) -> None:
        # The latest update has not shown in any loss yet.
        if not all(bool(parameter.isfinite().all()) for parameter in module.parameters()):
            raise self._diverged("the weights, and so the loss, are not finite (nan or inf)")

    def _diverged(self, symptom: str) -> RunError:
        return RunError(
            f"Training diverged: by step {self._state.step} {symptom}. "
            "Try a lower learning rate, tighter gradient clipping or 32-bit precision."
        )

    def _save(self, trainer: Trainer) -> None:
        step = self._state.step
        if self._context.rank == 0 and step != self._saved_step:
            state = internals.training_state(trainer)
            save_checkpoint(state, self._context.folder, step, self._settings.keep_checkpoints)
        self._saved_step, self._saved_at = step, time.monotonic()

    def _close_step(self, trainer: Trainer) -> None:
        row = self._state.row
        if self._due(self._settings.validate_every):
            self._check_weights(trainer.lightning_module)  # a search over NaN scores fails obscurely
            internals.validate_now(trainer)
            row = row | _validation_metrics(trainer)
            if "valid/perplexity" in row:
                self._validation_note = f", validation perplexity {row['valid/perplexity']:.4g}"
        if self._context.rank == 0:
            self._history.add(self._state.step, row)


def _validation_metrics(trainer: Trainer) -> dict[str, float]:
    return {name: float(value) for name, value in trainer.callback_metrics.items()}
