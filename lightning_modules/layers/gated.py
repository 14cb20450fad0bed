"""The gated unit of Cho et al. (2014), its reader, and the maxout readout.

    z = sigmoid(W_z x + U_z h),  r = sigmoid(W_r x + U_r h),  g = tanh(W x + U (r * h))
    h' = z * h + (1 - z) * g     in Cho et al.   (z_keeps)
    h' = (1 - z) * h + z * g     in Bahdanau et al.

The reset acts before the recurrent product, so this is not nn.GRU. An input's products with W_z, W_r
and W, side by side and with the biases, are called its drive.
"""

import torch
from torch import Tensor, nn

from datamodules.tokens import BOS
from lightning_modules.kernels.dropout import Dropout
from lightning_modules.kernels.products import Linear, linear, tanh_
from lightning_modules.kernels.recurrences import gated_recurrence
from lightning_modules.layers.network import reversal


class GatedUnit(nn.Module):
    def __init__(self, inputs: int, hidden: int, z_keeps: bool) -> None:
        super().__init__()
        self.z_keeps = z_keeps
        self.drive = Linear(inputs, 3 * hidden)  # W_z, W_r, W
        self.recurrent = nn.Parameter(torch.empty(3 * hidden, hidden))  # U_z, U_r, U
        nn.init.uniform_(self.recurrent, -(hidden**-0.5), hidden**-0.5)

    def step(self, drive: Tensor, state: Tensor) -> Tensor:
        """drive [N, 3H], state [N, H] -> the next state."""
        split = 2 * state.shape[-1]
        update, reset = linear(state, self.recurrent[:split]).add_(drive[:, :split]).sigmoid_().chunk(2, -1)
        candidate = tanh_(linear(reset * state, self.recurrent[split:]).add_(drive[:, split:]))
        kept, taken = (candidate, state) if self.z_keeps else (state, candidate)
        return torch.lerp(kept.to(update.dtype), taken.to(update.dtype), update)

    def forward(self, drives: Tensor, first: Tensor) -> Tensor:
        """drives [T, B, 3H], first [B, H] -> the state after each step [T, B, H]."""
        return gated_recurrence(drives[None], first[None], self.recurrent[None], self.z_keeps)[0]


class GatedReader(nn.Module):
    """One gated unit, or two that read in opposite directions, from a zero state."""

    def __init__(self, inputs: int, hidden: int, directions: int, z_keeps: bool) -> None:
        super().__init__()
        self.z_keeps = z_keeps
        self.units = nn.ModuleList(GatedUnit(inputs, hidden, z_keeps) for _ in range(directions))

    def forward(self, words: Tensor, lengths: Tensor) -> list[Tensor]:
        """words [S, B, E] -> each direction's states [S, B, H], in the order of the words.

        Both directions meet the padding last, so neither needs a mask, and they run as one batched product.
        """
        units = [unit for unit in self.units if isinstance(unit, GatedUnit)]
        width, batch = words.shape[:2]
        order = reversal(lengths.to(words.device, non_blocking=True), width)
        rows = (order * batch + torch.arange(batch, device=words.device)).flatten()

        def flip(sequence: Tensor) -> Tensor:
            return sequence.flatten(0, 1).index_select(0, rows).view(width, batch, -1)

        drives = torch.stack([unit.drive(flip(words) if back else words) for back, unit in enumerate(units)])
        recurrent = torch.stack([unit.recurrent for unit in units])
        first = drives.new_zeros(len(units), batch, recurrent.shape[-1])
        states = gated_recurrence(drives, first, recurrent, self.z_keeps).unbind(0)
        return [flip(direction) if back else direction for back, direction in enumerate(states)]


class _PairMaximum(torch.autograd.Function):
    """torch.maximum of two halves, with a backward pass of two multiplications instead of masked fills."""

    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, pairs: Tensor) -> Tensor:
        ctx.save_for_backward(pairs)
        return torch.maximum(*pairs.chunk(2, -1))

    @staticmethod
    def backward(ctx: torch.autograd.function.FunctionCtx, grad: Tensor) -> Tensor:  # type: ignore[override]
        left, right = ctx.saved_tensors[0].chunk(2, -1)  # type: ignore[attr-defined]
        to_left = (left - right).sign_().add_(1).mul_(0.5).mul_(grad)
        return torch.cat([to_left, grad - to_left], -1)


class MaxoutReadout(nn.Module):
    """t = pairwise maximum of (U_o s + V_o e(y) + C_o c). Unit j pools rows j and j + units."""

    def __init__(self, inputs: int, units: int, dropout: float) -> None:
        super().__init__()
        self.pairs = Linear(inputs, 2 * units)
        self.dropout = Dropout(dropout)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.dropout(_PairMaximum.apply(self.pairs(torch.cat(inputs, -1))))

    def context_term(self, context: Tensor) -> Tensor:
        """C_o c, where c is the last of the inputs."""
        return linear(context, self.pairs.weight[:, -context.shape[-1] :])

    def with_context_term(self, term: Tensor, *others: Tensor) -> Tensor:
        joined = torch.cat(others, -1)
        pairs = linear(joined, self.pairs.weight[:, : joined.shape[-1]], self.pairs.bias)
        return self.dropout(_PairMaximum.apply(pairs.add_(term)))


def embed_previous(embedding: nn.Embedding, tokens: Tensor) -> Tensor:
    """Both papers have no start word: the term of the word before the first is zero."""
    return embedding(tokens) * (tokens != BOS)[..., None].to(embedding.weight.dtype)
