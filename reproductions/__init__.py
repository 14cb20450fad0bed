"""The papers' experiments and the command line. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from reproductions.cli.main import main
from reproductions.design.design import Claim, Design, Paper, Row, Table, better
from reproductions.design.papers import register_paper
from reproductions.errors import RunError, UsageError

if TYPE_CHECKING:
    from datamodules.errors import DataError
    from reproductions.jobs.job import Interrupted
    from reproductions.run import reproduce
    from reproductions.verdicts.reproduction import Reproduction, load_results

# These are imported when they are first used, so that --help needs no library.
_MODULES = {
    "reproduce": "reproductions.run",
    "load_results": "reproductions.verdicts.reproduction",
    "Reproduction": "reproductions.verdicts.reproduction",
    "DataError": "datamodules.errors",
    "Interrupted": "reproductions.jobs.job",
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
