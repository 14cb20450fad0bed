# SHIM
from reproductions.cli.decoding import add_translate_arguments as add_arguments  # noqa: F401
from reproductions.cli.decoding import run_translate as run  # noqa: F401
