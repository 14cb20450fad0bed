"""A regression with dropout, Adam and a schedule, which keeps the contract of the Supervisor."""

import hashlib
import itertools
import json
import resource
from dataclasses import asdict, fields

import torch
from lightning.pytorch import LightningDataModule, LightningModule
from lightning.pytorch.loggers import Logger

from reproductions.design.settings import Training
from reproductions.training import checkpoints
from reproductions.training.job import build_trainer
from reproductions.training.supervisor import Supervisor
from tests.reproductions.jobs.events import happen

BATCH = 24
VALIDATION_ROWS = 5


def rows(seed, count):
    inputs = torch.randn(count, 8, generator=torch.Generator().manual_seed(seed))
    return inputs, inputs.sin().sum(1, keepdim=True)


class Data(LightningDataModule):
    def train_dataloader(self):
        trainer = self.trainer
        accumulate = trainer.accumulate_grad_batches
        start, parts = trainer.global_step * accumulate, trainer.world_size * accumulate

        def batches():
            for index in itertools.count(start):
                step, part = divmod(index, accumulate)
                first = part * trainer.world_size + trainer.global_rank
                yield [tensor[first::parts] for tensor in rows(step + 1, BATCH)]

        return batches()

    def val_dataloader(self):
        inputs, targets = rows(0, VALIDATION_ROWS)
        mine = range(self.trainer.global_rank, VALIDATION_ROWS, self.trainer.world_size)
        batches = [(inputs[i : i + 1], targets[i : i + 1]) for i in mine] or [(inputs[:0], targets[:0])]
        return torch.utils.data.DataLoader(batches, batch_size=None)


class Regression(LightningModule):
    def __init__(self, context):
        super().__init__()
        self.save_hyperparameters({"folder": context.folder}, logger=False)  # a Path, which cannot be loaded
        self.context = context
        nn, dropout = torch.nn, context.settings.get("dropout", 0.3)
        self.layers = nn.Sequential(
            nn.Linear(8, 64), nn.Tanh(), nn.Dropout(dropout), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1)
        )
        self.totals = torch.zeros(2)
        self.steps_taken, self.noise, self.dtype_seen = [], [], None

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.01)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def error(self, batch):
        outputs = self.layers(batch[0])
        self.dtype_seen = str(outputs.dtype)
        error = (outputs - batch[1]).square().sum()
        self.totals += torch.tensor([error.item(), len(outputs)])
        return error

    def training_step(self, batch, index):
        assert self.layers.training and torch.is_grad_enabled()
        self.steps_taken.append(self.global_step + 1)
        self.noise.append(torch.rand(()).item())
        factor = float("nan") if self.happen("train", self.global_step + 1) == "nan" else 1
        scale = self.trainer.world_size * self.trainer.accumulate_grad_batches / BATCH
        return self.error([batch[0] * factor, batch[1]]) * scale

    def on_before_optimizer_step(self, optimizer):
        if self.happen("gradient", self.global_step + 1) == "nan":
            self.layers[0].weight.grad.fill_(float("nan"))

    def take_totals(self):
        totals, self.totals = self.totals, torch.zeros(2)
        return self.trainer.strategy.reduce(totals, reduce_op="sum").tolist()

    def take_training_metrics(self):
        error, count = self.take_totals()
        return {"train/loss": error / count, "tokens": count}

    def validation_step(self, batch, index):
        assert not self.layers.training
        if index == 0:
            self.happen("validate", self.global_step)
        self.error(batch)

    def on_validation_epoch_end(self):
        error, count = self.take_totals()
        self.log_dict({"valid/loss": error / count, "valid/rows": count})
        if perplexities := self.context.settings.get("perplexities"):
            self.log("valid/perplexity", float(perplexities[self.global_step - 1]))

    def happen(self, where, step):
        return happen(self.context, where, step)


class FileLogger(Logger):
    name, version = "file", 0

    def __init__(self, context):
        super().__init__()
        self.path, self.broken = context.folder / "logged.jsonl", context.extras.get("broken_logger")

    def log_hyperparams(self, params):
        pass

    def log_metrics(self, metrics, step=None):
        if self.broken:
            raise ConnectionError("away")
        with self.path.open("a") as stream:
            stream.write(json.dumps({"step": step, **metrics}) + "\n")


def fit(module, data, context, given, logger=None, callbacks=()):
    """As the training job does it, but at the intervals that a test gives."""
    names = {field.name for field in fields(Training)} & given.keys()
    training = Training(**{"batch_size": BATCH} | {name: given[name] for name in names})
    supervisor = Supervisor(context, training, given["steps"], logger, given.get("seed", 1))
    supervisor.validate_every, supervisor.log_every = given["validate_every"], 2
    trainer = build_trainer(supervisor, callbacks)
    checkpoint = checkpoints.checkpoint_to_resume(context)
    with supervisor.listening_for_stops():
        trainer.fit(module, datamodule=data, ckpt_path=checkpoint, weights_only=True)
        return supervisor.finish(trainer, data)


def train(context):
    given = {"steps": 12, "validate_every": 4, "checkpoint_steps": 3} | context.settings | context.extras
    checkpoints._KEPT = given.get("keep_checkpoints", checkpoints._KEPT)
    if "largest_file" in given:
        resource.setrlimit(resource.RLIMIT_FSIZE, (given["largest_file"], resource.RLIM_INFINITY))
    torch.manual_seed(0)
    module = Regression(context)
    module.happen("start", 0)
    summary = fit(module, Data(), context, given, FileLogger(context))
    if context.extras.get("remove_checkpoints"):
        checkpoints.discard_when_done(context.folder)
    module.happen("end", 0)
    weights = torch.nn.utils.parameters_to_vector(module.parameters()).detach()
    noise = [module.noise]
    if context.world_size > 1:
        noise *= context.world_size
        torch.distributed.all_gather_object(noise, module.noise)
    return asdict(summary) | {
        "digest": hashlib.sha256(weights.numpy().tobytes()).hexdigest(),
        "weights": weights[::20].tolist(),
        "steps_taken": module.steps_taken,
        "noise": noise,
        "dtype": module.dtype_seen,
        "threads": context.threads,
    }
