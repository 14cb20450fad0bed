"""The twins of layers/gated.py."""

from typing import Any, cast

import torch
from torch import Tensor

from lightning_modules.kernels.products import linear, tanh_
from lightning_modules.kernels.recurrences import gated_recurrence
from lightning_modules.kernels.stock import stock
from lightning_modules.layers.gated import GatedEncoder, GatedUnit, MaxoutReadout
from lightning_modules.layers.network import reversal


class FastGatedUnit(GatedUnit):
    """Works in place, and makes both gates with one product."""

    def forward(self, x: Tensor, h: Tensor, C_c: Tensor | None = None) -> Tensor:
        drive, split = self.drive(x) if C_c is None else self.drive(x) + C_c, 2 * h.shape[-1]
        z, r = linear(h, self.recurrent[:split]).add_(drive[:, :split]).sigmoid_().chunk(2, -1)
        g = tanh_(linear(r * h, self.recurrent[split:]).add_(drive[:, split:]))
        h, g = h.to(z.dtype), g.to(z.dtype)
        return torch.lerp(g, h, z) if self.z_keeps else torch.lerp(h, g, z)


class FastGatedEncoder(GatedEncoder):
    """Runs both directions as one batched recurrence."""

    def forward(self, words: Tensor, lengths: Tensor) -> list[Tensor]:
        units = cast(list[GatedUnit], list(self.units))
        if not stock(*units) or units[0].z_keeps != units[-1].z_keeps:
            return super().forward(words, lengths)
        width, batch = words.shape[:2]
        order = reversal(lengths.to(words.device, non_blocking=True), width)
        rows = (order * batch + torch.arange(batch, device=words.device)).flatten()

        def flip(sequence: Tensor) -> Tensor:
            return sequence.flatten(0, 1).index_select(0, rows).view(width, batch, -1)

        drives = torch.stack([unit.drive(flip(words) if back else words) for back, unit in enumerate(units)])
        recurrent = torch.stack([unit.recurrent for unit in units])
        first = drives.new_zeros(len(units), batch, self.hidden)
        states = gated_recurrence(drives, first, recurrent, units[0].z_keeps).unbind(0)
        return [flip(direction) if back else direction for back, direction in enumerate(states)]


class PairMaximum(torch.autograd.Function):
    """torch.maximum of two halves, with a backward pass of two multiplications instead of masked fills."""

    @staticmethod
    def forward(ctx: Any, pairs: Tensor) -> Tensor:
        ctx.save_for_backward(pairs)
        return torch.maximum(*pairs.chunk(2, -1))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        left, right = ctx.saved_tensors[0].chunk(2, -1)
        to_left = (left - right).sign_().add_(1).mul_(0.5).mul_(grad)
        return torch.cat([to_left, grad - to_left], -1)


class FastMaxoutReadout(MaxoutReadout):
    def forward(self, *inputs: Tensor) -> Tensor:
        return self.dropout(PairMaximum.apply(self.pairs(torch.cat(inputs, -1))))
