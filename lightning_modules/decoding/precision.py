"""Decoding uses whole float32 on a GPU, so that scores do not depend on the card."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def without_tf32() -> Iterator[None]:
    """cuDNN uses TF32 unless told not to, and torch's other products only when asked. Also a decorator."""
    cudnn: Any = torch.backends.cudnn
    # Since torch 2.9, reading the older switch fails in a program that has set the newer ones.
    owners, switch, off = (
        ([cudnn.conv, cudnn.rnn], "fp32_precision", "ieee")
        if hasattr(cudnn, "conv")
        else ([cudnn], "allow_tf32", False)
    )
    before = [getattr(owner, switch) for owner in owners]
    try:
        for owner in owners:
            setattr(owner, switch, off)
        yield
    finally:
        for owner, value in zip(owners, before, strict=True):
            setattr(owner, switch, value)
