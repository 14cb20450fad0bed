"""Builds the one Trainer of a worker process, and runs it."""

import logging
import os
import signal
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities import disable_possible_user_warnings

from reproductions.errors import UsageError
from reproductions.job import JobContext
from reproductions.runner.signals import StopRequest
from reproductions.training import internals
from reproductions.training.checkpoints import CheckpointFiles, newest_sound_checkpoint
from reproductions.training.exchange import TouchedRowsDDP
from reproductions.training.history import History
from reproductions.training.settings import FitSettings, FitSummary
from reproductions.training.supervisor import Supervisor

_NEVER = 2**62


def fit(
    module: LightningModule,
    datamodule: LightningDataModule,
    context: JobContext,
    settings: FitSettings,
    logger: Logger | None = None,
    callbacks: Iterable[Callback] = (),
) -> FitSummary:
    """Trains to `settings.steps`, from the newest checkpoint in `context.folder`, and validates at the end.

    Every rank calls it. The training loader must be endless, shard itself and start at batch
    `trainer.global_step * trainer.accumulate_grad_batches`. The module's `take_training_metrics()` returns
    "train/loss", "tokens" and whatever else is to be logged, over all ranks and since its last call.
    """
    _quieten_lightning()
    # Left to log them itself, the module would take the training metrics before the supervisor does.
    vars(module)["logs_training"] = False
    stop = StopRequest()
    supervisor = Supervisor(context, settings, History(context.folder / "metrics.jsonl", logger), stop)
    # The supervisor comes last, so that a checkpoint holds what the other callbacks did in its step.
    trainer = _build_trainer(context, settings, [*callbacks, supervisor])
    checkpoint = _agreed_checkpoint(context)
    os.register_at_fork(after_in_child=_shield_loader)
    with stop.listening():
        trainer.fit(module, datamodule=datamodule, ckpt_path=checkpoint, weights_only=True)
        if not supervisor.has_validated:
            trainer.validate(module, datamodule=datamodule, verbose=False)
    stop.obey()
    return supervisor.summary()


def _shield_loader() -> None:
    """SLURM signals every process of a job, and a loader's death would end the step before it is saved.

    Blocked rather than ignored, because a loader installs its own handler. The runner ends it with its rank,
    and has it forked on every system.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _build_trainer(context: JobContext, settings: FitSettings, callbacks: list[Callback]) -> Trainer:
    on_gpu = context.device != "cpu"
    local_ranks = context.world_size // context.nodes
    # Given even to a single process, in which Lightning would otherwise look for SLURM and MPI.
    environment = _RunnerEnvironment(context)
    trainer = Trainer(
        accelerator="cuda" if on_gpu else "cpu",
        devices=local_ranks,
        num_nodes=context.nodes,
        strategy=TouchedRowsDDP() if context.world_size > 1 else "auto",
        plugins=[environment, CheckpointFiles(context.folder, settings.keep_checkpoints)],
        precision=_choose_precision(settings, on_gpu),
        max_steps=settings.steps,
        max_epochs=-1,
        accumulate_grad_batches=settings.accumulate,
        use_distributed_sampler=False,
        callbacks=callbacks,
        default_root_dir=context.folder,
        val_check_interval=settings.validate_every * settings.accumulate or _NEVER,
        check_val_every_n_epoch=None,
        num_sanity_val_steps=0,
        # The supervisor logs and saves.
        logger=False,
        log_every_n_steps=0,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        inference_mode=False,  # tensors cached during validation must stay usable in training
    )
    internals.leave_signals_to_us(trainer)
    return trainer


def _choose_precision(settings: FitSettings, on_gpu: bool) -> Any:
    if settings.precision == "16-mixed" and not on_gpu:
        raise UsageError("The precision 16-mixed needs a GPU. On a CPU, use 32 or bf16-mixed.")
    if (
        settings.precision == "bf16-mixed"
        and on_gpu
        and not torch.cuda.is_bf16_supported(including_emulation=False)
    ):
        card = torch.cuda.get_device_name()
        raise UsageError(f"The {card} only emulates bf16, which is slow. Use the precision 32 or 16-mixed.")
    if on_gpu:
        # cuDNN's recurrent layers use TF32 unless told not to.
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = settings.precision != "32"
    return "32-true" if settings.precision in ("32", "tf32") else settings.precision


def _agreed_checkpoint(context: JobContext) -> Path | None:
    path = newest_sound_checkpoint(context.folder) if context.rank == 0 else None
    choice = [path and path.relative_to(context.folder)]
    if context.world_size > 1:
        torch.distributed.broadcast_object_list(choice, src=0)
    return context.folder / choice[0] if choice[0] else None


def _quieten_lightning() -> None:
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    disable_possible_user_warnings()
    for message in (".*LeafSpec", ".*`broadcast_buffers` is deprecated"):
        warnings.filterwarnings("ignore", message)


class _RunnerEnvironment(LightningEnvironment):
    """Tells Lightning that the ranks exist already: its own launcher would rerun the whole command."""

    def __init__(self, context: JobContext) -> None:
        super().__init__()
        self._context = context
        self.set_global_rank(context.rank)
        self.set_world_size(context.world_size)

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self._context.local_rank

    def node_rank(self) -> int:
        return self._context.rank // (self._context.world_size // self._context.nodes)
