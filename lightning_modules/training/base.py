"""Training and evaluation, which are the same for every system."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from inspect import Parameter, Signature, signature
from typing import Any, ClassVar, Literal, get_type_hints

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torchmetrics.text import Perplexity, SacreBLEUScore

from datamodules.batching.batch import Batch
from datamodules.batching.bucketed import BucketedDataModule
from datamodules.errors import DataError
from datamodules.tokens import BOS, EOS, PAD
from lightning_modules.decoding.search import SearchOptions, beam_search
from lightning_modules.kernels.layers import summed_loss
from lightning_modules.kernels.networks import Kernel, use_kernels
from lightning_modules.layers.network import LONGEST_OUTPUT, Network, initialise
from lightning_modules.precision import in_float32
from lightning_modules.settings import ModelSettings, checked
from lightning_modules.stored.description import ModelDescription
from lightning_modules.stored.model_folder import add_model_folder
from lightning_modules.systems import Task
from lightning_modules.training.optimizers import build_optimizer
from lightning_modules.training.recipe import Recipe, rate_factor, truth_probability

_ROWS = 512  # that validation scores at once
_SAMPLES = 5
_STATISTICS_IMAGES = 10_000
_COVERED_PAIRS = 0.99  # the share whose ratio of lengths the length cap allows; the rest may be misaligned


@dataclass
class _Tally:
    """Sums since the last log. They stay on the device, so that no step waits for it."""

    loss: Any = 0.0  # this rank's, as are the tokens
    tokens: int = 0
    norm: Any = 0.0
    steps: Any = 0


class Seq2SeqModule(LightningModule):
    """A subclass names its network and its settings. Each setting becomes a keyword of its constructor."""

    task: ClassVar[Task]
    network_type: ClassVar[type[Network]]
    settings_type: ClassVar[type[ModelSettings]]

    origin: ModelDescription | None = None  # the stored model that `load_model` began from
    in_job = False  # a job takes the training metrics itself, and its checkpoints serve only to resume

    def __init_subclass__(cls) -> None:
        """Shows the settings in the constructor's signature, where LightningCLI and `help` look."""
        super().__init_subclass__()
        if "settings_type" not in vars(cls) or "__init__" in vars(cls):
            return
        inherited = cls.__init__

        def __init__(*arguments: Any, **options: Any) -> None:
            inherited(*arguments, **options)

        own, shared = (signature(init).parameters for init in (inherited, Seq2SeqModule.__init__))
        named = {name: one for name, one in own.items() if one.kind != one.VAR_KEYWORD}
        named |= {name: own.get(name, one) for name, one in shared.items() if one.kind == one.KEYWORD_ONLY}
        types = get_type_hints(cls.settings_type)
        for name, default in asdict(cls.settings_type()).items():
            named[name] = Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=types[name])
        __init__.__signature__ = Signature([*named.values()])  # type: ignore[attr-defined]
        cls.__init__ = __init__  # type: ignore[assignment, method-assign]

    def __init__(
        self,
        sizes: Mapping[str, int],
        *,
        recipe: Recipe | dict[str, Any] | None = None,
        bleu_tokenizer: str = "13a",
        beam: int = 12,
        alpha: float = 1.0,
        **settings: Any,
    ) -> None:
        """`beam` and `alpha` are the search of `trainer.test` and `trainer.predict`. Validation is greedy."""
        super().__init__()
        if beam < 1 or alpha < 0:
            raise ValueError(f"beam must be at least 1 and alpha at least 0, not {beam} and {alpha}")
        self.beam, self.alpha = beam, alpha
        self.recipe = Recipe(**recipe) if isinstance(recipe, dict) else recipe or Recipe()
        self.sizes = {name: int(size) for name, size in sizes.items()}
        self.settings = checked(self.settings_type, settings)
        self.network = self.network_type(*self.sizes.values(), self.settings)
        initialise(self.network, self.recipe.init, self.recipe.init_scale)
        if self.recipe.kernels == "fast":
            use_kernels(self.network, self.settings)
        # Plain types only: checkpoints are loaded without unpickling.
        options = {"bleu_tokenizer": bleu_tokenizer, "beam": beam, "alpha": alpha, **asdict(self.settings)}
        self.save_hyperparameters(self.sizes | {"recipe": asdict(self.recipe)} | options)
        self.samples: list[tuple[Tensor, str, str]] = []  # of the last validation: source, reference, output
        self._perplexity = Perplexity()
        self._bleu = SacreBLEUScore(tokenize=bleu_tokenizer)  # type: ignore[arg-type]
        self._tally = _Tally()
        self._rate = self._epoch = 0.0  # of the latest step and batch

    @property
    def _data(self) -> Any:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    @property
    def kernels_used(self) -> Literal["fast", "plain"]:
        """Whether the network trains through its kernel, or on the plain step that its file defines."""
        return "fast" if isinstance(self.network, Kernel) and self.network.kernel_applies() else "plain"

    def forward(self, source: Tensor, lengths: Tensor, target: Tensor) -> Tensor:
        """Teacher-forced log-probabilities [B, T, V] of the words at each position of target [B, T]."""
        return self.network(source, lengths, target)

    def setup(self, stage: str) -> None:
        data = self._data
        if isinstance(data, BucketedDataModule) and (stage == "fit" or self.origin is None):
            self.raise_length_cap(data)
        stored_vocabularies = self.origin.vocabularies if self.origin else {}
        for side, fingerprint in stored_vocabularies.items():
            vocabulary = getattr(data, f"{side}_vocabulary", None)
            if vocabulary is not None and vocabulary.fingerprint != fingerprint:
                raise DataError(
                    f"The data has another {side} vocabulary than the stored model, so its ids would mean "
                    "other words. Prepare it with `from_files(..., vocabularies_from=module.origin.folder)`."
                )

    def raise_length_cap(self, data: BucketedDataModule) -> None:
        """Lets the search write as many tokens for each source token as the training pairs have."""
        if self.task == "reverse-copy":
            return
        pairs = data.examples("train")
        ratios = pairs.target_lengths / np.maximum(pairs.source_lengths, 1)
        ratio = min(round(float(np.quantile(ratios, _COVERED_PAIRS)), 2), LONGEST_OUTPUT)
        self.network.length_ratio = max(self.network.length_ratio, ratio)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.trainer.is_global_zero and not self.in_job:
            add_model_folder(checkpoint, self, self._data)

    def configure_optimizers(self) -> Any:
        return build_optimizer(self.recipe, self.network)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        recipe, previous = self.recipe, batch.previous
        if recipe.sampling != "never":
            truth = truth_probability(recipe, self.global_step, self._total_steps())
            if truth < 1:
                previous = mixed_inputs(self.network, batch, truth, recipe.sampling_choice)
        features = self.network.teach(batch.source, batch.lengths, previous, batch.positions)
        loss = summed_loss(self.network.output, features, batch.targets)
        self._epoch = batch.epoch
        if not batch.filler:
            self._tally.loss += loss.detach()
            self._tally.tokens += len(batch.targets)
        # DDP and accumulation average over the shares; the global batch's loss is their sum.
        shares = 0 if batch.filler else batch.shares
        return loss * (shares / (batch.sentences if recipe.loss_per == "sentence" else batch.tokens))

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        trainer, groups = self.trainer, optimizer.param_groups
        # The recipe schedules its own optimiser, unless the user gave that a scheduler.
        if "peak" in groups[0] and not trainer.lr_scheduler_configs:
            steps = self._total_steps() if self.recipe.schedule == "linear" else 0
            factor = rate_factor(self.recipe, trainer.global_step, steps, self._epochs_done())
            for group in groups:
                group["lr"] = group.get("peak", self.recipe.learning_rate) * factor
        limit = math.inf if trainer.gradient_clip_val else self.recipe.clip_norm
        parameters = [parameter for group in groups for parameter in group["params"]]
        norm = torch.nn.utils.clip_grad_norm_(parameters, limit)
        # A loss scaler skips the steps whose gradient overflowed, and so does the mean norm.
        scaled, self._rate = trainer.precision == "16-mixed", groups[0]["lr"]
        self._tally.norm += norm.nan_to_num(0.0, 0.0) if scaled else norm
        self._tally.steps += norm.isfinite() if scaled else 1
        interval = max(1, trainer.log_every_n_steps)  # type: ignore[attr-defined]
        if not self.in_job and (trainer.global_step + 1) % interval == 0:
            self.log_dict(self.take_training_metrics())

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        trainer = self.trainer
        # Where validation waits for an epoch's end, a run that `max_steps` ends would go without its last.
        by_epochs = trainer.check_val_every_n_epoch == 1 and trainer.val_check_interval == 1.0
        if by_epochs and trainer.global_step == trainer.max_steps:
            trainer.should_stop = True

    def _total_steps(self) -> int:
        steps = self.trainer.estimated_stepping_batches
        if not 0 < steps < math.inf:
            raise ValueError(
                "The recipe's schedule must know how long training lasts. Give the Trainer max_steps, or "
                "max_epochs with a loader that has a length, or else choose Recipe(schedule='constant')."
            )
        return int(steps)

    def _epochs_done(self) -> float:
        trainer = self.trainer
        if isinstance(self._data, BucketedDataModule) or trainer.num_training_batches == math.inf:
            return self._epoch or trainer.current_epoch
        return trainer.global_step / math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)

    def take_training_metrics(self) -> dict[str, float]:
        """Means since the last call, the loss per target token. Every rank must call it together."""
        tally, self._tally = self._tally, _Tally()
        own = (torch.as_tensor(value, device=self.device) for value in (tally.tokens, tally.loss))
        tokens, loss = (float(self.trainer.strategy.reduce(value, reduce_op="sum")) for value in own)
        return {
            "train/loss": loss / max(1, tokens),
            "train/gradient_norm": float(tally.norm) / max(1, int(tally.steps)),
            "train/learning_rate": float(self._rate),
            "tokens": tokens,
        }

    def on_validation_epoch_start(self) -> None:
        self.samples = []

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._score(batch, SearchOptions())

    def on_validation_epoch_end(self) -> None:
        self._log_scores("valid")

    on_test_epoch_start = on_validation_epoch_start

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self._score(batch, self._search_options())

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def predict_step(self, batch: Batch, batch_idx: int = 0) -> list[str] | list[list[int]]:
        """A text for each source. Token ids, where the batch comes from a loader that has no vocabulary."""
        if batch.filler:
            return []
        rows = [row for row in range(len(batch.lengths)) if not batch.references or batch.references[row]]
        found = self._search(batch, rows, self._search_options())
        return found if batch.decode is None else [batch.decode(tokens) for tokens in found]

    def _search_options(self) -> SearchOptions:
        return SearchOptions(self.beam, alpha=self.alpha, allow_unknown=self.task != "captioning")

    @in_float32()
    def _search(self, batch: Batch, rows: Sequence[int], options: SearchOptions) -> list[list[int]]:
        if not rows:
            return []
        source, lengths = batch.source[rows], batch.lengths[rows]
        found = beam_search(self.network, source, lengths, self.network.length_caps(lengths), options)
        return [best[0].tokens if best else [] for best in found]

    @in_float32()
    def _score(self, batch: Batch, options: SearchOptions) -> None:
        if batch.filler:
            return
        features = self.network.teach(batch.source, batch.lengths, batch.previous, batch.positions)
        for part, targets in zip(features.split(_ROWS), batch.targets.split(_ROWS), strict=True):
            self._perplexity.update(self.network.output(part).float()[None], targets[None])
        rows = [row for row, references in enumerate(batch.references) if references]
        if not rows or batch.decode is None:
            return
        outputs = [batch.decode(tokens) for tokens in self._search(batch, rows, options)]
        self._bleu.update(outputs, [batch.references[row] for row in rows])
        if len(self.samples) < _SAMPLES:
            last = rows[-1]
            source = batch.source[last, : batch.lengths[last]].cpu()
            self.samples.append((source, batch.references[last][0], outputs[-1]))

    def _log_scores(self, split: str) -> None:
        scores = {f"{split}/perplexity": self._perplexity.compute()}
        if self.trainer.strategy.reduce_boolean_decision(bool(self.samples), all=False):  # any references
            scores[f"{split}/bleu"] = 100 * self._bleu.compute()
        self._perplexity.reset()
        self._bleu.reset()
        self.log_dict(scores)


