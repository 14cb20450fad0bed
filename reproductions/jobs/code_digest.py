"""A digest of the code that decides a job's outcome, read from the source and never imported.

It covers the job's function, its systems' files, and every function, class and constant that these use,
directly or through others. The file in which a definition stands, comments and layout do not count.
"""

import ast
import hashlib
import importlib.util
import sys
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from lightning_modules.syntax import canonical
from lightning_modules.systems import all_systems
from reproductions.jobs.job import Job

VERSION = "2:"  # begins every digest. Raise it with any change here that moves the digests of unchanged code.
ROOT = Path(__file__).parents[2]  # the packages lie side by side, in a checkout and when installed
_PACKAGES = ("reproductions", "lightning_modules", "datamodules")
# These run, watch or list jobs, and decide nothing of an outcome.
IGNORED = (
    "reproductions.jobs",
    "reproductions.training.tracking",
    "lightning_modules.locating",
    "lightning_modules.systems",
    "datamodules.storage.download",
    "datamodules.storage.stored",
)
# Training searches only to show its progress, and its data has been prepared by a job of its own.
IGNORED_IN_TRAINING = ("lightning_modules.decoding.", "datamodules.corpora.", "datamodules.captions.")
READ_IN_TRAINING = (
    "datamodules.corpora.prepared",
    "datamodules.captions.prepared",
    "datamodules.captions.images",
)
KERNELS = "lightning_modules.kernels"  # they name every layer, which counts only where a network uses it
_EVERYTHING = "*"


class _Module(NamedTuple):
    hashes: dict[str, set[str]]  # for each name that the file defines, those of the statements that do
    uses: dict[str, set[tuple[str, str]]]  # for each name, the modules and names that it leads to
    is_package: bool = False


class Code:
    """The source as it was when each file was first needed."""

    def __init__(self) -> None:
        self._modules: dict[str, _Module] = {}

    def digest(self, job: Job) -> str:
        ignored = IGNORED + IGNORED_IN_TRAINING if job.kind == "train" else IGNORED
        module, _, function = job.function.partition(":")
        waiting = [(module, function), *_systems_code(job)]
        seen: set[tuple[str, str]] = set()
        hashes: set[str] = set()
        while waiting:
            module, dotted_name = use = waiting.pop()
            if use in seen or (module.startswith(ignored) and module not in READ_IN_TRAINING):
                continue
            seen.add(use)
            if module not in self._modules:
                self._modules[module] = _read(module)
            source, (name, _, attribute) = self._modules[module], dotted_name.partition(".")
            hashes |= source.hashes.get(name, set())
            for other, used in source.uses.get(name, ()):
                if other == module:
                    waiting.append((module, used))
                elif other.startswith(KERNELS) or not module.startswith(KERNELS):
                    waiting.append((other, f"{used}.{attribute}"))
            if attribute and name not in source.uses and source.is_package:
                waiting.append((f"{module}.{name}", attribute))  # such as files.MODEL
        return VERSION + hashlib.sha256(" ".join(sorted(hashes)).encode()).hexdigest()[:16]


def differs(recorded: str | None, present: str) -> bool:
    """A digest of another version, or none at all, tells nothing."""
    return recorded is not None and recorded.startswith(VERSION) and recorded != present


def path_of(module: str) -> Path | None:
    if module.partition(".")[0] not in _PACKAGES:  # a plugin, which the command has loaded
        origin = getattr(getattr(sys.modules.get(module), "__spec__", None), "origin", None)
        return Path(origin) if origin else None
    folder = ROOT.joinpath(*module.split("."))
    # A package with lazy exports lists them in its stub.
    candidates = [folder / "__init__.pyi", folder / "__init__.py", folder.with_suffix(".py")]
    return next((path for path in candidates if path.is_file()), None)


def _systems_code(job: Job) -> set[tuple[str, str]]:
    """A job whose models were not trained in this store names their systems in `extras`."""
    models = [needed for name, needed in job.inputs.items() if name.startswith("model-")]
    names = [other.settings.get("system") for other in (job, *models)]
    if models:
        names += job.extras.get("systems", [])
    roots = set()
    for system in all_systems():
        if system.name in names and isinstance(system.code, str):
            roots.add((system.code.partition(":")[0], _EVERYTHING))
        elif system.name in names:
            roots |= {(part.__module__, _EVERYTHING) for part in (system.module, system.network)}
    return roots


def _read(module: str) -> _Module:
    if (path := path_of(module)) is None:
        return _Module({}, {})
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    try:
        return _parse(path.read_bytes(), module, package)
    except (OSError, SyntaxError, ValueError, ImportError):  # in the middle of an edit
        return _Module({}, {})


@lru_cache(maxsize=512)
def _parse(text: bytes, module: str, package: str) -> _Module:
    source = _Module(defaultdict(set), defaultdict(set), module == package)
    for statement in ast.parse(text).body:
        used, defined = set(), {getattr(statement, "name", _EVERYTHING), _EVERYTHING}
        for node in ast.walk(statement):
            if isinstance(node, ast.ImportFrom):
                origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                if origin.partition(".")[0] in _PACKAGES:
                    for alias in node.names:
                        source.uses[alias.asname or alias.name].add((origin, alias.name))
            elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                used.add((module, f"{node.value.id}.{node.attr}"))
            elif isinstance(node, ast.Name):
                used.add((module, node.id))
                if isinstance(node.ctx, ast.Store) and not hasattr(statement, "name"):
                    defined.add(node.id)
        if meaning := canonical(_WithoutImports().visit(statement)):
            for name in defined:
                source.hashes[name].add(hashlib.sha256(meaning.encode()).hexdigest())
                source.uses[name] |= used
    return source


class _WithoutImports(ast.NodeTransformer):
    """They say only where a definition stands."""

    def visit(self, node: ast.AST) -> ast.AST:
        return ast.Pass() if isinstance(node, ast.Import | ast.ImportFrom) else self.generic_visit(node)
