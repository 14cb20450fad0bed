"""The one registry of systems. It imports no torch: a system's code loads when it is first needed."""

import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

from datamodules.errors import DataError
from lightning_modules.settings import ModelSettings
from lightning_modules.syntax import module_digest
from lightning_modules.system_settings import (
    BahdanauSettings,
    ChoSettings,
    CopierSettings,
    ShowAndTellSettings,
    Size,
    SutskeverSettings,
    bahdanau_size,
    cho_size,
    copier_size,
    show_and_tell_size,
    sutskever_size,
)

if TYPE_CHECKING:
    from lightning_modules.layers.network import Network
    from lightning_modules.training.base import Seq2SeqModule

Task = Literal["translation", "captioning", "reverse-copy"]
Estimate = Callable[[Any, int, int], Size]  # settings, source words (or CNN features), target words
_LIBRARIES = ("lightning_modules", "torch", *sys.stdlib_module_names)


@dataclass(frozen=True)
class System:
    name: str
    task: Task
    settings: type[ModelSettings]
    code: "str | type[Seq2SeqModule]"  # the LightningModule, or where it is: "package.file:Class"
    estimate: Estimate | None = None
    training: Mapping[str, Any] = field(default_factory=dict)  # a plugin's defaults

    @property
    def built_in(self) -> bool:
        return isinstance(self.code, str)

    @property
    def module(self) -> type["Seq2SeqModule"]:
        return resolve_name(self.code) if isinstance(self.code, str) else self.code

    def build(self, *sizes: int, **options: Any) -> "Seq2SeqModule":
        """Each task's LightningModule names its sizes itself."""
        module: Any = self.module
        return module(*sizes, **options)

    @property
    def network(self) -> type["Network"]:
        return self.module.network_type

    def plugin_digest(self) -> str | None:
        """Stands for the user's files that define the network and its base classes, if there are any."""
        if self.built_in:
            return None
        modules = {kind.__module__ for kind in self.network.__mro__}
        digests = [module_digest(name) for name in modules if name.partition(".")[0] not in _LIBRARIES]
        return " ".join(sorted(digest for digest in digests if digest)) or None

    def size(self, shape: Mapping[str, Any], source_words: int, target_words: int) -> Size:
        """Without an estimate, the network's own weights are counted. Its plugin has loaded torch already."""
        settings = self.settings(**shape)
        if self.estimate is not None:
            return self.estimate(settings, source_words, target_words)
        from lightning_modules.shapes import counted_size

        return counted_size(self.network, settings, source_words, target_words)


def _built_in(name: str, task: Task, module: str, settings: type[ModelSettings], size: Estimate) -> System:
    return System(name, task, settings, f"lightning_modules.{name.replace('-', '_')}:{module}", size)


_systems = {
    system.name: system
    for system in [
        _built_in("sutskever", "translation", "Sutskever", SutskeverSettings, sutskever_size),
        _built_in("cho", "translation", "Cho", ChoSettings, cho_size),
        _built_in("bahdanau", "translation", "Bahdanau", BahdanauSettings, bahdanau_size),
        _built_in("show-and-tell", "captioning", "ShowAndTell", ShowAndTellSettings, show_and_tell_size),
        _built_in("copier", "reverse-copy", "Copier", CopierSettings, copier_size),
    ]
}


def register_system(
    name: str,
    module: type["Seq2SeqModule"],
    *,
    training: Mapping[str, Any] | None = None,
    size: Estimate | None = None,
) -> None:
    """Make a LightningModule known to the commands and to model folders.

    `training` holds the training settings that the system wants in place of the paper's.
    `size(settings, source_words, target_words)` makes a plan's estimates more exact.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name):
        raise ValueError(f"A system's name is up to 40 small letters, digits, - and _, not {name!r}.")
    if not all(hasattr(module, part) for part in ("task", "network_type", "settings_type")):
        raise TypeError(
            f"The system {name} needs a TranslationModule with a network_type and a settings_type."
        )
    if "__dataclass_fields__" not in vars(module.settings_type) and module.settings_type.__annotations__:
        raise TypeError(f"{module.settings_type.__name__} needs @dataclass(frozen=True, kw_only=True).")
    if name in _systems and str(_systems[name].code) != str(module):  # a notebook's cell may run again
        raise ValueError(f"There is a system called {name} already.")
    _systems[name] = System(name, module.task, module.settings_type, module, size, dict(training or {}))


def all_systems() -> list[System]:
    return list(_systems.values())


def system_named(name: str) -> System:
    if name not in _systems:
        raise DataError(
            f"There is no system called {name!r}, only {', '.join(_systems)}. "
            "If a plugin defines it, name that file with --plugin FILE."
        )
    return _systems[name]


def system_of(module: "Seq2SeqModule", network: type) -> System:
    """The system under whose name a module with this type of network is stored."""
    for owner in type(module).__mro__:
        for system in _systems.values():
            if system.network is network and system.module is owner:
                return system
    raise ValueError(
        f"No registered system has the network {network.__name__}, so its model folder could not be read. "
        "Call register_system(NAME, MODULE) first."
    )
