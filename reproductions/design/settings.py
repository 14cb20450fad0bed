"""Every setting but the models' own, declared once with its range and meaning. The values are in configs/."""

import math
from dataclasses import MISSING, dataclass, field, fields
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from lightning_modules.precision import Precision
from lightning_modules.settings import Count
from lightning_modules.training.recipe import Recipe

Natural = Annotated[int, Field(ge=0, le=10**9)]
Share = Annotated[float, Field(gt=0, le=1)]
Beam = Annotated[int, Field(ge=1, le=10_000)]
Seeds = Annotated[int, Field(ge=1, le=100)]
Digits = Annotated[int, Field(ge=4, le=1000)]


_TEXT, _IMAGES, _CORPORA = ("translation",), ("captioning",), ("translation", "captioning")
# Each of these decides how long a model trains.
LENGTH_SETTINGS = ("training.steps", "training.epochs", "training.max_steps")
# A value for one of these suits one optimiser and ruins another.
OPTIMISER_SETTINGS = [
    f"training.{key}"
    for key in (
        "optimizer",
        "learning_rate",
        "embedding_rate",
        "matrix_rate",
        "weight_decay",
        "warmup",
        "decay",
    )
]


def setting(
    default: Any = MISSING,
    *,
    tasks: tuple[str, ...] = (),
    mechanical: bool = False,
    second_stage: bool = False,
    departure: bool = True,
) -> Any:
    """A setting's default, with whatever makes it special.

    `tasks` names those that it applies to, if not all.
    A `mechanical` one changes how a model is trained and not what comes out, so no key or name holds it.
    One of the `second_stage` describes another training job than its own, so its own job's key lacks it.
    Reports list a changed value as a departure from the paper, unless `departure` is false.
    """
    facts = {"tasks": tasks, "mechanical": mechanical, "second_stage": second_stage}
    return field(default=default, metadata=facts | {"departure": departure and not mechanical})


class _Section:
    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True, kw_only=True)
class TextData(_Section):
    corpus: Literal["wmt14", "news-commentary", "tatoeba", "multi30k", "synthetic"] = setting(departure=False)
    """The corpus, unless `--data` names one."""
    vocabulary: Literal["words", "pieces"]
    """`words` is Moses tokens with a shortlist and UNK, and `pieces` is SentencePiece."""
    source_size: Count
    """The most entries of the source vocabulary, with the four special tokens."""
    target_size: Count
    """The same for the target vocabulary."""
    max_words: Count | None = None
    """Longer training sentences are dropped when the corpus is prepared."""
    max_pairs: Count | None = None
    """How many training pairs are kept after cleaning or, for `synthetic`, generated."""
    selection: Literal["random", "cross-entropy"] = "random"
    """How those pairs are chosen. See [data](data.md)."""
    seed: Natural = setting(1, departure=False)
    """Draws the held-out splits and the `max_pairs`."""
    join: Annotated[int, Field(ge=1, le=20)] = 1
    """Trains on runs of 1 to this many pairs, and also tests on joined sentences. See [papers](papers.md)."""


@dataclass(frozen=True, kw_only=True)
class ImageData(_Section):
    corpus: Literal["coco", "coco-subset", "synthetic"] = setting(departure=False)
    """The caption set, unless `--data` names one."""
    encoder: str
    """The CNN: a hub name, a folder, or `random`. See [data](data.md)."""
    images: Count | None = None
    """The size of `coco-subset` or `synthetic`."""
    min_count: Count = 5
    """How often a word must occur to enter the vocabulary."""
    max_words: Count = 50
    """Longer training captions are dropped."""
    seed: Natural = setting(1, departure=False)
    """Draws the held-out splits."""


@dataclass(frozen=True, kw_only=True)
class DigitData(_Section):
    length: Digits
    """The length of the longest string."""
    shortest: Digits | None = None
    """Trains on strings of every length from this to `length`. Unset, all have that length."""

    def __post_init__(self) -> None:
        if self.shortest and self.shortest > self.length:
            raise ValueError(f"shortest cannot be {self.shortest}, since length is {self.length}")


DATA_OF_TASK: dict[str, type] = {"translation": TextData, "captioning": ImageData, "reverse-copy": DigitData}


