# SHIM
from reproductions.cli.decoding import add_caption_arguments as add_arguments  # noqa: F401
from reproductions.cli.decoding import run_caption as run  # noqa: F401
