"""Turns plain networks and layers into their fast subclasses, which have the same weights and results.

Only an object of exactly the plain class is turned, so a user's subclass always runs as written. So does a
network whose code has been edited, so that a small copy of it no longer agrees with its kernel.
"""

import copy
import inspect
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.tokens import BOS
from lightning_modules.kernels import layers
from lightning_modules.layers.gated import GatedEncoder, GatedUnit, MaxoutReadout
from lightning_modules.layers.lstm import Lstm
from lightning_modules.layers.network import Network, fixed_source, initialise
from lightning_modules.settings import ModelSettings, narrowed

_WIDTH = 8
_FAST_TYPES: dict[type, type] = {
    nn.Linear: layers.Linear,
    nn.Dropout: layers.Dropout,
    Lstm: layers.FastLstm,
    GatedUnit: layers.FastGatedUnit,
    GatedEncoder: layers.FastGatedEncoder,
    MaxoutReadout: layers.FastMaxoutReadout,
}


class Kernel(Network):
    """`class Fast(SomeKernel, Plain)` makes a kernel stand in for the network `Plain`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if len(cls.__bases__) == 2:
            _FAST_TYPES[cls.__bases__[1]] = cls

    def kernel_applies(self) -> bool:
        """Whether the layers that the kernel stands in for are unchanged."""
        raise NotImplementedError


def plain_type(layer: nn.Module) -> type:
    """The class that the layer was built as."""
    return next((plain for plain, fast in _FAST_TYPES.items() if fast is type(layer)), type(layer))


def use_kernels(network: Network, settings: ModelSettings | None = None) -> None:
    """`settings` are those that the network was built with. No random number of the caller's is used."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"), torch.inference_mode(False):
        torch.default_generator.manual_seed(0)
        try:
            agrees = _agrees(_small_copy(type(network), settings))
        except Exception:  # the edited code and its kernel no longer fit together
            agrees = False
    if agrees:
        _switch(network)
    else:
        name = type(network).__name__
        warnings.warn(f"The code behind {name} has changed, so it runs without its kernels.", stacklevel=2)


def _switch(network: nn.Module) -> nn.Module:
    for layer in network.modules():
        layer.__class__ = _FAST_TYPES.get(type(layer), type(layer))
    return network


def _small_copy(kind: type, settings: ModelSettings | None) -> nn.Module:
    """A user's network has no kernel of its own, so the layers that it could use stand for it."""
    if kind not in _FAST_TYPES or settings is None:
        gated = [GatedEncoder(_WIDTH, _WIDTH, 2, z_keeps) for z_keeps in (True, False)]
        return nn.ModuleList([Lstm(_WIDTH, _WIDTH, 2), MaxoutReadout(_WIDTH, _WIDTH, 0.0), *gated])
    vocabulary_sizes = [_WIDTH] * (len(inspect.signature(kind).parameters) - 1)
    return kind(*vocabulary_sizes, narrowed(settings, _WIDTH))


class _Halving(nn.Dropout):
    """Shows where dropout acts, without drawing a mask."""

    def forward(self, input: Tensor) -> Tensor:
        return input / 2


def _agrees(plain: nn.Module) -> bool:
    initialise(plain.double(), "uniform", 0.5)  # a paper's own scheme may zero a weight, and hide an edit
    for layer in plain.modules():
        if type(layer) is nn.Dropout:
            layer.__class__ = _Halving
        elif isinstance(layer, nn.LSTM):
            layer.dropout = 0.0
    return torch.allclose(
        _outputs_and_gradients(plain), _outputs_and_gradients(_switch(copy.deepcopy(plain)))
    )


def _outputs_and_gradients(model: Any) -> Tensor:
    lengths = torch.tensor([3, 2])
    if isinstance(model, Network):
        source, previous = fixed_source(model, _WIDTH, lengths), torch.tensor([[BOS, BOS], [4, 5], [6, 7]])
        outputs = [model.teach(source, lengths, previous, torch.arange(previous.numel()))]
        state = model.advance(previous[0], model.start(source, lengths))[1]
        state = model.reorder(state, torch.tensor([0, 0, 1, 1]))  # a beam of two
        outputs.append(model.step(previous[1:].flatten(), state)[0])
    else:
        lstm, readout, *encoders = model
        x = torch.arange(6.0 * _WIDTH).double().sin().view(3, 2, _WIDTH)  # [S, B, E]
        outputs = [*lstm.last_state(x, lengths), readout(x)]
        for encoder in encoders:
            outputs += [*encoder(x, lengths), encoder.units[0](x[0], x[1], x[2].repeat(1, 3))]
    numbers = torch.cat([output.flatten() for output in outputs])
    slopes = torch.autograd.grad(numbers.sin().sum(), list(model.parameters()), materialize_grads=True)
    return torch.cat([numbers, *(slope.flatten() for slope in slopes)])
