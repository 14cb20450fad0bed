"""How a network is optimised, as plain values and schedules. Imports no torch."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults suit narrow networks. configs/ has the papers' recipes."""

    optimizer: Literal["sgd", "adadelta", "adam", "muon"] = "adam"
    learning_rate: float = 0.003
    embedding_rate: float | None = None  # None: learning_rate
    matrix_rate: float = 0.01  # Muon's, for the hidden matrices
    weight_decay: float = 0.0  # of Muon's matrices
    schedule: Literal["constant", "halving", "linear"] = "linear"
    warmup: float = 0.03  # linear: the share of the steps over which the rate rises
    decay: float = 0.6  # linear: the share of the steps over which it falls to zero
    first_halving: float = 5.0  # halving: in epochs
    halving_interval: float = 0.5
    clip_norm: float = 1.0
    loss_per: Literal["sentence", "token"] = "token"
    init: Literal["uniform", "orthogonal", "fan-in", "pytorch"] = "fan-in"
    init_scale: float = 1.0
    sampling: Literal["never", "always", "linear", "exponential", "inverse-sigmoid"] = "never"
    sampling_final: float = 0.75  # the probability of the true word at the last step
    sampling_choice: Literal["sample", "argmax", "uniform"] = "sample"

    def __post_init__(self) -> None:
        positive = (
            "learning_rate",
            "embedding_rate",
            "matrix_rate",
            "halving_interval",
            "clip_norm",
            "init_scale",
        )
        for name in positive:
            if (value := getattr(self, name)) is not None and not value > 0:
                raise ValueError(f"{name} must be above 0, not {value}")
        for name in ("weight_decay", "warmup", "decay", "sampling_final"):
            if not 0 <= (value := getattr(self, name)) <= 1:
                raise ValueError(f"{name} must be between 0 and 1, not {value}")


def rate_factor(recipe: Recipe, step: int, steps: int, epoch: float) -> float:
    if recipe.schedule == "halving" and epoch >= recipe.first_halving:
        return 0.5 ** (1 + (epoch - recipe.first_halving) // recipe.halving_interval)
    if recipe.schedule == "linear":
        return min(
            1.0, (step + 1) / max(1.0, recipe.warmup * steps), (steps - step) / max(1.0, recipe.decay * steps)
        )
    return 1.0


def truth_probability(recipe: Recipe, step: int, steps: int) -> float:
    """Bengio et al.'s epsilon_i, with each schedule's constant set so that it ends at `sampling_final`."""
    if recipe.sampling in ("never", "always"):
        return float(recipe.sampling == "never")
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