class TranslationModule(Seq2SeqModule):
    """Its network is built as `network_type(source_words, target_words, settings)`."""

    task = "translation"

    def __init__(self, source_words: int, target_words: int, **options: Any) -> None:
        super().__init__({"source_words": source_words, "target_words": target_words}, **options)


class CaptionModule(Seq2SeqModule):
    """Its network is built as `network_type(features, target_words, settings)`."""

    task = "captioning"

    def __init__(
        self, features: int, target_words: int, *, beam: int = 3, alpha: float = 0.0, **options: Any
    ) -> None:
        sizes = {"features": features, "target_words": target_words}
        super().__init__(sizes, beam=beam, alpha=alpha, **options)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        data, mean = self._data, getattr(self.network, "feature_mean", None)
        if stage == "fit" and isinstance(data, BucketedDataModule) and mean is not None and not mean.any():
            features = getattr(data.examples("train"), "features", None)
            if features is not None:
                self.standardise(features)

    def standardise(self, features: np.ndarray) -> None:
        """After this, every CNN's features [N, F] suit the same initial weights and learning rate."""
        sample = torch.tensor(features[:_STATISTICS_IMAGES])
        spread = float((sample - sample.mean(0)).square().mean().sqrt())
        self.network.get_buffer("feature_mean").copy_(sample.mean(0))
        self.network.get_buffer("feature_scale").fill_(spread or 1.0)


