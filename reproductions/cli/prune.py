# SHIM
# ruff: noqa: F401
from reproductions.cli.store import add_prune_arguments as add_arguments
from reproductions.cli.store import run_prune as run
