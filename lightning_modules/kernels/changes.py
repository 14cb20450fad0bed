"""A kernel reads some layers' weights without calling the layers, so it must know that they are unchanged."""

import inspect

from torch import nn

_PACKAGE = "lightning_modules."


def unpatched(layer: nn.Module) -> bool:
    """Whether the layer has no hook, and no method set on it in place of its class's."""
    has_hooks = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks
    has_methods = any(callable(value) for name, value in vars(layer).items() if name != "length_caps")
    return not has_hooks and not has_methods


def unchanged(*layers: nn.Module) -> bool:
    """Whether these layers and all their parts are this package's, and unpatched."""
    parts = (part for layer in layers for part in layer.modules())
    return all(type(part).__module__.startswith(_PACKAGE) and unpatched(part) for part in parts)


def has_foreign_method(kind: type) -> bool:
    """Whether a function from outside this package has been assigned to the class."""
    methods = [value for value in vars(kind).values() if inspect.isfunction(value)]
    return any(not method.__globals__.get("__name__", "").startswith(_PACKAGE) for method in methods)
