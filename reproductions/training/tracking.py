"""Lightning's W&B logger, made safe to leave on: it never prompts, prints, fails or makes training wait."""

import contextlib
import json
import queue
import shutil
import threading
import traceback
import uuid
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.utilities import rank_zero_only

from datamodules.text.vocabulary import Vocabulary
from reports.wandb_sync import client, history
from reproductions.jobs.job import JobContext
from reproductions.jobs.job_folder import WANDB_ID


class TrainingLogger(WandbLogger):
    """Online when logged in and W&B answers, and otherwise offline under `job_folder`/wandb.

    All talk with wandb happens on one thread, started by the first thing logged on rank 0.
    """

    def __init__(self, job_folder: Path, identity: history.Record) -> None:
        name, run_id = identity["name"], identity["id"]
        super().__init__(name=name, save_dir=job_folder, id=run_id, project=client.project_name())
        self.summary: dict[str, float] = {}  # replaces the curves' last values in the run's summary
        self._job, self._identity = job_folder, identity
        self._mode = client.requested_mode()
        self._records: queue.SimpleQueue[tuple[int, history.Record] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._run: Any = None
        self._last_step = 0

    @classmethod
    def of_job(cls, context: JobContext) -> Self:
        run_id = _run_id(context.folder) if context.rank == 0 else ""
        return cls(context.folder, history.model_identity(run_id, context.settings, context.extras))

    @property
    def version(self) -> str:
        return str(self._identity["id"])

    @property
    def experiment(self) -> Any:
        """The wandb run once it has started. Lightning reads this during set-up, which must start nothing."""
        return self._run or DummyLogger().experiment

    @rank_zero_only
    def log_hyperparams(self, params: dict[str, Any] | Namespace) -> None:
        """The job's `config` already holds every setting."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        values = {key: float(value) for key, value in metrics.items() if key not in ("epoch", "step")}
        if values:
            self._send(self._last_step if step is None else step, values)

    @rank_zero_only
    def log_samples(self, step: int, rows: Iterable[Sequence[str]]) -> None:
        """Log (source, reference, output) triples."""
        self._send(step, {history.SAMPLES_KEY: [[str(text) for text in row] for row in rows]})

    @rank_zero_only
    def finalize(self, status: str) -> None:
        """The job may log after `fit` returns, so the run ends in `close`."""

    def close(self) -> None:
        """Finish the run and end wandb's service process. What W&B missed is left for `report --publish`."""
        thread, self._thread, self._mode = self._thread, None, "disabled"
        if thread is not None:
            self._records.put(None)
            client.wait_or_abandon(thread, 2 * client.TRAINING_SECONDS)
            with contextlib.suppress(OSError):
                history.save_run(self._job, self._identity, closed=True, summary=self.summary)

    def _send(self, step: int, record: history.Record) -> None:
        if self._mode == "disabled":
            return
        self._last_step = step
        with contextlib.suppress(OSError):
            if self._thread is None:
                history.save_run(self._job, self._identity, closed=False, summary={})
            if history.SAMPLES_KEY in record:
                history.save_samples(self._job, step, record[history.SAMPLES_KEY])
        self._records.put((step, record))
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, args=(self._mode,), name="wandb", daemon=True)
            self._thread.start()

    def _work(self, mode: str) -> None:
        try:
            with client.session(self._job):
                earlier_pieces = list((self._job / "wandb").glob("offline-run-*"))
                # An offline run cannot be continued, and its pieces overwrite each other when synced.
                # The new run is filled from the job's own record instead.
                for piece in earlier_pieces:
                    shutil.rmtree(piece, ignore_errors=True)
                run = self._run = self._start(mode)
                self._forward(run)
                run.summary.update(self.summary)
                run.finish()
        except Exception:  # whatever went wrong in wandb, training goes on
            with contextlib.suppress(OSError):
                (self._job / "wandb" / "error.log").write_text(traceback.format_exc(), "utf-8")

    def _start(self, mode: str) -> Any:
        identity = json.loads(json.dumps(self._identity, default=str))
        if mode == "online":
            with contextlib.suppress(Exception):
                if client.logged_in() and client.server_answers():
                    return client.start_run("online", client.TRAINING_SECONDS, **identity)
            client.end_service()  # it keeps the id of a run that failed to start
        return client.start_run("offline", client.TRAINING_SECONDS, **identity)

    def _forward(self, run: Any) -> None:
        """W&B takes a step once, so a step waits here until a later one shows that it is complete."""
        waiting: dict[int, history.Record] = {}
        next_step = run.step

        def log_steps_before(limit: float) -> None:
            nonlocal next_step
            for step, record in history.whole_steps(waiting).items():
                if step < limit:
                    del waiting[step]
                    if step >= next_step:
                        history.log_step(run, step, record)
                        next_step = step + 1

        for index, (step, record) in enumerate(iter(self._records.get, None)):
            if index == 0:
                stored = history.stored_history(self._job)
                waiting.update({earlier: stored[earlier] for earlier in stored if earlier < step})
            waiting.setdefault(step, {}).update(record)
            log_steps_before(step)
        log_steps_before(float("inf"))


class LogSamples(Callback):
    """Logs a few outputs of each validation, beside their sources and references."""

    def __init__(self, logger: TrainingLogger, source_vocabulary: Vocabulary | None) -> None:
        self._logger, self._vocabulary = logger, source_vocabulary

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        rows = [
            (self._vocabulary.decode(source.tolist()) if self._vocabulary else "", reference, output)
            for source, reference, output in module.samples
        ]
        self._logger.log_samples(trainer.global_step, rows)


def _run_id(folder: Path) -> str:
    """Kept, so that a resumed job continues its W&B run, and new, so that a retrained one does not."""
    path = folder / WANDB_ID
    if not path.is_file() or not path.stat().st_size:
        path.write_text(client.sweep_trial() or uuid.uuid4().hex[:16])
    return path.read_text()
