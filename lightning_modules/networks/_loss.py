"""The output layer and its cross-entropy in chunks, so that all the logits never exist at once."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

# Logits per chunk: on a CPU they stay in the cache, and a GPU wants few, large products.
_CPU_LOGITS = 1 << 19
_GPU_LOGITS = 1 << 26
_FEWEST_ROWS = 256


def _chunks(features: Tensor, words: int) -> Iterator[slice]:
    rows = max(_FEWEST_ROWS, (_GPU_LOGITS if features.is_cuda else _CPU_LOGITS) // words)
    return (slice(begin, begin + rows) for begin in range(0, len(features), rows))


def target_log_probs(output: nn.Linear, features: Tensor, targets: Tensor) -> Tensor:
    """features [n, R], targets [n] -> each target's log-probability [n]."""
    chunks = [
        output(features[rows]).log_softmax(-1).gather(1, targets[rows, None])[:, 0]
        for rows in _chunks(features, output.out_features)
    ]
    return torch.cat(chunks)


class _SummedLoss(torch.autograd.Function):
    """Forms each chunk's gradients while its logits are at hand; the backward pass only scales them."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
        grad_features = torch.empty_like(features)
        grad_weight, grad_bias = torch.zeros_like(weight), torch.zeros_like(bias)
        loss = features.new_zeros(())
        minus_one = features.new_full((len(targets), 1), -1.0)
        for rows in _chunks(features, len(weight)):
            log_probs = torch.addmm(bias, features[rows], weight.T).log_softmax(-1)
            loss -= log_probs.gather(1, targets[rows, None]).sum()
            grad_logits = log_probs.exp_().scatter_add_(1, targets[rows, None], minus_one[rows])
            torch.mm(grad_logits, weight, out=grad_features[rows])
            grad_weight.addmm_(grad_logits.T, features[rows])
            grad_bias += grad_logits.sum(0)
        ctx.save_for_backward(grad_features, grad_weight, grad_bias)
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *(saved * grad for saved in ctx.saved_tensors), None


def summed_loss(output: nn.Linear, features: Tensor, targets: Tensor) -> Tensor:
    """The negative log-likelihood of targets [n] given features [n, R], summed."""
    with torch.autocast(features.device.type, enabled=False):
        return _SummedLoss.apply(features.to(output.weight.dtype), output.weight, output.bias, targets)
