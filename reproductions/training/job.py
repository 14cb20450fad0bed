"""The training job of every system: a module, its data, one `Trainer.fit`, and a model folder at the end."""

import logging
import shutil
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities import disable_possible_user_warnings

from lightning_modules.stored.model_folder import write_model
from reproductions.design.settings import Training
from reproductions.errors import UsageError
from reproductions.jobs import compat
from reproductions.jobs.files import MODEL
from reproductions.jobs.job import JobContext
from reproductions.training.checkpoints import CheckpointFiles, checkpoint_to_resume, discard_when_done
from reproductions.training.exchange import RunnerDDP
from reproductions.training.setups import set_up
from reproductions.training.supervisor import Supervisor
from reproductions.training.tracking import LogSamples, TrainingLogger

_NEVER = 2**62


def train(context: JobContext) -> dict[str, Any]:
    """Every rank calls it. After an interruption, it goes on from the newest checkpoint."""
    seed = context.settings["seed"]
    training = replace(Training(**context.settings["training"]), **context.extras["mechanical"])
    torch.set_flush_denormal(True)  # saturated gates breed denormals, which a CPU handles slowly
    torch.manual_seed(seed)
    setup = set_up(context, training)
    module, data = setup.module, setup.data
    steps = training.steps_for(setup.all_pairs if training.count_all_pairs else data.pairs)

    logger = TrainingLogger.of_job(context)
    supervisor = Supervisor(context, training, steps, logger, seed)
    trainer = build_trainer(supervisor, [LogSamples(logger, setup.vocabularies.get("source"))])
    checkpoint = checkpoint_to_resume(context)
    try:
        with setup.reading, supervisor.listening_for_stops():
            trainer.fit(module, datamodule=data, ckpt_path=checkpoint, weights_only=True)
            summary = supervisor.finish(trainer, data)
        if context.rank != 0:
            return {}
        logger.summary = summary.validation
        shutil.rmtree(context.folder / MODEL, ignore_errors=True)  # of an attempt that was stopped just here
        write_model(context.folder / MODEL, module, setup.vocabularies, setup.langs, setup.encoder)
    finally:
        logger.close()
    discard_when_done(context.folder)
    return {
        "steps": summary.steps,
        "best_step": summary.best_step,
        "epochs": summary.steps / data.steps_per_epoch,
        "pairs": data.pairs,
        "max_words": setup.max_words,
        "parameters": sum(weight.numel() for weight in module.network.parameters() if weight.requires_grad),
        "kernels": module.kernels_used,
        "seconds": summary.seconds,
        "tokens_per_second": summary.tokens_per_second,
        "valid_perplexity": summary.validation["valid/perplexity"],
        "valid_bleu": summary.validation["valid/bleu"],
        "padding_waste": data.padding_waste(),
        "wandb_id": logger.version,
    }


def build_trainer(supervisor: Supervisor, callbacks: Iterable[Callback] = ()) -> Trainer:
    """The Trainer of one rank, which leaves logging, saving and signals to the supervisor."""
    context, training = supervisor.context, supervisor.training
    on_gpu = context.device != "cpu"
    _quieten_lightning()
    trainer = Trainer(
        accelerator="cuda" if on_gpu else "cpu",
        devices=context.world_size // context.nodes,
        num_nodes=context.nodes,
        strategy=RunnerDDP(training.exchange) if context.world_size > 1 else "auto",
        # Even a single process gets the environment, or Lightning would look for SLURM and MPI.
        plugins=[_RunnerEnvironment(context), CheckpointFiles(context.folder)],
        precision=_choose_precision(training.precision, on_gpu),
        max_steps=supervisor.steps,
        max_epochs=-1,
        accumulate_grad_batches=training.accumulate,
        use_distributed_sampler=False,
        # The supervisor comes last, so that a checkpoint holds what the other callbacks did in its step.
        callbacks=[*callbacks, supervisor],
        default_root_dir=context.folder,
        val_check_interval=supervisor.validate_every * training.accumulate or _NEVER,
        check_val_every_n_epoch=None,
        num_sanity_val_steps=0,
        logger=False,
        log_every_n_steps=0,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        inference_mode=False,  # tensors cached during validation must stay usable in training
    )
    compat.leave_signals_to_us(trainer)
    return trainer


def _choose_precision(precision: str, on_gpu: bool) -> Any:
    if precision == "16-mixed" and not on_gpu:
        raise UsageError("The precision 16-mixed needs a GPU. On a CPU, use 32 or bf16-mixed.")
    if precision == "bf16-mixed" and on_gpu and not torch.cuda.is_bf16_supported(including_emulation=False):
        card = torch.cuda.get_device_name()
        raise UsageError(f"The {card} only emulates bf16, which is slow. Use the precision 32 or 16-mixed.")
    if on_gpu:
        # cuDNN's recurrent layers use TF32 unless told not to.
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision != "32"
    return "32-true" if precision in ("32", "tf32") else precision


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
