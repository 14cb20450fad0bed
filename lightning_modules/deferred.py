"""A system's LightningModule is defined on first use.

Importing Lightning takes twice as long as importing torch, and translating needs only the network.
"""

from collections.abc import Callable
from functools import cache
from typing import Any


def deferred(name: str, define: Callable[[], type]) -> Callable[[str], Any]:
    """A file's `__getattr__`, which offers the class that `define` returns as `name`."""

    @cache
    def find(wanted: str) -> Any:
        if wanted != name:
            raise AttributeError(f"module {define.__module__!r} has no attribute {wanted!r}")
        defined = define()
        defined.__qualname__ = name  # where pickle and LightningCLI will look for it
        return defined

    return find
