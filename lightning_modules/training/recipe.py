"""How a network is optimised, as plain values and schedules. Imports no torch."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Literal

from pydantic import Field

from lightning_modules.settings import check_fields

Positive = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults suit narrow networks. configs/ has the papers' recipes."""

    optimizer: Literal["sgd", "adadelta", "adam", "muon"] = "adam"
    """`muon` is Muon for the hidden matrices and Adam for the rest."""
    learning_rate: Positive = 0.003
    """The peak rate."""
    embedding_rate: Positive | None = None
    """The peak rate of the embeddings, where it differs."""
    matrix_rate: Positive = 0.01
    """The peak rate of Muon's matrices."""
    weight_decay: Fraction = 0.0
    """The weight decay of Muon's matrices."""
    schedule: Literal["constant", "halving", "linear"] = "linear"
    """How the rates change during training."""
    warmup: Fraction = 0.03
    """For `linear`, the share of the steps over which the rate rises."""
    decay: Fraction = 0.6
    """For `linear`, the share of the steps over which the rate falls to zero."""
    first_halving: float = 5.0
    """For `halving`, the epochs before the rate first halves."""
    halving_interval: Positive = 0.5
    """For `halving`, the epochs between later halvings."""
    clip_norm: Positive = 1.0
    """The largest norm of the gradient."""
    loss_per: Literal["sentence", "token"] = "token"
    """Whether a batch's summed loss is divided by its number of sentences or of tokens."""
    init: Literal["uniform", "orthogonal", "fan-in", "deep-lstm", "pytorch"] = "fan-in"
    """The initial weights. `uniform` draws them in ±scale. `orthogonal` has orthogonal recurrent matrices and
    the rest N(0, scale²). `fan-in` has embeddings N(0, 1) and matrices N(0, scale²/inputs). `deep-lstm` is
    `fan-in` without forget biases, with an LSTM's recurrent weights times 0.7 and its upper layers' input
    weights times 3, so that plain SGD can train a narrow deep one. `pytorch` leaves them
    as the layers made them."""
    init_scale: Positive = 1.0
    """The scale of `init`."""
    sampling: Literal["never", "always", "linear", "exponential", "inverse-sigmoid"] = "never"
    """The schedule of scheduled sampling. `never` is teacher forcing."""
    sampling_final: Fraction = 0.75
    """The probability of the true word at the last step, which fixes that schedule's constant."""
    sampling_choice: Literal["sample", "argmax", "uniform"] = "sample"
    """What replaces the true word: the model's own sample, its best word, or any word."""
    kernels: Literal["fast", "plain"] = "fast"
    """`plain` trains on the step that a model's file defines, without the fast paths that equal it."""

    def __post_init__(self) -> None:
        check_fields(self, Recipe)


def rate_factor(recipe: Recipe, step: int, steps: int, epoch: float) -> float:
    if recipe.schedule == "halving" and epoch >= recipe.first_halving:
        return 0.5 ** (1 + (epoch - recipe.first_halving) // recipe.halving_interval)
    if recipe.schedule == "linear":
        rising = (step + 1) / max(1.0, recipe.warmup * steps)
        falling = max(0, steps - step) / max(1.0, recipe.decay * steps)
        return min(1.0, rising, falling)
    return 1.0


def truth_probability(recipe: Recipe, step: int, steps: int) -> float:
    """Bengio et al.'s epsilon_i, with each schedule's constant set so that it ends at `sampling_final`."""
    if recipe.sampling == "never":
        return 1.0
    if recipe.sampling == "always":
        return 0.0
    if recipe.sampling == "linear":
        return max(recipe.sampling_final, 1 - (1 - recipe.sampling_final) * step / steps)
    if recipe.sampling == "exponential":
        return recipe.sampling_final ** (step / steps)
    return _inverse_sigmoid(step, _sigmoid_constant(recipe.sampling_final, steps))


def _inverse_sigmoid(step: int, k: float) -> float:
    return k / (k + math.exp(min(step / k, 700)))


@cache
def _sigmoid_constant(final: float, steps: int) -> float:
    low, high = 1.0, 1e12
    for _ in range(80):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if _inverse_sigmoid(steps, middle) < final else (low, middle)
    return high
