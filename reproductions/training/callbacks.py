"""What happens between batches, beside Lightning's checkpoints and early stopping, and where they go.

A step is always an optimiser step. It ends in this order: measure, save, stop if asked, validate.
"""

import hashlib
import json
import math
import os
import signal
import sys
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from datamodules.storage.stored import replacing, write_atomically
from reproductions.errors import RunError, UsageError
from reproductions.jobs.files import CHECKPOINTS, METRICS
from reproductions.jobs.job import STOPS, Interrupted, JobContext, StopRequest

Metrics = dict[str, float]
CHECKPOINT_NAME = "step-{step:09d}"
_FORMAT_KEY, _FORMAT = "seqrepro_format", 2


class SeedDropout(Callback):
    """Checkpoints hold no generator's state, so dropout is a function of the seed, the rank and the batch."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if module.device.type == "cuda":
            # Only here: seeding makes cuDNN rebuild its dropout state, which is too slow for every step.
            torch.cuda.manual_seed(self._at(trainer, trainer.global_step * trainer.accumulate_grad_batches))

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, index: int) -> None:
        torch.default_generator.manual_seed(self._at(trainer, index))

    def _at(self, trainer: Trainer, batch_index: int) -> int:
        text = f"{self._seed} {trainer.global_rank} {batch_index}"
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())


@dataclass
class Totals:
    """Over all attempts. Checkpoints store these fields by name."""

    step: int = 0
    seconds: float = 0.0
    train_seconds: float = 0.0  # without start-up and validation
    tokens: int = 0
    awaiting_validation: Metrics = field(default_factory=dict)  # this step's row, until it is validated


class History(Callback):
    """Writes metrics.jsonl: a line such as {"step": 50, "train/loss": 3.2} for a step, each once, in order.

    The module's `take_training_metrics()` gives "train/loss", "tokens" and whatever else is to be logged.
    """

    def __init__(
        self, context: JobContext, log_every: int, validate_every: int, log: Callable[[Metrics, int], None]
    ) -> None:
        self._context, self._log = context, log
        self._log_every, self._validate_every = log_every, validate_every
        self.totals = Totals()
        self.validation: Metrics = {}  # the latest
        self._note = self._validation_note = ""
        self._began = self._measured_at = time.monotonic()

    def state_dict(self) -> dict[str, Any]:
        return vars(self.totals) | {"seconds": time.monotonic() - self._began}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.totals = Totals(**state_dict)
        self._began -= self.totals.seconds

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Forgets the rows that a resumed run is about to write again."""
        vars(module)["in_job"] = True
        if trainer.is_global_zero:
            path, kept = self._context.folder / METRICS, []
            last = self.totals.step - bool(self.totals.awaiting_validation)
            for line in path.read_bytes().splitlines() if path.exists() else []:
                with suppress(ValueError):  # cut short by a kill
                    if json.loads(line)["step"] <= last:
                        kept.append(line + b"\n")
            write_atomically(path, b"".join(kept))

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        step = self.totals.step
        self._context.progress(step, trainer.max_steps, f"resumed at step {step}" if step else "")
        self._measured_at = time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *batch: Any) -> None:
        step = trainer.global_step
        if step == self.totals.step:
            return  # still accumulating
        self.totals.step = step
        if step == trainer.max_steps or step % self._validate_every == 0:
            self.totals.awaiting_validation = self._measure(module)
        elif step % self._log_every == 0:
            self._write(self._measure(module))
        self._context.progress(step, trainer.max_steps, self._note + self._validation_note)

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: Any) -> None:
        # The latest update has not shown in any loss yet, and would spoil a checkpoint and a search.
        if not all(bool(parameter.isfinite().all()) for parameter in module.parameters()):
            raise self._diverged("the weights, and so the loss, are not finite (nan or inf)")

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.validation = {name: float(value) for name, value in trainer.callback_metrics.items()}
        perplexity = self.validation["valid/perplexity"]
        if not math.isfinite(perplexity):
            raise self._diverged("the validation perplexity is not finite")
        self._validation_note = f", validation perplexity {perplexity:.4g}"
        self._write(self.totals.awaiting_validation | self.validation)
        self.totals.awaiting_validation = {}
        self._measured_at = time.monotonic()

    def _measure(self, module: Any) -> Metrics:
        row = {name: float(value) for name, value in module.take_training_metrics().items()}
        seconds = time.monotonic() - self._measured_at  # read second: by now the GPU has caught up
        self._measured_at += seconds
        if not math.isfinite(row["train/loss"]):
            raise self._diverged(f"the loss is not finite ({row['train/loss']})")
        tokens = round(row.pop("tokens"))
        self.totals.tokens += tokens
        self.totals.train_seconds += seconds
        self._note = f"loss {row['train/loss']:.3f}, {tokens / seconds:,.0f} tokens/s"
        return row | {"train/tokens_per_second": tokens / seconds}

    def _write(self, row: Metrics) -> None:
        if self._context.rank == 0:
            finite = {name: value if math.isfinite(value) else None for name, value in row.items()}
            with (self._context.folder / METRICS).open("a") as stream:
                stream.write(json.dumps({"step": self.totals.step, **finite}) + "\n")
            self._log(row, self.totals.step)

    def _diverged(self, symptom: str) -> RunError:
        return RunError(
            f"Training diverged: by step {self.totals.step} {symptom}. "
            "Try a lower learning rate, tighter gradient clipping or training.precision=32."
        )


