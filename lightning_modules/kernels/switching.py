"""Turns plain networks and layers into their fast subclasses, which have the same weights and results.

Only an object of exactly the plain class is turned, so a user's subclass always runs as written. So does a
network whose code has been edited since the tests last held its kernel equal to it.
"""

import warnings

from torch import nn

from lightning_modules.kernels.changes import has_foreign_method
from lightning_modules.kernels.layers import FAST_LAYERS
from lightning_modules.syntax import module_digest

# The digest of each file that a kernel stands in for. When test_fast_paths.py finds that an edited file still
# equals its kernel, it prints the digest to put here, or into a network's `register_kernel`.
CHECKED = {
    "lightning_modules.layers.network": "0fc04ce882a8",
    "lightning_modules.layers.gated": "802c4ed8c031",
    "lightning_modules.layers.lstm": "f4a9b17921b5",
}
_FAST_TYPES: dict[type, type] = dict(FAST_LAYERS)


def register_kernel(plain: type, fast: type, *, checked: str) -> None:
    """`checked` is the digest that the file of `plain` had when `fast` was last tested against it."""
    _FAST_TYPES[plain] = fast
    CHECKED[plain.__module__] = checked


def use_kernels(network: nn.Module) -> None:
    if edited := _edited_code(network):
        warnings.warn(
            f"{edited} has been changed, so this network runs as written, without the faster kernels.",
            stacklevel=2,
        )
        return
    for layer in network.modules():
        if type(layer) in _FAST_TYPES:
            layer.__class__ = _FAST_TYPES[type(layer)]


def _edited_code(network: nn.Module) -> str | None:
    """The name of a module or class that the network uses, and that is not as it was checked."""
    kinds = dict.fromkeys(kind for layer in network.modules() for kind in type(layer).__mro__)
    for kind in kinds:
        if kind.__module__ not in CHECKED:
            continue
        if module_digest(kind.__module__) != CHECKED[kind.__module__]:
            return kind.__module__
        if has_foreign_method(kind):
            return kind.__name__
    return None


def plain_type(layer: nn.Module) -> type:
    """The class that the layer was built as."""
    return next((plain for plain, fast in _FAST_TYPES.items() if fast is type(layer)), type(layer))
