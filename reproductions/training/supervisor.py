"""The callback that does all that happens between two steps. A step is always an optimiser step."""

import hashlib
import json
import math
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.loggers import Logger

from datamodules.storage.stored import write_atomically
from reproductions.design.settings import Training
from reproductions.errors import RunError
from reproductions.jobs import compat
from reproductions.jobs.failures import Interrupted
from reproductions.jobs.job import JobContext
from reproductions.jobs.job_folder import METRICS
from reproductions.jobs.signals import StopRequest
from reproductions.training.checkpoints import checkpoint_path

_LOGGED_POINTS = 200
_GPU_STEPS_BETWEEN_POLLS = 10  # reading the ranks' flags makes the host wait for the GPU
_SECONDS_TO_END_A_STEP = 10  # a step that needs longer is given up when a stop is asked for


class History:
    """One JSON object a line, such as {"step": 50, "train/loss": 3.2}, in order and each step once."""

    def __init__(self, path: Path, logger: Logger | None) -> None:
        self._path, self._logger = path, logger

    def rewind(self, step: int) -> None:
        """Forgets `step` and all later ones, which a resumed run is about to write."""
        write_atomically(self._path, b"".join(self._lines_before(step)))

    def add(self, step: int, metrics: dict[str, float]) -> None:
        row = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
        with self._path.open("a") as stream:
            stream.write(json.dumps({"step": step, **row}) + "\n")
        if self._logger is not None:
            try:
                self._logger.log_metrics(metrics, step)
            except Exception as error:
                print(f"The logger failed, and training goes on without it: {error!r}", file=sys.stderr)
                self._logger = None

    def _lines_before(self, step: int) -> Iterator[bytes]:
        for line in self._path.read_bytes().splitlines() if self._path.exists() else []:
            try:
                if json.loads(line)["step"] < step:
                    yield line + b"\n"
            except (ValueError, KeyError, TypeError):
                continue  # cut short by a kill


@dataclass(frozen=True)
class Summary:
    """Totals over all attempts, without the work that a kill made them repeat."""

    steps: int  # fewer than were asked for, if patience ran out
    best_step: int  # whose weights the module holds: the last, unless there is a patience
    seconds: float
    train_seconds: float  # without start-up, validation and checkpoints
    tokens: int
    tokens_per_second: float
    validation: dict[str, float]  # of those weights, named as the module logs them: "valid/bleu", ...


@dataclass
class _State:
    """Checkpoints store these fields by name."""

    step: int = 0
    seconds: float = 0.0
    train_seconds: float = 0.0
    tokens: int = 0
    row: dict[str, float] = field(default_factory=dict)  # this step's metrics, if it was measured
    lowest_perplexity: float = math.inf
    lowest_at_step: int = 0
    # Of that step, if there is a patience. As part of the checkpoint, they can never be out of step with it.
    best_weights: dict[str, torch.Tensor] = field(default_factory=dict)
    best_validation: dict[str, float] = field(default_factory=dict)


