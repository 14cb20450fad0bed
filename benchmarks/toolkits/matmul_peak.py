"""Prints the most float32 GFLOP/s that torch's matrix product reaches on the given number of threads."""

import sys
import timeit

import torch

_SIZES = (512, 1024, 2048)


def gigaflops(size: int) -> float:
    left, right, product = (torch.randn(size, size) for _ in range(3))
    seconds = min(timeit.repeat(lambda: torch.mm(left, right, out=product), number=1, repeat=10))
    return 2 * size**3 / seconds / 1e9


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[1]))
    print(max(map(gigaflops, _SIZES)))
