# SHIM
from reproductions.cli.verify import add_rerun_arguments as add_arguments  # noqa: F401
from reproductions.cli.verify import differences_between as differences_between
from reproductions.cli.verify import run_rerun as run  # noqa: F401