@dataclass(frozen=True, kw_only=True)
class Training(Recipe, _Section):
    batch_size: Annotated[int, Field(ge=1, le=10**6)]
    """The pairs of one step, over all ranks."""
    epochs: Annotated[float, Field(gt=0, le=10**6)] = setting(1.0, tasks=_CORPORA)
    """Passes over the training pairs."""
    max_steps: Count | None = setting(None, tasks=_CORPORA)
    """Ends training before `epochs` does, which keeps a large corpus within a laptop's means."""
    steps: Count | None = None
    """Replaces `epochs` and `max_steps`. `train --steps` sets it."""
    patience: Count | None = None
    """Ends training after this many validations in a row without a new lowest perplexity."""
    max_words: Count | None = setting(None, tasks=_TEXT)
    """Trains only on pairs of at most this length: in Moses tokens, or in words under SentencePiece."""
    length_share: Share = setting(1.0, tasks=_TEXT)
    """Trains only on this share of the pairs, the shortest."""
    count_all_pairs: bool = setting(False, tasks=_TEXT)
    """Whether an epoch counts the pairs that those limits leave out, so that they do not cut the steps."""
    sort_window: Count | None = setting(None, tasks=_CORPORA)
    """How many batches are sorted by length together. Unset, it is the whole epoch."""
    validations: Count = setting(4, departure=False)
    """How often to validate. Runs under 100 steps validate only at the end."""
    validation_pairs: Count | None = setting(None, tasks=_CORPORA, departure=False)
    """How many of the validation pairs to use, drawn by a fixed seed."""
    finetune_steps: Natural = setting(0, tasks=_IMAGES, second_stage=True)
    """For captions, the steps of a second stage of constant-rate SGD that also trains the CNN."""
    finetune_rate: Annotated[float, Field(gt=0)] = setting(0.0005, tasks=_IMAGES, second_stage=True)
    """The rate of that stage."""
    precision: Precision = setting("auto", departure=False)
    """The arithmetic. `auto` is `bf16-mixed` on a CPU that has bfloat16, `tf32` on a GPU, and else `32`."""
    accumulate: Annotated[int, Field(ge=1, le=1024)] = setting(1, mechanical=True)
    """Splits each rank's share of a batch into this many passes, to save memory."""
    checkpoint_minutes: Annotated[float, Field(ge=0)] = setting(10.0, mechanical=True)
    """The time between checkpoints, or 0 for none."""
    checkpoint_steps: Natural = setting(0, mechanical=True)
    """Also saves a checkpoint after every so many steps."""
    loader_workers: Annotated[int, Field(ge=0, le=64)] = setting(0, tasks=_CORPORA, mechanical=True)
    """The processes that build batches for each rank."""
    exchange: Literal["touched-rows", "plain"] = setting("touched-rows", mechanical=True)
    """How ranks sum their gradients: only the embeddings' rows that a batch touched, or by plain DDP."""

    def steps_for(self, pairs: int) -> int:
        by_epochs = math.ceil(self.epochs * math.ceil(pairs / self.batch_size))
        return self.steps or min(by_epochs, self.max_steps or by_epochs)

    def steps_on(self, all_pairs: int) -> int:
        """As far as a plan can know: it does not know how many pairs `max_words` leaves."""
        return self.steps_for(max(1, round(all_pairs * (1 if self.count_all_pairs else self.length_share))))

    def epochs_for(self, all_pairs: int) -> float:
        batches = math.ceil(max(1, round(all_pairs * self.length_share)) / self.batch_size)
        return self.steps_on(all_pairs) / batches

    def recipe(self) -> dict[str, Any]:
        return {declared.name: getattr(self, declared.name) for declared in fields(Recipe)}

    def mechanical(self) -> dict[str, Any]:
        names = [declared.name for declared in fields(self) if declared.metadata.get("mechanical")]
        return {name: getattr(self, name) for name in names}

    def for_key(self) -> dict[str, Any]:
        """Defaults are left out, so that a setting which a later release adds retrains nothing."""
        values = _changed(self, "mechanical", "second_stage")
        if self.sampling == "never":
            return {name: value for name, value in values.items() if not name.startswith("sampling_")}
        return values


def in_use(section: Any, key: str) -> bool:
    """Whether a setting has any effect, given the others of its section."""
    match section, key:
        case TextData(), "selection":
            return section.max_pairs is not None
        case Training(), "epochs" | "max_steps":
            return section.steps is None and getattr(section, key) is not None
        case Training(), "matrix_rate" | "weight_decay":
            return section.optimizer == "muon"
        case Training(), "warmup" | "decay":
            return section.schedule == "linear"
        case Training(), "first_halving" | "halving_interval":
            return section.schedule == "halving"
    return True


