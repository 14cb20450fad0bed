"""Training and validation, which are the same for every system."""

from dataclasses import asdict
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torchmetrics.text import Perplexity, SacreBLEUScore

from datamodules.batch import Batch
from lightning_modules.decoding.search import SearchOptions, beam_search
from lightning_modules.kernels.loss import summed_loss
from lightning_modules.layers.initialisation import initialise
from lightning_modules.layers.network import Network
from lightning_modules.optimizers import build_optimizer
from lightning_modules.recipe import Recipe, rate_factor, truth_probability
from lightning_modules.scheduled_sampling import mixed_inputs

_VALIDATION_ROWS = 512
_SAMPLES = 5


class Seq2SeqModule(LightningModule):
    """Subclasses name their network; `shape` holds that network's arguments."""

    _network_type: type[Network]

    def __init__(
        self,
        *sizes: int,
        recipe: Recipe | dict[str, Any] | None = None,
        bleu_tokenizer: Any = "13a",
        **shape: Any,
    ) -> None:
        super().__init__()
        self.recipe = Recipe(**recipe) if isinstance(recipe, dict) else recipe or Recipe()
        self.network = self._network_type(*sizes, **shape)
        self._sizes, self._shape = sizes, shape
        initialise(self.network, self.recipe.init, self.recipe.init_scale)
        # Plain types only: checkpoints are loaded without unpickling.
        self._set_hparams({"recipe": asdict(self.recipe), "bleu_tokenizer": bleu_tokenizer, **shape})
        self._perplexity = Perplexity()
        self._bleu = SacreBLEUScore(tokenize=bleu_tokenizer)
        self._samples: list[tuple[Tensor, str, str]] = []  # source, reference, output
        # Replaced at every step: nn.Module's __setattr__ is too slow for that.
        self._running: dict[str, Any] = {"loss": 0.0, "norm": 0.0, "tokens": 0, "steps": 0, "rate": 0.0}
        # Off where a callback collects `take_training_metrics` itself.
        self._logs_training = True

    def forward(self, source: Tensor, lengths: Tensor, target: Tensor) -> Tensor:
        """Teacher-forced log-probabilities [B, T, V] of the words at each position of target [B, T]."""
        return self.network(source, lengths, target)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return build_optimizer(
            self.recipe, self.network, self.network.output, getattr(self.network, "cnn", None)
        )

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        trainer, recipe, running = self.trainer, self.recipe, self._running
        truth = truth_probability(recipe, trainer.global_step, trainer.max_steps)
        previous = (
            batch.previous if truth >= 1 else mixed_inputs(self.network, batch, truth, recipe.sampling_choice)
        )
        features = self.network.teach(batch.source, batch.lengths, previous, batch.positions)
        loss = summed_loss(self.network.output, features, batch.targets)
        if not batch.filler:
            running["loss"] = running["loss"] + loss.detach()
        running["batch"] = batch.tokens, batch.epoch
        # DDP and accumulation average over the shares; the global batch's loss is their sum.
        shares = 0 if batch.filler else trainer.world_size * trainer.accumulate_grad_batches
        return loss * (shares / (batch.sentences if recipe.loss_per == "sentence" else batch.tokens))

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        trainer, running = self.trainer, self._running
        tokens, epoch = running["batch"]
        factor = rate_factor(self.recipe, trainer.global_step, trainer.max_steps, epoch)
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * factor
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        norm = torch.nn.utils.clip_grad_norm_(parameters, self.recipe.clip_norm, foreach=True)
        running.update(
            norm=running["norm"] + norm,
            tokens=running["tokens"] + tokens,
            steps=running["steps"] + 1,
            rate=self.recipe.learning_rate * factor,
        )
        if self._logs_training and (trainer.global_step + 1) % max(1, trainer.log_every_n_steps) == 0:  # type: ignore[attr-defined]
            self.log_dict(self.take_training_metrics())

    def take_training_metrics(self) -> dict[str, float]:
        """Means since the last call, the loss per target token. Every rank must call it together."""
        running = self._running
        loss = self.trainer.strategy.reduce(
            torch.as_tensor(running["loss"], device=self.device), reduce_op="sum"
        )
        metrics = {
            "train/loss": float(loss) / max(1, running["tokens"]),
            "train/gradient_norm": float(running["norm"]) / max(1, running["steps"]),
            "train/learning_rate": running["rate"],
            "tokens": float(running["tokens"]),
        }
        running.update(loss=0.0, norm=0.0, tokens=0, steps=0)
        return metrics

    def on_validation_epoch_start(self) -> None:
        self._samples = []

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        if batch.filler:
            return
        features = self.network.teach(batch.source, batch.lengths, batch.previous, batch.positions)
        for rows, targets in zip(
            features.split(_VALIDATION_ROWS), batch.targets.split(_VALIDATION_ROWS), strict=True
        ):
            self._perplexity.update(self.network.output(rows).float()[None], targets[None])
        chosen = [row for row, references in enumerate(batch.references) if references]
        if not chosen or batch.decode is None:
            return
        source, lengths = batch.source[chosen], batch.lengths[chosen]
        found = beam_search(self.network, source, lengths, self.network.length_caps(lengths), SearchOptions())
        outputs = [batch.decode(best[0].tokens) if best else "" for best in found]
        references = [batch.references[row] for row in chosen]
        self._bleu.update(outputs, references)
        if len(self._samples) < _SAMPLES:
            self._samples.append((source[-1, : lengths[-1]].cpu(), references[-1][0], outputs[-1]))

    def on_validation_epoch_end(self) -> None:
        scores = {"valid/perplexity": self._perplexity.compute(), "valid/bleu": 100 * self._bleu.compute()}
        self._perplexity.reset()
        self._bleu.reset()
        self.log_dict(scores)
