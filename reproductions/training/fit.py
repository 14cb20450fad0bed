"""The Trainer of one rank of a job. After an interruption, it goes on from the newest checkpoint."""

import logging
import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities import disable_possible_user_warnings
from torch import Tensor, nn
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel

from lightning_modules.precision import Precision, resolve_precision, set_up_precision
from reproductions.design.settings import Training
from reproductions.jobs import upgrade
from reproductions.jobs.files import CHECKPOINTS
from reproductions.jobs.job import JobContext, StopRequest
from reproductions.training import callbacks as ours

_LOGGED_POINTS = 200


@dataclass(frozen=True)
class Schedule:
    steps: int
    validate_every: int  # and at the last step
    log_every: int

    @classmethod
    def of(cls, steps: int, validations: int) -> "Schedule":
        validate_every = math.ceil(steps / validations) if steps >= 100 else steps
        return cls(steps, validate_every, min(100, max(1, steps // _LOGGED_POINTS, min(20, steps // 20))))


@dataclass(frozen=True)
class Summary:
    """Totals over all attempts, without the work that a kill made them repeat."""

    steps: int  # fewer than were asked for, if patience ran out
    best_step: int  # whose weights the module holds: the last, unless there is a patience
    validation: ours.Metrics  # of those weights
    seconds: float
    tokens: int
    tokens_per_second: float
    precision: str


def fit(
    module: LightningModule,
    data: LightningDataModule,
    context: JobContext,
    training: Training,
    schedule: Schedule,
    seed: int = 1,
    log: Callable[[ours.Metrics, int], None] = lambda row, step: None,
    callbacks: Iterable[Callback] = (),
) -> Summary:
    """Every rank calls it. On rank 0, `log` is given each row of metrics.jsonl and its step."""
    stop, history = StopRequest(), ours.History(context, schedule.log_every, schedule.validate_every, log)
    keeper, periodic = ours.KeepBest(history), _periodic_checkpoints(context, training)
    callbacks = [ours.SeedDropout(seed), *callbacks, history, ours.StopAndResume(history, stop), *periodic]
    if training.patience:
        callbacks += [keeper, EarlyStopping("valid/perplexity", patience=training.patience)]
    precision = resolve_precision(training.precision, context.device != "cpu")
    timetable = schedule.validate_every, schedule.steps, training.patience
    trainer = quiet_trainer(
        context,
        precision,
        ours.CheckpointFiles(lambda stored: upgrade.checkpoint(stored, *timetable)),
        strategy=ExactDDP(training.exchange) if context.world_size > 1 else "auto",
        max_steps=schedule.steps,
        max_epochs=-1,
        accumulate_grad_batches=training.accumulate,
        use_distributed_sampler=False,
        callbacks=callbacks,
        val_check_interval=schedule.validate_every * training.accumulate,
        check_val_every_n_epoch=None,
        num_sanity_val_steps=0,
        enable_checkpointing=bool(periodic),
        inference_mode=False,  # tensors cached during validation must stay usable in training
    )
    with stop:
        checkpoint = ours.checkpoint_to_resume(context.folder)
        trainer.fit(module, datamodule=data, ckpt_path=checkpoint, weights_only=True)
        if history.totals.awaiting_validation:  # the last step is off the interval, or was resumed at
            trainer.validate(module, datamodule=data, verbose=False)
    totals = history.totals
    kept = keeper.best or {"step": totals.step, "validation": history.validation}
    if keeper.best:
        module.load_state_dict(kept["weights"])
    seconds, speed = history.state_dict()["seconds"], totals.tokens / totals.train_seconds
    return Summary(totals.step, kept["step"], kept["validation"], seconds, totals.tokens, speed, precision)


def quiet_trainer(context: JobContext, precision: Precision, *plugins: Any, **options: Any) -> Trainer:
    """On the job's own devices, whatever launcher started the command."""
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    disable_possible_user_warnings()
    for message in (".*LeafSpec", ".*`broadcast_buffers` is deprecated", "Checkpoint directory .* not empty"):
        warnings.filterwarnings("ignore", message)
    on_gpu = context.device != "cpu"
    return Trainer(
        accelerator="cuda" if on_gpu else "cpu",
        devices=context.world_size // context.nodes,
        num_nodes=context.nodes,
        plugins=[TorchElasticEnvironment() if context.world_size > 1 else LightningEnvironment(), *plugins],
        precision=set_up_precision(precision, on_gpu),
        default_root_dir=context.folder,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )


def _periodic_checkpoints(context: JobContext, training: Training) -> list[Callback]:
    """One callback cannot watch both the steps and the clock. CheckpointFiles removes the old files."""
    triggers: dict[str, Any] = {
        "every_n_train_steps": training.checkpoint_steps,
        "train_time_interval": timedelta(minutes=training.checkpoint_minutes),
    }
    plain: dict[str, Any] = {
        "save_top_k": -1,
        "auto_insert_metric_name": False,
        "enable_version_counter": False,
    }
    return [
        ModelCheckpoint(context.folder / CHECKPOINTS, ours.CHECKPOINT_NAME, **plain | {name: interval})
        for name, interval in triggers.items()
        if interval
    ]


class ExactDDP(DDPStrategy):
    """Embeddings are most of a large model, so under "touched-rows" ranks exchange only the batch's rows."""

    def __init__(self, exchange: str) -> None:
        super().__init__(
            # Otherwise DDP regroups the gradients after a process's first step. With three ranks or more that
            # changes the order of the sums, and a resumed run would drift from an uninterrupted one.
            find_unused_parameters=True,
            gradient_as_bucket_view=True,
            broadcast_buffers=False,  # a collective in forward would hang on unequal validation shards
        )
        self._exchange = exchange

    def configure_ddp(self) -> None:
        super().configure_ddp()
        assert isinstance(self.model, DistributedDataParallel)
        if self._exchange == "touched-rows":
            tables = {layer.weight for layer in self.model.modules() if isinstance(layer, nn.Embedding)}
            self.model.register_comm_hook(tables, _average)


def _average(tables: set[Tensor], bucket: dist.GradBucket) -> Future[Tensor]:
    """Leaves out the rows of an embedding whose gradient is zero on every rank. Uses only all-reduce."""
    if tables.isdisjoint(bucket.parameters()):
        return _mean_over_ranks(bucket.buffer()).then(lambda done: done.value()[0])
    buffer, gradients = bucket.buffer(), bucket.gradients()
    chosen = [
        _touched_rows(gradient) if parameter in tables else ...
        for parameter, gradient in zip(bucket.parameters(), gradients, strict=True)
    ]
    parts = [gradient[rows] for gradient, rows in zip(gradients, chosen, strict=True)]

    def put_back(done: Future[list[Tensor]]) -> Tensor:
        means = done.value()[0].split([part.numel() for part in parts])
        for gradient, rows, part, mean in zip(gradients, chosen, parts, means, strict=True):
            if isinstance(rows, Tensor) and rows.is_cuda:
                # This callback runs on a stream of its own, and `rows` is freed when it returns. Unless told,
                # the allocator would give that memory to the backward pass before this stream has read it.
                rows.record_stream(torch.cuda.current_stream(rows.device))
            gradient[rows] = mean.view(part.shape)
        return buffer

    return _mean_over_ranks(torch.cat([part.flatten() for part in parts])).then(put_back)


def _touched_rows(gradient: Tensor) -> Tensor:
    touched = gradient.any(dim=1).to(torch.uint8)  # [V]
    dist.all_reduce(touched, dist.ReduceOp.MAX)
    return touched.nonzero()[:, 0]  # a GPU's host waits here, to learn how many there are


def _mean_over_ranks(values: Tensor) -> Future[list[Tensor]]:
    return dist.all_reduce(values.div_(dist.get_world_size()), async_op=True).get_future()
