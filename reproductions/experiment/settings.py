"""Every setting, with its type and range. The values are in configs/; docs/settings.md explains them."""

from dataclasses import asdict, dataclass, fields
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from lightning_modules.recipe import Recipe

Count = Annotated[int, Field(ge=1, le=10**9)]
Natural = Annotated[int, Field(ge=0, le=10**9)]
Probability = Annotated[float, Field(ge=0, lt=1)]
Share = Annotated[float, Field(gt=0, le=1)]


class _Section:
    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True, kw_only=True)
class TextData(_Section):
    corpus: Literal["wmt14", "multi30k", "synthetic"]
    vocabulary: Literal["words", "pieces"]
    source_size: Count
    target_size: Count
    max_words: Count | None = None
    max_pairs: Count | None = None
    seed: Natural = 1


@dataclass(frozen=True, kw_only=True)
class ImageData(_Section):
    corpus: Literal["coco", "coco-subset", "synthetic"]
    encoder: str
    images: Count | None = None
    min_count: Count = 5
    max_words: Count = 50
    seed: Natural = 1


@dataclass(frozen=True, kw_only=True)
class DigitData(_Section):
    length: Annotated[int, Field(ge=4, le=1000)]


@dataclass(frozen=True, kw_only=True)
class _Model(_Section):
    embedding: Count
    hidden: Annotated[int, Field(ge=2, le=10**9)]


@dataclass(frozen=True, kw_only=True)
class SutskeverModel(_Model):
    layers: Count
    reverse_source: bool = True
    dropout: Probability = 0.0


@dataclass(frozen=True, kw_only=True)
class ChoModel(_Model):
    maxout: Count
    output_rank: Count | None = None
    reader: Literal["forward", "reversed", "bidirectional"] = "forward"
    summary: Literal["every-step", "once"] = "every-step"
    z_keeps: bool = True
    dropout: Probability = 0.0


@dataclass(frozen=True, kw_only=True)
class BahdanauModel(_Model):
    maxout: Count
    alignment: Count
    step_order: Literal["main-text", "appendix", "released"] = "released"
    dropout: Probability = 0.0


@dataclass(frozen=True, kw_only=True)
class ShowAndTellModel(_Model):
    image_entry: Literal["first-input", "initial-state"] = "first-input"
    dropout: Probability = 0.0


@dataclass(frozen=True, kw_only=True)
class CopierModel(_Model):
    attention: bool = False


@dataclass(frozen=True, kw_only=True)
class Training(Recipe, _Section):
    batch_size: Count
    epochs: Annotated[float, Field(gt=0, le=10**6)] = 1.0
    steps: Count | None = None  # replaces epochs and max_steps
    max_steps: Count | None = None
    max_words: Count | None = None
    length_share: Share = 1.0  # keeps this share of the pairs, the shortest
    sort_window: Count | None = None
    validations: Count = 4
    validation_pairs: Count | None = None
    precision: Literal["32", "tf32", "bf16-mixed", "16-mixed"] = "32"
    finetune_steps: Natural = 0
    finetune_rate: Annotated[float, Field(gt=0)] = 0.0005
    accumulate: Count = 1
    checkpoint_minutes: Annotated[float, Field(ge=0)] = 10.0
    checkpoint_steps: Natural = 0
    loader_workers: Natural = 0

    def recipe(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(Recipe)}


# These change how a model is trained, and not what comes out. They are no part of a job's key.
MECHANICAL = ("accumulate", "checkpoint_minutes", "checkpoint_steps", "loader_workers")


@dataclass(frozen=True, kw_only=True)
class Decoding(_Section):
    beam: Annotated[int, Field(ge=1, le=10_000)]
    alpha: Annotated[float, Field(ge=0, le=10)] = 0.0
    penalty: Literal["power", "gnmt"] = "power"
    allow_unknown: bool = True
    split: Literal["test", "valid"] = "test"


@dataclass(frozen=True, kw_only=True)
class Experiment(_Section):
    seeds: Annotated[int, Field(ge=1, le=100)] = 1


@dataclass(frozen=True, kw_only=True)
class RescoringExperiment(Experiment):
    nbest: str | None = None  # the user's own lists, of the test sentences
    valid_nbest: str | None = None
    candidates: Count = 100
    tuning_seconds: Natural = 100


@dataclass(frozen=True, kw_only=True)
class BahdanauExperiment(Experiment):
    short_words: Count | None = None
    long_words: Count | None = None
    short_share: Share = 1.0
    long_share: Share = 1.0


@dataclass(frozen=True, kw_only=True)
class BeamExperiment(BahdanauExperiment):
    beams: Annotated[tuple[Annotated[int, Field(ge=1, le=10_000)], ...], Field(min_length=2)]


@dataclass(frozen=True, kw_only=True)
class CaptionExperiment(Experiment):
    meteor: bool = True


@dataclass(frozen=True, kw_only=True)
class BottleneckExperiment(Experiment):
    lengths: tuple[Annotated[int, Field(ge=4, le=1000)], ...]
    widths: tuple[Annotated[int, Field(ge=2, le=10_000)], ...]


@dataclass(frozen=True)
class Settings:
    """Which dataclass stands in `data`, `model` and `experiment` depends on the paper."""

    data: Any
    model: Any
    training: Training
    decoding: Decoding
    experiment: Any

    def deciding(self) -> dict[str, Any]:
        """All that decides the results."""
        values = asdict(self)
        values["training"] = {
            key: value for key, value in values["training"].items() if key not in MECHANICAL
        }
        return values


SYSTEM_SECTIONS: dict[str, tuple[type, type]] = {
    "sutskever": (TextData, SutskeverModel),
    "cho": (TextData, ChoModel),
    "bahdanau": (TextData, BahdanauModel),
    "show-and-tell": (ImageData, ShowAndTellModel),
    "copier": (DigitData, CopierModel),
}
