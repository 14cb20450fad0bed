"""Runs a user's file, which registers systems or papers. Only the user ever names such a file."""

import hashlib
import importlib.util
import sys
import traceback
from importlib.machinery import SourceFileLoader
from pathlib import Path

from datamodules.errors import DataError

_loaded: list[str] = []


def load_plugin(file: str | Path) -> None:
    """Does nothing if this process has run the file already."""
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
