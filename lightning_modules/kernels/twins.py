"""Each plain class has a fast twin: a subclass with the same weights, outputs and gradients.

Only an object of exactly the plain class becomes its twin, so a user's subclass always runs as written.
So does a class whose file has been edited since its twin was last checked against it.
"""

import hashlib
import inspect
import sys
from functools import cache

from torch import nn

from lightning_modules.kernels.dropout import Dropout
from lightning_modules.kernels.gated_layers import FastGatedEncoder, FastGatedUnit, FastMaxoutReadout
from lightning_modules.kernels.gated_networks import FastBahdanau, FastCho
from lightning_modules.kernels.lstm_networks import FastCopier, FastLstm, FastShowAndTell, FastSutskever
from lightning_modules.kernels.products import Linear

_LAYERS = (Linear, Dropout, FastGatedUnit, FastGatedEncoder, FastMaxoutReadout, FastLstm)
_NETWORKS = (FastSutskever, FastCho, FastBahdanau, FastShowAndTell, FastCopier)
_TWINS = {twin.__bases__[0]: twin for twin in (*_LAYERS, *_NETWORKS)}
# When test_fast_paths.py passes on an edited file, put its new digest here.
CHECKED = {
    "lightning_modules.layers.network": "de1f5d58",
    "lightning_modules.layers.gated": "f9a5c602",
    "lightning_modules.layers.lstm": "a27aa6e4",
    "lightning_modules.sutskever": "0414f3bc",
    "lightning_modules.cho": "440891a4",
    "lightning_modules.bahdanau": "36b1157e",
    "lightning_modules.show_and_tell": "1dafe33b",
    "lightning_modules.copier": "a85a2944",
}


def use_kernels(network: nn.Module) -> None:
    for layer in network.modules():
        if type(layer) in _TWINS and not _edited(type(layer)):
            layer.__class__ = _TWINS[type(layer)]


def _edited(plain: type) -> bool:
    """Twins also stand in for the layers that a class uses, so an edit to those counts for every class."""
    files = [name for name in CHECKED if name == plain.__module__ or ".layers." in name]
    return plain.__module__ in CHECKED and any(source_digest(name) != CHECKED[name] for name in files)


@cache
def source_digest(module: str) -> str:
    return hashlib.sha256("".join(inspect.getsource(sys.modules[module]).split()).encode()).hexdigest()[:8]


def plain_type(layer: nn.Module) -> type:
    return type(layer).__bases__[0] if type(layer) in _TWINS.values() else type(layer)