class KeepBest(Callback):
    """The weights of the lowest perplexity. Each checkpoint holds them, so the two always agree."""

    def __init__(self, history: History) -> None:
        self._history = history
        self.best: dict[str, Any] = {}  # the step, its validation and its weights

    def state_dict(self) -> dict[str, Any]:
        return self.best

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        scores = self._history.validation
        if not self.best or scores["valid/perplexity"] < self.best["validation"]["valid/perplexity"]:
            weights = {name: tensor.to("cpu", copy=True) for name, tensor in module.state_dict().items()}
            self.best = {"step": self._history.totals.step, "validation": scores, "weights": weights}


class StopAndResume(Callback):
    """A signal to any rank saves the last whole step and raises Interrupted. Resuming from there is exact.

    The training loader must be endless, shard itself and start at the Trainer's step.
    """

    def __init__(self, history: History, stop: StopRequest) -> None:
        self._history, self._stop = history, stop
        # SLURM signals every process of a job, and a loader's death would end the step before it is saved.
        # The signals are blocked rather than ignored, because a loader installs a handler of its own.
        os.register_at_fork(after_in_child=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, STOPS))

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        # Lightning has put its own handler in, which calls a collective from inside the signal.
        signal.signal(signal.SIGTERM, self._stop.receive)

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.on_train_start(trainer, module)

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *batch: Any) -> None:
        number = self._stop.signal_number
        if trainer.world_size > 1:
            shared = torch.tensor(number, device=module.device)
            torch.distributed.all_reduce(shared, torch.distributed.ReduceOp.MAX)
            number = int(shared)
        # A validation can outlast a scheduler's patience, so it starts saved and may be left at any batch.
        if number or self._history.totals.awaiting_validation:
            name = CHECKPOINT_NAME.format(step=trainer.global_step) + ".ckpt"
            trainer.save_checkpoint(Path(trainer.default_root_dir, CHECKPOINTS, name), weights_only=False)
        if number:
            raise Interrupted(number)

    def on_validation_batch_start(self, trainer: Trainer, module: LightningModule, *batch: Any) -> None:
        self._stop.obey()

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: Any) -> None:
        """Resets the loops' counters, which may be of another accumulation or of the middle of a step."""
        loops = checkpoint["loops"]["fit_loop"]
        training, validation = loops["epoch_loop.batch_progress"], loops["epoch_loop.val_loop.batch_progress"]
        batches = checkpoint["global_step"] * trainer.accumulate_grad_batches
        for span in ("total", "current"):
            training[span] = dict.fromkeys(training[span], batches)
            validation[span] = dict.fromkeys(validation[span], 0)
        # Lightning skips the validation of the step at which it resumes, unless that seems to have begun.
        if checkpoint["callbacks"][self._history.state_key]["awaiting_validation"]:
            validation["total"].update(ready=1, started=1)


class CheckpointFiles(TorchCheckpointIO):
    """Writes a checkpoint whole or not at all, and keeps the one before in case it is damaged later."""

    def __init__(self, upgrade: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        super().__init__()
        self._upgrade = upgrade

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        path = Path(path)
        for left_by_a_kill in path.parent.glob(".*.partial"):
            left_by_a_kill.unlink()
        with replacing(path) as partial, partial.open("wb") as stream:
            torch.save(checkpoint | {_FORMAT_KEY: _FORMAT}, stream)
        files = sorted(path.parent.glob("step-*.ckpt"), reverse=True)
        for other in {*files} - {*files[files.index(path) :][:2]}:
            other.unlink()

    def load_checkpoint(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        return self._upgrade(super().load_checkpoint(*arguments, **options))


def checkpoint_to_resume(folder: Path) -> Path | None:
    """The newest sound one. Nothing is changed, so every rank finds the same."""
    for path in sorted((folder / CHECKPOINTS).glob("step-*.ckpt"), reverse=True):
        if (version := _format_of(path)) is None:
            print(f"{path} is damaged; falling back to an earlier state.", file=sys.stderr)
        elif version > _FORMAT:
            raise UsageError(f"{path} has format {version}, and this version reads up to {_FORMAT}. Upgrade.")
        else:
            return path
    return None


def _format_of(path: Path) -> int | None:
    """None for a damaged file. torch.load alone would not notice changed bytes inside a tensor."""
    with path.open("rb") as stream:  # a file that cannot be opened is an error, not damage
        try:
            if zipfile.ZipFile(stream).testzip() is not None:
                return None
            return int(torch.load(path, map_location="cpu", weights_only=True, mmap=True)[_FORMAT_KEY])
        except MemoryError:
            raise
        except Exception:
            return None
