"""A kernel reads some layers' weights without calling the layers, so it must know that they are unchanged."""

from torch import nn


def unpatched(layer: nn.Module) -> bool:
    """Whether the layer has no hook, and no method of its own in place of its class's."""
    return not (
        layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._backward_hooks
        or any(callable(value) for name, value in vars(layer).items() if name != "length_caps")
    )


def stock(*layers: nn.Module) -> bool:
    """Whether these layers and all their parts are this package's, and unpatched."""
    parts = (part for layer in layers for part in layer.modules())
    return all(type(part).__module__.startswith("lightning_modules.") and unpatched(part) for part in parts)
