"""The papers' experiments and the command line. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from reproductions.cli.main import main
from reproductions.errors import RunError, UsageError
from reproductions.experiment.design import Claim, Design, Paper, Row, Table, better
from reproductions.experiment.papers import register_paper

if TYPE_CHECKING:
    from datamodules.errors import DataError
    from reproductions.api import reproduce
    from reproductions.reproduction import Reproduction, load_results
    from reproductions.runner import Interrupted

# These are imported when they are first used, so that --help needs no library.
_MODULES = {
    "reproduce": "reproductions.api",
    "load_results": "reproductions.reproduction",
    "Reproduction": "reproductions.reproduction",
    "DataError": "datamodules.errors",
    "Interrupted": "reproductions.runner",
}

__all__ = [
    "Claim",
    "DataError",
    "Design",
    "Interrupted",
    "Paper",
    "Reproduction",
    "Row",
    "RunError",
    "Table",
    "UsageError",
    "better",
    "load_results",
    "main",
    "register_paper",
    "reproduce",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
