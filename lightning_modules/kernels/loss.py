"""The output layer and its cross-entropy in chunks, so that all the logits never exist at once."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from lightning_modules.kernels.changes import unpatched
from lightning_modules.kernels.products import Linear, add_outer_sum_, product, zero_gradient

# Logits per chunk: on a CPU they stay in the cache, and a GPU wants few, large products.
_CPU_LOGITS = 1 << 18
_GPU_LOGITS = 1 << 26
_ENOUGH_ROWS = 256


def _chunks(features: Tensor, words: int) -> Iterator[slice]:
    # Every chunk passes over the whole weight, so it should hold about as many numbers as that.
    fewest = min(features.shape[1], _ENOUGH_ROWS)
    rows = max(fewest, (_CPU_LOGITS if features.is_cpu else _GPU_LOGITS) // words // 32 * 32)
    return (slice(begin, begin + rows) for begin in range(0, len(features), rows))


class _SummedLoss(torch.autograd.Function):
    """Forms each chunk's gradients while its logits are at hand; the backward pass only scales them."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
        grad_features = torch.empty_like(features)
        grad_weight, grad_bias = zero_gradient(weight), torch.zeros_like(bias)
        loss = features.new_zeros(())
        minus_one = features.new_full((len(targets), 1), -1.0)
        for rows in _chunks(features, len(weight)):
            logits = product(features[rows], weight.T, bias)
            probs = logits.softmax(-1)
            # The normaliser is read off the largest probability, which cannot underflow.
            normalisers = logits.amax(1) - probs.amax(1).log()
            loss += (normalisers - logits.gather(1, targets[rows, None])[:, 0]).sum()
            grad_logits = probs.scatter_add_(1, targets[rows, None], minus_one[rows])
            grad_features[rows] = product(grad_logits, weight)
            add_outer_sum_(grad_weight, grad_logits, features[rows])
            grad_bias += grad_logits.sum(0)
        ctx.save_for_backward(grad_features, grad_weight, grad_bias)
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *(saved * grad for saved in ctx.saved_tensors), None


def summed_loss(output: nn.Linear, features: Tensor, targets: Tensor) -> Tensor:
    """The negative log-likelihood of targets [n] given features [n, R], summed."""
    if type(output) is not Linear or output.bias is None or not unpatched(output):
        return nn.functional.cross_entropy(output(features), targets, reduction="sum")
    with torch.autocast(features.device.type, enabled=False):
        return _SummedLoss.apply(features.to(output.weight.dtype), output.weight, output.bias, targets)