@dataclass(frozen=True, kw_only=True)
class Decoding(_Section):
    beam: Beam
    """The width of the beam, where a row does not name its own."""
    alpha: Annotated[float, Field(ge=0, le=10)] = setting(0.0, tasks=_CORPORA)
    """The strength of length normalisation."""
    penalty: Literal["power", "gnmt"] = setting("power", tasks=_CORPORA)
    """Finished hypotheses of T tokens rank by log p / T^alpha, or by log p / ((5 + T) / 6)^alpha."""
    allow_unknown: bool = setting(True, tasks=_CORPORA)
    """Whether the unknown word may be written."""
    max_length: Annotated[int, Field(ge=1, le=10_000)] | None = setting(None, tasks=_CORPORA)
    """The most tokens of an output. Unset, it follows from the source and the model's training data."""
    split: Literal["test", "valid"] = "test"
    """The set that is scored. Choose settings on `valid`."""


@dataclass(frozen=True, kw_only=True)
class Experiment(_Section):
    seeds: Seeds = 1
    """The models of each kind, seeded from `--seed` upwards. For Sutskever, the reversed ones."""
    headline_seeds: Seeds = setting(1, departure=False)
    """The fewest models on each side of the paper's first claim. Setting `seeds` lower lowers this too."""


@dataclass(frozen=True, kw_only=True)
class RescoringExperiment(Experiment):
    nbest: str | None = setting(None, departure=False)
    """Your own n-best lists of the test sentences. See [papers](papers.md)."""
    valid_nbest: str | None = setting(None, departure=False)
    """The same for the validation sentences."""
    candidates: Count = setting(100, departure=False)
    """The length of the built-in phrase-based system's lists."""
    tuning_seconds: Natural = setting(100, departure=False)
    """Every 25 buy a round of tuning its weights, up to six. The clock decides nothing."""


@dataclass(frozen=True, kw_only=True)
class BahdanauExperiment(Experiment):
    short_words: Count | None = None
    """`training.max_words` of the short rows. With neither this nor `short_share`, those are not run."""
    long_words: Count | None = None
    """`training.max_words` of the long rows."""
    short_share: Share = 1.0
    """`training.length_share` of the short rows."""
    long_share: Share = 1.0
    """`training.length_share` of the long rows."""
    summary_factor: Annotated[int, Field(ge=1, le=16)] = 1
    """RNNencdec's width, as a multiple of `model.hidden`. At 2, that of RNNsearch's annotations."""
    updates: tuple[Count, Count, Count, Count, Count] | None = None
    """The steps of Table 1's rows. Unset, four take equally many, and the last up to 2.3 times that."""
    patience: Count | None = None
    """`training.patience` of the row with more updates. Unset, that row is not run."""


@dataclass(frozen=True, kw_only=True)
class BeamExperiment(BahdanauExperiment):
    beams: Annotated[tuple[Beam, ...], Field(min_length=2)]
    """The widths, such as `1,4,12`."""


@dataclass(frozen=True, kw_only=True)
class LengthExperiment(BahdanauExperiment):
    tuning_seconds: Natural = setting(100, departure=False)
    """How far the phrase-based system tunes its weights, as for sutskever2014."""


@dataclass(frozen=True, kw_only=True)
class CaptionExperiment(Experiment):
    meteor: bool = setting(True, departure=False)
    """Whether to compute METEOR, where Java and pycocoevalcap are present."""
    finetune_steps: Natural = 0
    """`training.finetune_steps` of the row with a fine-tuned CNN. At 0, that row is not run."""


@dataclass(frozen=True, kw_only=True)
class BottleneckExperiment(Experiment):
    lengths: tuple[Digits, ...]
    """The shorter strings to compare."""
    widths: tuple[Annotated[int, Field(ge=2, le=10_000)], ...]
    """The wider summaries to compare."""


@dataclass(frozen=True)
class Settings:
    """Which dataclass stands in `data`, `model` and `experiment` depends on the paper."""

    data: Any
    model: Any
    training: Training
    decoding: Decoding
    experiment: Any

    def deciding(self) -> dict[str, Any]:
        """All that decides the results. Without defaults, so that a new setting renames no run."""
        return {part.name: _changed(getattr(self, part.name), "mechanical") for part in fields(self)}


def _changed(section: Any, *left_out: str) -> dict[str, Any]:
    """The settings that are not at their defaults, but for those marked as one of `left_out`."""
    kept = (declared for declared in fields(section) if not any(map(declared.metadata.get, left_out)))
    return {d.name: getattr(section, d.name) for d in kept if getattr(section, d.name) != d.default}
