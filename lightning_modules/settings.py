"""The systems' settings and sizes, which plans read without torch. Defaults are the papers'.

A setting is a dataclass field. Its type gives its range, and the docstring under it its meaning.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

Count = Annotated[int, Field(ge=1, le=10**9)]
Hidden = Annotated[int, Field(ge=2, le=10**9)]
Probability = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """The base of a system's settings. Every field has a default, and a type that JSON can hold."""

    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)


Settings = TypeVar("Settings", bound=ModelSettings)


def checked(kind: type[Settings], values: Mapping[str, Any], *, stored: bool = False) -> Settings:
    """Raises a ValueError that names the setting. Stored values must have their exact types already."""
    if not stored and (unknown := values.keys() - {field.name for field in fields(kind)}):
        raise TypeError(f"{kind.__name__} has no setting {min(unknown)!r}")  # as any wrong keyword does
    adapter = TypeAdapter(kind)
    try:
        if stored:
            return adapter.validate_json(json.dumps(values), strict=True)
        return adapter.validate_python(values)
    except ValidationError as error:
        location = error.errors()[0]["loc"]
        raise _refusal(location[0] if location else None, error) from None


def narrowed(settings: Settings, width: int) -> Settings:
    """The settings of a small network of the same kind."""
    counts: Any = {name: min(value, width) for name, value in vars(settings).items() if type(value) is int}
    return replace(settings, **counts)


def check_fields(settings: Any, kind: type) -> None:
    """For a dataclass's `__post_init__`: refuses a value outside the type or range of its field in `kind`."""
    for name, adapter in _field_adapters(kind).items():
        try:
            adapter.validate_python(getattr(settings, name), strict=True)
        except ValidationError as error:
            raise _refusal(name, error) from None


@cache
def _field_adapters(kind: type) -> dict[str, TypeAdapter[Any]]:
    return {name: TypeAdapter(hint) for name, hint in get_type_hints(kind, include_extras=True).items()}


def _refusal(name: object, error: ValidationError) -> ValueError:
    first = error.errors()[0]
    where = f"{name} cannot be {first['input']!r:.60}: " if name else ""
    return ValueError(where + first["msg"].removeprefix("Value error, "))


@dataclass(frozen=True)
class Size:
    """Weights without biases. `reading` and `writing` are those that multiply each token of that side."""

    embeddings: int
    reading: int
    writing: int
    once: int = 0  # those that multiply once a sentence
    units: int = 0  # hidden units of all the layers of one side
    alignment: int = 0

    @property
    def weights(self) -> int:
        return self.embeddings + self.reading + self.writing + self.once


@dataclass(frozen=True, kw_only=True)
class SutskeverSettings(ModelSettings):
    embedding: Count = 1000
    """The width of a word's vector."""
    hidden: Hidden = 1000
    """The cells of each LSTM layer."""
    layers: Count = 4
    """The LSTM layers of the encoder, and of the decoder."""
    reverse_source: bool = True
    """Whether the encoder reads the source backwards."""
    dropout: Probability = 0.0
    """Dropout on the embeddings, between the layers and before the output layer."""


def sutskever_size(model: SutskeverSettings, source_words: int, target_words: int) -> Size:
    e, h = model.embedding, model.hidden
    stack = 4 * h * (e + h) + (model.layers - 1) * 8 * h * h
    return Size(e * (source_words + target_words), stack, stack + h * target_words, units=model.layers * h)


@dataclass(frozen=True, kw_only=True)
class ChoSettings(ModelSettings):
    embedding: Count = 620
    """The width of a word's vector."""
    hidden: Hidden = 1000
    """The gated units of the encoder, and of the decoder."""
    maxout: Count = 500
    """The units of the readout, each pooling two."""
    output_rank: Count | None = None
    """Factorises the output matrix, as the EMNLP paper does at rank 100."""
    reader: Literal["forward", "reversed", "bidirectional", "doubled"] = "forward"
    """How the encoder reads. `bidirectional` gives each direction half the width, and `doubled` the whole
    width, so that the summary is twice as wide."""
    summary: Literal["every-step", "once"] = "every-step"
    """Whether the summary c enters the decoder at every step, or only through its first state."""
    z_keeps: bool = True
    """Whether z weighs the old state (Cho) or the new (Bahdanau's RNNencdec)."""
    dropout: Probability = 0.0
    """Dropout on the embeddings and before the output layer."""


def cho_size(model: ChoSettings, source_words: int, target_words: int) -> Size:
    e, h, m, rank = model.embedding, model.hidden, model.maxout, model.output_rank
    readers = 2 if model.reader == "doubled" else 1
    gated = 3 * h * (e + h)
    fed = readers * h if model.summary == "every-step" else 0
    output = m * rank + rank * target_words if rank else m * target_words
    writing = gated + 2 * m * (h + e + fed) + output
    once = readers * h * h + 3 * h * fed
    return Size(e * (source_words + target_words), readers * gated, writing, once, readers * h)


@dataclass(frozen=True, kw_only=True)
class BahdanauSettings(ModelSettings):
    embedding: Count = 620
    """The width of a word's vector."""
    hidden: Hidden = 1000
    """The gated units of the decoder, and of each direction of the encoder."""
    maxout: Count = 500
    """The units of the readout, each pooling two."""
    alignment: Count = 1000
    """The width of the attention's hidden layer."""
    step_order: Literal["main-text", "appendix", "released"] = "released"
    """Which of the authors' three orders a decoder step follows. See [the models](models.md#bahdanau)."""
    dropout: Probability = 0.0
    """Dropout on the embeddings and before the output layer."""


def bahdanau_size(model: BahdanauSettings, source_words: int, target_words: int) -> Size:
    e, h, m, a = model.embedding, model.hidden, model.maxout, model.alignment
    gated = 3 * h * (e + h)
    writing = gated + 6 * h * h + a * h + a + 2 * m * (3 * h + e) + m * target_words
    return Size(e * (source_words + target_words), 2 * gated + 2 * h * a, writing, h * h, 2 * h, a)


@dataclass(frozen=True, kw_only=True)
class ShowAndTellSettings(ModelSettings):
    embedding: Count = 512
    """The width of a word's vector."""
    hidden: Hidden = 512
    """The cells of the LSTM."""
    image_entry: Literal["first-input", "initial-state"] = "first-input"
    """Whether the image is the LSTM's first input, as in the paper, or its initial state."""
    dropout: Probability = 0.0
    """Dropout on the LSTM's inputs and before the output layer."""


def show_and_tell_size(model: ShowAndTellSettings, features: int, target_words: int) -> Size:
    e, h = model.embedding, model.hidden
    return Size(e * target_words, 0, 4 * h * (e + h) + h * target_words, features * e, h)


@dataclass(frozen=True, kw_only=True)
class CopierSettings(ModelSettings):
    embedding: Count = 32
    """The width of a digit's vector."""
    hidden: Hidden = 64
    """The cells of each LSTM, and so the width of the summary."""
    attention: bool = False
    """Whether the decoder has dot-product attention."""
    bidirectional: bool = False
    """Whether the encoder reads both ways, each with half of the summary's width."""

    def __post_init__(self) -> None:
        if self.bidirectional and self.hidden % 2:
            raise ValueError(f"hidden must be even under a bidirectional encoder, not {self.hidden}")


def copier_size(model: CopierSettings, source_words: int, target_words: int) -> Size:
    e, h = model.embedding, model.hidden
    lstm = 4 * h * (e + h)
    combiner = 2 * h * h if model.attention else 0
    return Size(e * target_words, lstm, lstm + h * target_words + combiner, units=h)
