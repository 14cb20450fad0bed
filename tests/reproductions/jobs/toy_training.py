"""A regression with dropout, Adam and a schedule, which keeps the contract of `fit`."""

import hashlib
import itertools
import json
import resource
from dataclasses import asdict, fields

import torch
from lightning.pytorch import LightningDataModule, LightningModule

from reproductions.design.settings import Training
from reproductions.training import fit as fitting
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
        given = self.context.settings.get("perplexities")
        self.log("valid/perplexity", float(given[self.global_step - 1]) if given else error / count)

    def happen(self, where, step):
        return happen(self.context, where, step)


def fit(module, data, context, given, callbacks=()):
    """As the training job does it, but at the intervals that a test gives."""
    names = {field.name for field in fields(Training)} & given.keys()
    training = Training(**{"batch_size": BATCH, "precision": "32"} | {name: given[name] for name in names})
    schedule = fitting.Schedule(given["steps"], given["validate_every"] or given["steps"], log_every=2)

    def log(row, step):
        with (context.folder / "logged.jsonl").open("a") as stream:
            stream.write(json.dumps({"step": step, **row}) + "\n")

    options = {"seed": given.get("seed", 1), "log": log, "callbacks": callbacks}
    return fitting.fit(module, data, context, training, schedule, **options)


def train(context):
    given = {"steps": 12, "validate_every": 4, "checkpoint_steps": 3} | context.settings | context.extras
    if "largest_file" in given:
        resource.setrlimit(resource.RLIMIT_FSIZE, (given["largest_file"], resource.RLIM_INFINITY))
    torch.manual_seed(0)
    module = Regression(context)
    module.happen("start", 0)
    summary = fit(module, Data(), context, given)
    saved = sorted(int(path.stem[5:]) for path in context.folder.glob("checkpoints/*.ckpt"))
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
        "saved": saved,
        "noise": noise,
        "dtype": module.dtype_seen,
        "threads": context.threads,
    }
