"""How fast this machine's cores are, for a plan's time: processors in use differ sixfold."""

import timeit
from functools import cache

import numpy as np

from reproductions.experiment.costs import CORE_FLOPS

_WIDTH = 64  # small enough that BLAS keeps to one thread
_PRODUCTS, _TRIALS = 16, 30
# Beyond this, a step is bound by its other work, however fast the products are.
_MOST_SPEED = 2.0


@cache
def relative_core_speed() -> float:
    """As a multiple of CORE_FLOPS. Takes a few hundredths of a second."""
    matrices = np.ones((3, _PRODUCTS, _WIDTH, _WIDTH), np.float32)
    seconds = min(timeit.repeat(lambda: np.matmul(*matrices), number=1, repeat=_TRIALS))
    return min(2 * _PRODUCTS * _WIDTH**3 / seconds / CORE_FLOPS, _MOST_SPEED)
