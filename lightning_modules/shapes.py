"""A network's weights as shapes alone, which cost neither memory nor random draws."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from lightning_modules.layers.network import Network
from lightning_modules.settings import ModelSettings
from lightning_modules.system_settings import Size

_OPERATIONS_PER_TENSOR = 100  # several times what building a layer takes


class _SkipFilling(TorchFunctionMode):
    """Skips the filling of weights, for which the meta device would import torch's compiler."""

    def __init__(self, tensors: float) -> None:
        super().__init__()
        self.operations_left = tensors * _OPERATIONS_PER_TENSOR

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.operations_left -= 1
        if self.operations_left < 0:
            raise ValueError("the network has too many layers")
        if getattr(function, "__name__", "") in ("normal_", "uniform_", "kaiming_uniform_"):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **(kwargs or {}))


def without_values(network: type[Network], *arguments: Any, tensors: float = math.inf) -> Network:
    """Gives up with a ValueError on a network that has far more than `tensors` tensors."""
    with torch.device("meta"), _SkipFilling(tensors):
        return network(*arguments)


def counted_size(kind: type[Network], settings: ModelSettings, source_words: int, target_words: int) -> Size:
    """Takes half of the weights between the embeddings and the output layer to belong to each side."""
    network = without_values(kind, source_words, target_words, settings)
    output = network.output.weight
    tables = {layer.weight for layer in network.modules() if isinstance(layer, nn.Embedding)} - {output}
    hidden = [weight for weight in set(network.parameters()) - tables - {output} if weight.dim() > 1]
    side = sum(weight.numel() for weight in hidden) // 2
    units = sum(len(weight) for weight in hidden) // 16  # an LSTM's unit has eight rows, on each of two sides
    return Size(sum(table.numel() for table in tables), side, side + output.numel(), units=units)
