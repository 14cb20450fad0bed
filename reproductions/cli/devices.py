"""Where the commands that load a model run it."""

import torch

from reproductions.runner.system import keep_freed_memory


def prepared_device() -> str:
    keep_freed_memory()
    return "cuda" if torch.cuda.is_available() else "cpu"
