# SHIM
from reproductions.cli.decoding import add_inspect_arguments as add_arguments  # noqa: F401
from reproductions.cli.decoding import run_inspect as run  # noqa: F401
