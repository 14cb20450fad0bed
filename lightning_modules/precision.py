"""Whole float32 on a GPU: for decoding, so that scores do not depend on the card, and for Muon."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def without_tf32() -> Iterator[None]:
    """Turns TF32 off for matrix products and for cuDNN, and then restores it. Also a decorator."""
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    # Since torch 2.9, reading the older switch fails in a program that has set the newer ones.
    off: str | bool
    if hasattr(cudnn, "conv"):
        owners, switch, off = [matmul, cudnn.conv, cudnn.rnn], "fp32_precision", "ieee"
    else:
        owners, switch, off = [matmul, cudnn], "allow_tf32", False
    before = [getattr(owner, switch) for owner in owners]
    try:
        for owner in owners:
            setattr(owner, switch, off)
        yield
    finally:
        for owner, value in zip(owners, before, strict=True):
            setattr(owner, switch, value)
