"""The one registry of systems, and the plugins that add to it. A system's code loads when first needed."""

import hashlib
import importlib.util
import re
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

from datamodules.errors import DataError
from lightning_modules import settings as known
from lightning_modules.settings import ModelSettings, Size

Task = Literal["translation", "captioning", "reverse-copy"]
Estimate = Callable[[Any, int, int], Size]  # settings, source words (or CNN features), target words


@dataclass(frozen=True)
class System:
    name: str
    task: Task
    settings: type[ModelSettings]
    code: Any  # a plugin's LightningModule, or where a built-in one is: "package.file:Class"
    estimate: Estimate | None = None
    training: Mapping[str, Any] = field(default_factory=dict)  # a plugin's defaults

    @property
    def built_in(self) -> bool:
        return isinstance(self.code, str)

    @property
    def module(self) -> Any:
        return resolve_name(self.code) if self.built_in else self.code

    @property
    def network(self) -> Any:
        return resolve_name(f"{self.code}Network") if self.built_in else self.code.network_type

    def build(self, *sizes: int, **options: Any) -> Any:
        return self.module(*sizes, **options)

    def size(self, shape: Mapping[str, Any], source_words: int, target_words: int) -> Size:
        """Without an estimate, the network's own weights are counted. Its plugin has loaded torch already."""
        settings = self.settings(**shape)
        if self.estimate is not None:
            return self.estimate(settings, source_words, target_words)
        from lightning_modules.layers.network import count_weights, without_values

        return count_weights(without_values(self.network, source_words, target_words, settings))


def on_first_use(name: str, define: Callable[[], type]) -> Callable[[str], Any]:
    """A file's `__getattr__`, by which its class `name` is defined only when it is asked for."""
    define = cache(define)

    def attribute(wanted: str) -> Any:
        if wanted != name:
            raise AttributeError(f"module {define.__module__!r} has no attribute {wanted!r}")
        define().__qualname__ = name  # where pickle and LightningCLI look for it
        return define()

    return attribute


def _built_in(name: str, module: str, task: Task = "translation") -> System:
    file = name.replace("-", "_")
    settings, size = getattr(known, f"{module}Settings"), getattr(known, f"{file}_size")
    return System(name, task, settings, f"lightning_modules.{file}:{module}", size)


_BUILT_IN = [
    _built_in("sutskever", "Sutskever"),
    _built_in("cho", "Cho"),
    _built_in("bahdanau", "Bahdanau"),
    _built_in("show-and-tell", "ShowAndTell", "captioning"),
    _built_in("copier", "Copier", "reverse-copy"),
]
_systems = {system.name: system for system in _BUILT_IN}
_loaded: list[str] = []  # the plugins' files


def register_system(
    name: str, module: Any, *, training: Mapping[str, Any] | None = None, size: Estimate | None = None
) -> None:
    """Make a LightningModule known to the commands and to model folders.

    `training` holds the training settings that the system wants in place of the paper's.
    `size(settings, source_words, target_words)` makes a plan's estimates more exact.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name):
        raise ValueError(f"A system's name is up to 40 small letters, digits, - and _, not {name!r}.")
    if not all(hasattr(module, part) for part in ("task", "network_type", "settings_type")):
        raise TypeError(f"{name} needs a TranslationModule with a network_type and a settings_type.")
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


def system_of(module: Any, network: type) -> System:
    """The system under whose name a module with this type of network is stored."""
    for owner in type(module).__mro__:
        for system in _systems.values():
            if system.network is network and system.module is owner:
                return system
    raise ValueError(
        f"No registered system has the network {network.__name__}, so its model folder could not be read. "
        "Call register_system(NAME, MODULE) first."
    )


def load_plugin(file: str | Path) -> None:
    """Runs a user's file, which registers systems or papers, unless this process has run it already."""
    path = Path(file).resolve()
    if str(path) in _loaded:
        return
    if not path.is_file():
        raise DataError(f"The plugin {file} is not a file.")
    # Named after its path, so that a file called random.py or torch.py hides nothing.
    name = f"seqrepro_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        exec(loader.source_to_code(path.read_bytes(), path), vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        where = f", line {lines[-1]}" if lines else ""
        raise DataError(f"The plugin {file} failed{where}: {type(error).__name__}: {error}") from error
    _loaded.append(str(path))


def loaded_plugins() -> tuple[str, ...]:
    """For a job's process, which must run them too."""
    return tuple(_loaded)
