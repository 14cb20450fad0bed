"""Each plain class has a fast twin: a subclass with the same weights, outputs and gradients.

Only an object of exactly the plain class becomes its twin, so a user's subclass always runs as written.
"""

from torch import nn

from lightning_modules.kernels.dropout import Dropout
from lightning_modules.kernels.gated_layers import FastGatedEncoder, FastGatedUnit, FastMaxoutReadout
from lightning_modules.kernels.gated_networks import FastBahdanau, FastCho
from lightning_modules.kernels.lstm_networks import FastCopier, FastLstm, FastShowAndTell, FastSutskever
from lightning_modules.kernels.products import Linear

_LAYERS = (Linear, Dropout, FastGatedUnit, FastGatedEncoder, FastMaxoutReadout, FastLstm)
_NETWORKS = (FastSutskever, FastCho, FastBahdanau, FastShowAndTell, FastCopier)
_TWINS = {twin.__bases__[0]: twin for twin in (*_LAYERS, *_NETWORKS)}


def use_kernels(network: nn.Module) -> None:
    for layer in network.modules():
        layer.__class__ = _TWINS.get(type(layer), type(layer))


def plain_type(layer: nn.Module) -> type:
    return type(layer).__bases__[0] if type(layer) in _TWINS.values() else type(layer)