class Supervisor(Callback):
    """A step ends in this order: measure, save, stop if asked, validate, write its row.

    A resumed run enters just after "save", so it skips no validation and repeats no row.

    The training loader must be endless, shard itself and start at batch
    `trainer.global_step * trainer.accumulate_grad_batches`. The module's `take_training_metrics()` returns
    "train/loss", "tokens" and whatever else is to be logged, over all ranks and since its last call.
    """

    def __init__(
        self, context: JobContext, training: Training, steps: int, logger: Logger | None = None, seed: int = 1
    ) -> None:
        self.context, self.training, self.steps, self.seed = context, training, steps, seed
        self.validate_every = math.ceil(steps / training.validations) if steps >= 100 else 0  # 0: at the end
        self.log_every = min(100, max(1, steps // _LOGGED_POINTS, min(20, steps // 20)))
        self._history = History(context.folder / METRICS, logger)
        self._stop = StopRequest()
        self._on_gpu = context.device != "cpu"
        self._state = _State()
        self._saved_step = 0
        self._validated_step: int | None = None
        self._validation: dict[str, float] = {}
        self._note = self._validation_note = ""
        self._began = self._saved_at = self._training_since = self._step_began = time.monotonic()

    @contextmanager
    def listening_for_stops(self) -> Iterator[None]:
        """Within it, a signal lets training end its step and save, and then raises Interrupted."""
        # SLURM signals every process of a job, and a loader's death would end the step before it is saved.
        # The signal is blocked rather than ignored, because a loader installs a handler of its own.
        os.register_at_fork(after_in_child=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]))
        with self._stop.listening():
            yield
        self._stop.obey()

    def finish(self, trainer: Trainer, data: LightningDataModule) -> Summary:
        """Follows `fit`. Validates the last step if that is still due, and restores the best weights."""
        state, module = self._state, trainer.lightning_module
        if self._validated_step != state.step:
            trainer.validate(module, datamodule=data, verbose=False)
        best_step, validation = state.step, self._validation
        if state.best_weights:
            module.load_state_dict(state.best_weights)
            best_step, validation = state.lowest_at_step, state.best_validation
        return Summary(
            steps=state.step,
            best_step=best_step,
            seconds=time.monotonic() - self._began,
            train_seconds=state.train_seconds,
            tokens=state.tokens,
            tokens_per_second=state.tokens / state.train_seconds if state.train_seconds else 0.0,
            validation=validation,
        )

    def state_dict(self) -> dict[str, Any]:
        return vars(self._state) | {"seconds": time.monotonic() - self._began}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._state = _State(**state_dict)
        self._saved_step = self._state.step
        self._began -= self._state.seconds

    def on_load_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        step, every = checkpoint["global_step"], self.validate_every
        validate = every > 0 and step % every == 0
        compat.resume_between_steps(checkpoint, step * self.training.accumulate, validate)

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        # Left to log them itself, the module would take the training metrics before the supervisor does.
        vars(module)["logs_training"] = False
        if self.context.rank == 0:
            self._history.rewind(self._state.step)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        step = self._state.step
        self.context.progress(step, self.steps, f"resumed at step {step}" if step else "")
        if not self._due(self.validate_every):
            self._write_row({})
        if self._on_gpu:
            # Only here: seeding makes cuDNN rebuild its dropout state, which is too slow for every step.
            torch.cuda.manual_seed(self._dropout_seed(step * self.training.accumulate))
        self._saved_at = self._training_since = time.monotonic()

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, index: int) -> None:
        # Checkpoints hold no generator state: dropout is a function of seed, rank and position.
        torch.default_generator.manual_seed(self._dropout_seed(index))
        passes = index % self.training.accumulate
        if not passes:
            self._step_began = time.monotonic()
        elif self._stop.signal_number:
            seconds_a_pass = (time.monotonic() - self._step_began) / passes
            if seconds_a_pass * (self.training.accumulate - passes) > _SECONDS_TO_END_A_STEP:
                self._stop_alone(trainer)

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        step = trainer.global_step
        if step == self._state.step:
            return  # still accumulating
        self._state.step, self._state.row = step, {}
        last = step == self.steps
        signal_number, overdue = self._poll()
        saving = bool(signal_number) or overdue or last or self._due(self.training.checkpoint_steps)
        validating = last or self._due(self.validate_every)
        if saving or validating or self._due(self.log_every):
            self._measure(module)
            if saving or validating:
                self._check_weights(module)  # a search over NaN scores fails obscurely
            if saving:
                self._save(trainer)
            if signal_number:
                trainer.strategy.barrier()  # no rank reports its end until the checkpoint is whole
                raise Interrupted(signal_number)
            if not validating:
                self._write_row({})
            self._training_since = time.monotonic()
        self.context.progress(step, self.steps, self._note + self._validation_note)

    def on_validation_batch_start(self, trainer: Trainer, module: LightningModule, *batch: Any) -> None:
        if self._stop.signal_number:
            self._stop_alone(trainer)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        scores = {name: float(value) for name, value in trainer.callback_metrics.items()}
        for name in ("valid/loss", "valid/perplexity"):
            if not math.isfinite(scores.get(name, 0)):
                raise self._diverged(f"the validation {name.removeprefix('valid/')} is not finite")
        if "valid/perplexity" in scores:
            self._validation_note = f", validation perplexity {scores['valid/perplexity']:.4g}"
            if patience := self.training.patience:
                self._remember_if_best(module, scores)
                if self._out_of_patience(trainer, patience):
                    self._save(trainer)
                    trainer.should_stop = True
        self._validation, self._validated_step = scores, self._state.step
        self._write_row(scores)
        self._training_since = time.monotonic()

    def _remember_if_best(self, module: LightningModule, scores: dict[str, float]) -> None:
        state = self._state
        if scores["valid/perplexity"] < state.lowest_perplexity:
            state.lowest_perplexity, state.lowest_at_step = scores["valid/perplexity"], state.step
            weights = module.state_dict()
            state.best_weights = {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}
            state.best_validation = scores

    def _out_of_patience(self, trainer: Trainer, patience: int) -> bool:
        # Counted in steps, since a resumed run may repeat a validation.
        waited = (self._state.step - self._state.lowest_at_step) // (self.validate_every or self.steps)
        return trainer.strategy.broadcast(waited >= patience)

    def _stop_alone(self, trainer: Trainer) -> None:
        """A validation or a long step can outlast a scheduler's patience, and has no room for a collective.

        So rank 0 saves the last whole step and leaves, which ends the rest. They wait for a step's end.
        """
        if self.context.rank == 0:
            self._check_weights(trainer.lightning_module)
            self._save(trainer)
            self._stop.obey()

    def _dropout_seed(self, batch_index: int) -> int:
        text = f"{self.seed} {self.context.rank} {batch_index}"
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())

    def _due(self, interval: int) -> bool:
        return interval > 0 and self._state.step % interval == 0

    def _poll(self) -> tuple[int, bool]:
        """Any rank's signal, and whether a checkpoint is due by the clock: the same answer on every rank."""
        minutes = self.training.checkpoint_minutes
        flags = [self._stop.signal_number, int(0 < minutes * 60 <= time.monotonic() - self._saved_at)]
        if self.context.world_size > 1:
            if self._on_gpu and not self._due(_GPU_STEPS_BETWEEN_POLLS):
                return 0, False
            shared = torch.tensor(flags, device=self.context.device)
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
        if self.context.rank == 0 and step != self._saved_step:
            trainer.save_checkpoint(checkpoint_path(self.context.folder, step), weights_only=False)
        self._saved_step, self._saved_at = step, time.monotonic()

    def _write_row(self, validation: dict[str, float]) -> None:
        if self.context.rank == 0 and (row := self._state.row | validation):
            self._history.add(self._state.step, row)
