"""A digest of the code that decides a job's outcome, read from the source and never imported.

It covers each file that defines a name which the job's function uses, directly or through other names, and
the networks of the job's systems. Comments, docstrings, layout, paths and Python's version leave it alone.
"""

import ast
import hashlib
import importlib.util
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from lightning_modules.systems import System, all_systems
from reproductions.job import Job

ROOT = Path(__file__).parents[2]  # the packages lie side by side, in a checkout and when installed
_PACKAGES = ("reproductions", "lightning_modules", "datamodules")
# Modules and packages that run, watch or present a job, and decide nothing of its outcome.
IRRELEVANT = (
    "reproductions.job",
    "reproductions.runner",
    *(f"reproductions.store.{name}" for name in ("store", "records", "job_folder", "code_digest")),
    "reproductions.errors",
    "reproductions.training.tracking",
    "datamodules.checksums",
    "datamodules.download",
    "datamodules.errors",
    "datamodules.progress",
    "datamodules.stored",
    "lightning_modules.card",
    "lightning_modules.inspection",
    "lightning_modules.locating",
    "lightning_modules.plugins",
)
# Training searches only to show its progress.
IRRELEVANT_TO_TRAINING = ("lightning_modules.decoding",)
# Training reads prepared data, and the outcome of the job that prepared it stands for that job's code.
PREPARATION = ("datamodules.corpora", "datamodules.captions")
READ_IN_TRAINING = (
    "datamodules.corpora.prepared",
    "datamodules.captions.prepared",
    "datamodules.captions.images",
)
# A kernel names the plain classes that it speeds up, which count only for the jobs that use them anyway.
KERNELS = ("lightning_modules.kernels",)
_EVERYTHING = "*"

_Name = tuple[str, str]  # a module, and a name in it


@dataclass
class _Source:
    digest: str
    # For each name that the module binds, what its definition uses. "" is the module itself.
    uses: dict[str, set[_Name]] = field(default_factory=dict)
    defined: set[str] = field(default_factory=set)  # as opposed to imported


class Code:
    """The source as it was when each file was first needed."""

    def __init__(self) -> None:
        self._sources: dict[str, _Source | None] = {}

    def digest(self, job: Job) -> str:
        digests = sorted(source.digest for source in self.sources(job).values())
        return hashlib.sha256(" ".join(digests).encode()).hexdigest()[:16]

    def sources(self, job: Job) -> dict[str, _Source]:
        module, _, function = job.function.partition(":")
        systems = {system.name: modules_of(system) for system in all_systems()}
        own = [(one, _EVERYTHING) for name in _systems(job) for one in systems.get(name, ())]
        ignored = IRRELEVANT + (IRRELEVANT_TO_TRAINING if job.kind == "train" else ())
        # Shared code may name every network, whereas a network names only those that it builds on.
        networks = [systems[system.name][0] for system in all_systems() if system.built_in]
        found = self._reached([(module, function)], (*ignored, *networks)) | self._reached(own, ignored)
        if job.kind == "train":
            return {
                m: one for m, one in found.items() if m in READ_IN_TRAINING or not m.startswith(PREPARATION)
            }
        return found

    def _reached(self, roots: list[_Name], ignored: tuple[str, ...]) -> dict[str, _Source]:
        found, seen, waiting = {}, set(roots), list(roots)
        skipped = tuple(f"{module}." for module in ignored)
        while waiting:
            module, name = waiting.pop()
            if f"{module}.".startswith(skipped) or (source := self._source(module)) is None:
                continue
            if name in source.defined or name == _EVERYTHING:
                found[module] = source
            names = source.uses if name == _EVERYTHING else [name, ""]
            uses = [use for own in names for use in source.uses.get(own, ())]
            used = {(other or module, one) for other, one in uses if other or one in source.uses}
            if name not in (*source.uses, _EVERYTHING) and module.startswith(_PACKAGES):
                inner = f"{module}.{name}"
                used.add((inner, _EVERYTHING) if path_of(inner) else (module, "__getattr__"))
            if module.startswith(KERNELS):
                used = {other for other in used if other[0].startswith(KERNELS)}
            for other in used - seen:
                if other[0] == module or other[0].partition(".")[0] in _PACKAGES:
                    seen.add(other)
                    waiting.append(other)
        return found

    def _source(self, module: str) -> _Source | None:
        if module not in self._sources:
            path = path_of(module)
            package = module if path and path.stem == "__init__" else module.rpartition(".")[0]
            self._sources[module] = _parsed(path.read_bytes(), package) if path else None
        return self._sources[module]