@torch.no_grad()
def mixed_inputs(network: Network, batch: Batch, truth: float, choice: str) -> Tensor:
    """Scheduled sampling (Bengio et al., 2015): each word of batch.previous stays with probability `truth`.

    No gradient crosses the choice, so the inputs are drawn first, and the teacher-forced pass trains on them.
    """
    inputs = batch.previous.clone()
    replaced = torch.rand(inputs.shape, device=inputs.device) >= truth
    replaced[0] = False
    if choice == "uniform":
        return torch.where(replaced, torch.randint_like(inputs, EOS + 1, network.output.out_features), inputs)
    state = network.start(batch.source, batch.lengths)
    for position in range(1, len(inputs)):
        features, state, _ = network.advance(inputs[position - 1], state)
        # A CPU reads out only the rows it needs; a GPU would have to wait to learn which they are.
        rows = replaced[position].nonzero()[:, 0] if inputs.is_cpu else slice(None)
        logits = network.output(features[rows]).float()
        logits[:, PAD] = logits[:, BOS] = -torch.inf
        chosen = logits.argmax(-1) if choice == "argmax" else _sample(logits)
        inputs[position, rows] = torch.where(replaced[position, rows], chosen, inputs[position, rows])
    return inputs


def _sample(logits: Tensor) -> Tensor:
    """One uniform draw a row against the cumulative distribution; torch.multinomial draws one per word."""
    cumulative = logits.softmax(-1).cumsum(-1)
    draws = (1 - torch.rand(len(logits), 1, device=logits.device)) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, draws)[:, 0].clamp_max(logits.shape[-1] - 1)
