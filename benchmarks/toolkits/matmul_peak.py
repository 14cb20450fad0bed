"""Prints the most float32 GFLOP/s that MKL's or oneDNN's matrix product reaches on so many threads."""

import sys
import timeit

import torch

_SIZES = (512, 1024, 2048)


def gigaflops(size: int) -> float:
    left, right, product = (torch.randn(size, size) for _ in range(3))
    ways = [lambda: torch.mm(left, right, out=product)]
    if hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        ways.append(lambda: torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], ""))
    seconds = min(min(timeit.repeat(way, number=1, repeat=10)) for way in ways)
    return 2 * size**3 / seconds / 1e9


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[1]))
    print(max(map(gigaflops, _SIZES)))