def modules_of(system: System) -> list[str]:
    if system.built_in:
        return [f"lightning_modules.{system.name.replace('-', '_')}"]
    return [part.__module__ for part in (system.module, system.network, system.settings)]


def path_of(module: str) -> Path | None:
    candidates = []
    if module.partition(".")[0] in _PACKAGES:
        inner = ROOT.joinpath(*module.split("."))
        # A package with lazy exports lists them in its stub.
        candidates = [inner / "__init__.pyi", inner / "__init__.py", inner.with_suffix(".py")]
    else:
        with suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(module)
            candidates = [Path(spec.origin)] if spec and spec.origin else []
    return next((path for path in candidates if path.is_file()), None)


def _systems(job: Job) -> set[str]:
    """A job whose models were not trained in this store names their systems in `extras`."""
    models = [needed for name, needed in job.inputs.items() if name.startswith("model-")]
    named = {one.settings["system"] for one in (job, *models) if "system" in one.settings}
    return named | set(job.extras.get("systems", ()) if models else ())


@lru_cache(maxsize=512)
def _parsed(text: bytes, package: str) -> _Source:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):  # in the middle of an edit
        return _Source(hashlib.sha256(text).hexdigest())
    source = _Source(hashlib.sha256(_canonical(tree).encode()).hexdigest())
    for statement in _top_level(tree.body):
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for name, origin in _imported(statement, package):
                source.uses.setdefault(name, set()).add(origin)
            continue
        used: set[_Name] = set()
        for node in ast.walk(statement):
            if isinstance(node, ast.Name):
                used.add(("", node.id))
            elif isinstance(node, ast.Import | ast.ImportFrom):
                used.update(origin for _, origin in _imported(node, package))
        # A statement that binds no name, such as a call, runs for whoever imports the module.
        for name in _bound(statement) or [""]:
            source.uses.setdefault(name, set()).update(used)
            source.defined.add(name)
    return source


def _top_level(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        if isinstance(statement, ast.If):  # such as `if TYPE_CHECKING`
            yield from _top_level(statement.body + statement.orelse)
        else:
            yield statement


def _bound(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
        return [name.id for name in names if isinstance(name.ctx, ast.Store)]
    return [statement.name] if isinstance(statement, ast.FunctionDef | ast.ClassDef) else []


def _imported(statement: ast.Import | ast.ImportFrom, package: str) -> Iterator[tuple[str, _Name]]:
    for alias in statement.names:
        if isinstance(statement, ast.Import):
            yield alias.asname or alias.name.partition(".")[0], (alias.name, _EVERYTHING)
        else:
            base = [package.rsplit(".", statement.level - 1)[0]] if statement.level else []
            yield alias.asname or alias.name, (".".join(filter(None, [*base, statement.module])), alias.name)


def _canonical(node: object) -> str:
    """Unlike `ast.dump`, the same under every Python, whose releases add fields that start out empty."""
    if isinstance(node, list):
        return "".join(map(_canonical, node))
    if isinstance(node, ast.Constant):
        return f"{node.value!a},"
    if not isinstance(node, ast.AST):
        return f"{node!a},"
    if isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        return ""  # does nothing, like a docstring
    fields = {name: value for name, value in ast.iter_fields(node) if value is not None and name != "ctx"}
    if isinstance(node, ast.JoinedStr):  # some releases pad an f-string with empty pieces
        fields["values"] = [piece for piece in node.values if getattr(piece, "value", None) != ""]
    inner = "".join(f"{name}[{text}]" for name in sorted(fields) if (text := _canonical(fields[name])))
    return f"{type(node).__name__}({inner})"
