"""A training's W&B run, through Lightning's own logger. Nothing that goes wrong there stops the training."""

import os
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import wandb
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import WandbLogger

from datamodules.text.vocabulary import Vocabulary
from reports.wandb import runs
from reproductions.jobs.files import WANDB_ID
from reproductions.jobs.job import Interrupted, JobContext

_FAILED, _KILLED = 1, 255  # the exit codes from which W&B tells a run's state
_FINISH_SECONDS, _SLOW_SECONDS = 20, 5


class Tracking(Callback):
    """Open it around `fit`, and give that `log` and this callback. Only rank 0 does anything."""

    def __init__(self, context: JobContext, steps_per_epoch: int, source: Vocabulary | None) -> None:
        self._context, self._steps_per_epoch, self._source = context, steps_per_epoch, source
        self._store = context.folder.parents[1]
        self._logger: WandbLogger | None = None
        self._samples: dict[str, Any] = {}
        # A model that was trained elsewhere may repeat its training text.
        own = context.extras["about"]["own_data"] or "start" in context.inputs
        self._sends_samples = not runs.is_private(own)
        self.id = ""
        self.summary: dict[str, float] = {}  # replaces the curves' last values

    @contextmanager
    def opened(self) -> Iterator[None]:
        if self._context.rank == 0:
            # Kept, so that a resumed job continues its run, and drawn, so that a retrained one does not.
            path = self._context.folder / WANDB_ID
            self.id = path.read_text() if path.is_file() else ""
            self.id = self.id or runs.sweep_trial() or secrets.token_hex(8)
            path.write_text(self.id)
            if runs.mode(self._store) != "disabled":
                with self._guarded():
                    self._logger = self._start()
        exit_code = _FAILED
        try:
            yield
            exit_code = 0
        except Interrupted:
            exit_code = _KILLED
            raise
        finally:
            if self._logger:
                with self._guarded():
                    self._logger.experiment.summary.update(self.summary)
                    self._logger.experiment.finish(exit_code)
                    wandb.teardown()  # this process is the job's own

    def log(self, row: dict[str, float], step: int) -> None:
        if self._logger:
            began = time.monotonic()
            with self._guarded():
                self._logger.log_metrics(row | self._samples | {"epoch": step / self._steps_per_epoch}, step)
            self._samples = {}
            if time.monotonic() - began > _SLOW_SECONDS:  # only a table waits for the server
                self._sends_samples = False

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if self._logger and self._sends_samples:
            rows = [
                [self._source.decode(source.tolist()) if self._source else "", reference, output]
                for source, reference, output in module.samples
            ]
            self._samples = {"samples": wandb.Table(["Source", "Reference", "Output"], rows)}

    def _start(self) -> WandbLogger:
        os.environ.update(runs.environment(self._store))
        if runs.mode(self._store) == "online":
            try:
                if wandb.login(prompt=False, verify=False):
                    return self._logger_in("online")
            except Exception as error:
                runs.note_problem(self._store, str(error) or repr(error))
                wandb.teardown()  # the service keeps the id of a run that failed to start
        return self._logger_in("offline")

    def _logger_in(self, mode: str) -> WandbLogger:
        logger = WandbLogger(
            **runs.model_identity(self.id, self._context.settings, self._context.extras),
            save_dir=os.environ["WANDB_DIR"],
            mode=mode,
            allow_val_change=True,
            settings=runs.SETTINGS | {"finish_timeout": _FINISH_SECONDS},
        )
        _ = logger.experiment  # starts the run
        return logger

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:  # wandb exits if its service was killed
            print(f"W&B failed, and training goes on without it: {error!r}", file=sys.stderr)
            self._logger = None
