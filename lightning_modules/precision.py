"""Which arithmetic trains a model, and whole float32 for all that scores one. Plans need no torch here."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from datamodules.errors import DataError

Precision = Literal["auto", "32", "tf32", "bf16-mixed", "16-mixed"]

_CPU_INFO = Path("/proc/cpuinfo")


def cpu_has_bfloat16() -> bool:
    """Whether this processor multiplies bfloat16 itself. Only Linux tells without torch."""
    return _CPU_INFO.exists() and not {"avx512_bf16", "amx_bf16"}.isdisjoint(_CPU_INFO.read_text().split())


def resolve_precision(asked: Precision, on_gpu: bool) -> Precision:
    """What trains on this machine when `asked` is set. It is never "auto"."""
    if on_gpu:
        # TF32 also speeds up the recurrent layers, which bf16-mixed leaves in float32 on a GPU.
        return "tf32" if asked == "auto" else asked
    if asked == "16-mixed":
        raise DataError("The precision 16-mixed needs a GPU. On a CPU, use auto or 32.")
    if asked == "bf16-mixed" and not cpu_has_bfloat16():
        raise DataError("The precision bf16-mixed needs a CPU with AVX512-BF16 or AMX. Use auto or 32 here.")
    if asked == "auto":
        return "bf16-mixed" if cpu_has_bfloat16() else "32"
    return "32" if asked == "tf32" else asked


def set_up_precision(asked: Precision, on_gpu: bool) -> Any:
    """Sets this process's TF32 switches, and returns the `precision` for its Trainer."""
    import torch

    precision = resolve_precision(asked, on_gpu)
    if precision == "bf16-mixed" and on_gpu and not torch.cuda.is_bf16_supported(including_emulation=False):
        card = torch.cuda.get_device_name()
        raise DataError(
            f"The {card} only emulates bfloat16, which is slow. Use the precision auto or 16-mixed."
        )
    if on_gpu:
        # cuDNN's recurrent layers use TF32 unless told not to.
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision != "32"
    return "32-true" if precision in ("32", "tf32") else precision


@contextmanager
def in_float32() -> Iterator[None]:
    """Turns autocast and TF32 off, and then restores them. Also a decorator."""
    import torch

    backends: Any = torch.backends
    owners = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul]
    before = [owner.fp32_precision for owner in owners]
    try:
        for owner in owners:
            owner.fp32_precision = "ieee"
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            yield
    finally:
        for owner, value in zip(owners, before, strict=True):
            owner.fp32_precision = value
