"""Tells whether today's code would give a job another outcome: by its plugin's files, or by numbers.

Our own source is never compared for meaning, so a refactor or an upgrade costs no training.
"""

import ast
import hashlib
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

import lightning_modules
from lightning_modules.systems import all_systems, load_plugin, loaded_plugins
from reproductions.jobs.job import Job, to_json
from reproductions.jobs.records import Record
from reproductions.jobs.work import fork_server

BEHAVIOUR = ".behaviour.json"
_LIBRARIES = {"reproductions", "lightning_modules", "datamodules", "lightning", "torch"}


class _Behaviour(Record):
    plugins: str  # a digest of their files, or empty
    source: str  # while our networks' files keep these bytes, the numbers need no checking
    numbers: list[float] | None  # None where the networks cannot be probed


@dataclass(frozen=True)
class Code:
    """What a job runs, as far as a user may edit it."""

    module: str  # of its function
    models: tuple[tuple[str, str], ...]  # each one's system, and its settings as JSON
    searches: bool

    @classmethod
    def of(cls, job: Job) -> "Code":
        """A job whose models come from elsewhere names their systems in `extras`."""
        read = [needed for name, needed in job.inputs.items() if name.startswith("model-")]
        models = {
            (one.settings.get("system"), to_json(one.settings.get("model", {}))) for one in (job, *read)
        }
        models |= {(system, "{}") for system in job.extras.get("systems", []) if read}
        known = {system.name for system in all_systems()}
        kept = sorted((str(system), shape) for system, shape in models if system in known)
        return cls(job.function.partition(":")[0], tuple(kept), searches=job.kind != "train")

    def record(self, folder: Path, in_its_job: bool = True) -> None:
        plugins, numbers = self._plugins(), None
        if plugins or self.models:
            with suppress(Exception):  # a broken network is the job's to report
                numbers = self.numbers() if in_its_job else _fresh_numbers(self, _source() + plugins)
            _Behaviour(plugins=plugins, source=_source(), numbers=numbers).write(folder / BEHAVIOUR)

    def differs_from(self, folder: Path) -> bool:
        if (then := _Behaviour.read(folder / BEHAVIOUR)) is None:
            return False
        plugins, source = self._plugins(), _source()
        if plugins and plugins != then.plugins:
            return True
        # A plugin is always probed, since it may call other files of the user's.
        if not self.models or then.numbers is None or (not plugins and then.source == source):
            return False
        now = _fresh_numbers(self, source + plugins)
        if len(now) != len(then.numbers) or not np.allclose(now, then.numbers, atol=1e-6, equal_nan=True):
            return True
        if then.source != source:
            with suppress(OSError):  # a store may be read-only
                then.model_copy(update={"source": source}).write(folder / BEHAVIOUR)
        return False

    def numbers(self) -> list[float]:
        """What tiny networks of these shapes compute, by the code that this process has loaded."""
        probe = resolve_name("lightning_modules.probe:probe")  # it imports torch
        probes = [probe(system, json.loads(shape)) for system, shape in self.models]
        parts = ("network", "search") if self.searches else ("network",)
        return [number for one in probes for part in parts for number in one[part]]

    def _plugins(self) -> str:
        modules = {self.module} if self.module.startswith("seqrepro_plugin_") else set()
        for system in all_systems():
            if not system.built_in and system.name in dict(self.models):
                modules |= {kind.__module__ for kind in (*system.module.__mro__, *system.network.__mro__)}
        libraries = _LIBRARIES | sys.stdlib_module_names
        own = (sys.modules.get(name) for name in modules if name.partition(".")[0] not in libraries)
        files = (getattr(getattr(module, "__spec__", None), "origin", None) for module in own)
        return " ".join(sorted(_digest(Path(file).read_bytes()) for file in files if file))


@cache
def _fresh_numbers(code: Code, version: str) -> list[float]:
    """By the code on disk, in a fresh process: a notebook's may be older, and a plan imports no torch."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        with fork_server():
            for plugin in loaded_plugins():
                process.submit(load_plugin, plugin)
            numbers = process.submit(code.numbers)
        return numbers.result()


def _source() -> str:
    files = sorted(Path(lightning_modules.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


@cache
def _digest(source: bytes) -> str:
    return hashlib.sha256(_meaning(ast.parse(source)).encode()).hexdigest()[:16]


def _meaning(node: object) -> str:
    """Without comments, docstrings and layout. Unlike `ast.dump`, it is the same under every Python."""
    if isinstance(node, list):
        return "".join(map(_meaning, node))
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return ""
    if not isinstance(node, ast.AST) or isinstance(node, ast.Constant):
        return f"{getattr(node, 'value', node)!a},"
    fields = {name: _meaning(value) for name, value in ast.iter_fields(node) if value is not None}
    inner = "".join(f"{name}[{fields[name]}]" for name in sorted(fields) if fields[name])
    return f"{type(node).__name__}({inner})"
