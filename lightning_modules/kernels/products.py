"""Matrix products, through oneDNN on the processors where that beats torch's default.

torch multiplies with MKL, which leaves AVX-512 unused on AMD's processors and so runs at under half of
oneDNN's speed there. The choice follows the processor and never a timing, so that runs repeat exactly.

Under a CPU's bfloat16 autocast, only the factors of large products are rounded, and results are float32.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

_FEWEST_MULTIPLICATIONS = 2_000_000  # below this, the call costs more than it saves
_FEWEST_TO_ROUND = 8_000_000  # multiplications; an estimate of where bfloat16 repays its conversions
_ROW_STEP = 32  # oneDNN generates code for every new shape, so row counts are rounded up

MKL_IS_SLOW = (
    torch.backends.cpu.get_cpu_capability() == "AVX512"
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    and hasattr(torch.cpu, "get_capabilities")
    and torch.cpu.get_capabilities()["sse4a"]  # which only AMD's have
)


def rounding(weight: Tensor) -> bool:
    """Whether autocast asks for this weight's products in bfloat16, on a CPU."""
    asked = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    return asked and weight.is_cpu and weight.dtype == torch.float32


def factor(matrix: Tensor, rows: int, rounded: bool) -> Tensor:
    """`matrix` as the right factor of products with `rows` rows. Its type decides their precision."""
    return matrix.bfloat16() if rounded and rows * matrix.numel() >= _FEWEST_TO_ROUND else matrix


def _suits(left: Tensor, right: Tensor) -> bool:
    return (
        MKL_IS_SLOW
        and left.is_cpu
        and left.dtype == right.dtype == torch.float32
        and left.numel() * right.shape[-1] >= _FEWEST_MULTIPLICATIONS
    )


def _whole_steps(matrix: Tensor) -> Tensor:
    missing = -len(matrix) % _ROW_STEP
    return torch.cat([matrix, matrix.new_zeros(missing, matrix.shape[1])]) if missing else matrix


def _onednn(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    # With other strides than these two, oneDNN falls back to unvectorised code.
    weight = right.T if right.is_contiguous() else right.T.contiguous()
    return torch.ops.mkldnn._linear_pointwise(left, weight, bias, "none", [], "")


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left [m, k] @ right [k, n] + bias [n]. Only `linear` is for autograd to follow."""
    if left.dtype != right.dtype:
        result = torch.mm(left.to(right.dtype), right).to(left.dtype)
        return result if bias is None else result.add_(bias)
    if _suits(left, right):
        return _onednn(_whole_steps(left), right, bias)[: len(left)]
    return torch.mm(left, right) if bias is None else torch.addmm(bias, left, right)


def add_product_(total: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """total += left @ right, for matrices or a short stack of them."""
    if left.dtype != right.dtype:
        return total.add_(left.to(right.dtype) @ right)
    if left.dim() == 2:
        return total.add_(product(left, right)) if _suits(left, right) else total.addmm_(left, right)
    if not (MKL_IS_SLOW and _suits(left[0], right)):
        return total.baddbmm_(left, right)
    for index in range(len(total)):
        total[index].add_(product(left[index], right[index]))
    return total


def outer_sum(left: Tensor, right: Tensor, rounded: bool) -> Tensor:
    """left [rows, m], right [rows, n] -> left.T @ right: a weight's gradient."""
    right = factor(right, left.shape[1], rounded)
    if left.dtype != right.dtype:
        return product(left.T, right)
    if not _suits(left, right):
        return left.T @ right
    left, right = _whole_steps(left), _whole_steps(right)
    # oneDNN copies its first factor into row order, so that should be the smaller.
    return _onednn(left.T, right) if left.shape[1] <= right.shape[1] else _onednn(right.T, left).T


def zero_gradient(weight: Tensor) -> Tensor:
    """A total for `add_outer_sum_` of a tall weight, in the memory order in which its terms will come."""
    return weight.new_zeros(weight.T.shape).T if MKL_IS_SLOW and weight.is_cpu else torch.zeros_like(weight)


def add_outer_sum_(total: Tensor, left: Tensor, right: Tensor, rounded: bool) -> Tensor:
    if rounded or _suits(left, right):
        return total.add_(outer_sum(left, right, rounded))
    return total.addmm_(left.T, right)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None, rounded: bool) -> Tensor:
        weight, ctx.rounded = factor(weight, len(rows), rounded), rounded
        ctx.save_for_backward(rows, weight)
        return product(rows, weight.T, bias).detach()  # autograd bars in-place changes to a view made here

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        return (
            product(grad, weight) if ctx.needs_input_grad[0] else None,
            outer_sum(grad, rows, ctx.rounded),
            grad.sum(0) if ctx.needs_input_grad[2] else None,
            None,
        )


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    rounded = rounding(weight)
    if not rounded and not (MKL_IS_SLOW and _suits(inputs, weight.T)):
        return nn.functional.linear(inputs, weight, bias)
    rows = inputs.reshape(-1, inputs.shape[-1])
    if rounded:
        with torch.autocast("cpu", enabled=False):
            outputs = _Linear.apply(rows.float(), weight, bias, True)
    elif torch.is_grad_enabled():
        outputs = _Linear.apply(rows, weight, bias, False)
    else:
        outputs = product(rows, weight.T, bias)
    return outputs.view(*inputs.shape[:-1], len(weight))


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def tanh_(values: Tensor) -> Tensor:
    """In place. Where MKL is slow, its tanh takes ten times as long as a sigmoid."""
    if MKL_IS_SLOW and values.is_cpu and values.dtype == torch.float32 and not values.requires_grad:
        return values.add_(values).sigmoid_().add_(values).sub_(1)
    return values.tanh_()
