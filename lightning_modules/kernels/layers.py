"""Fast subclasses of the layers."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from lightning_modules.kernels.changes import unchanged
from lightning_modules.kernels.products import Linear, linear, tanh_
from lightning_modules.kernels.recurrences import gated_recurrence
from lightning_modules.layers.gated import GatedEncoder, GatedUnit, MaxoutReadout
from lightning_modules.layers.lstm import Lstm, LstmState
from lightning_modules.layers.network import reversal, to_device

# Each stretch of an LSTM costs a kernel call, which only repays itself on a CPU and for a few lengths.
_MOST_STRETCHES = 4


class Dropout(nn.Dropout):
    """Its mask costs a CPU one random draw for four units. The probability is a multiple of 2^-16."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return input
        if not input.is_cpu or self.p == 1:
            return super().forward(input)
        dropped = min(round(self.p * 2**16), 2**16 - 1)
        bits = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: input.numel()].view(input.shape).float()
        mask = draws.ge_(dropped - 2**15).mul_(2**16 / (2**16 - dropped))
        return input * mask.to(input.dtype)


class FastLstm(Lstm):
    def last_state(self, inputs: Tensor, lengths: Tensor) -> LstmState:
        """Packing bars the fused CPU kernel, so a batch of few lengths is read in unpacked stretches."""
        ends = lengths.unique().tolist()
        if len(ends) > 1 and (not inputs.is_cpu or self.bidirectional or len(ends) > _MOST_STRETCHES):
            return super().last_state(inputs, lengths)
        h, c = self(inputs[: ends[0]])[1]
        for begin, end in zip(ends, ends[1:], strict=False):
            rows = torch.nonzero(lengths >= end)[:, 0]
            later = self(inputs[begin:end].index_select(1, rows), (h[:, rows], c[:, rows]))[1]
            h, c = h.index_copy(1, rows, later[0]), c.index_copy(1, rows, later[1])
        return h, c


class FastGatedUnit(GatedUnit):
    """Works in place, and makes both gates with one product."""

    def forward(self, x: Tensor, h: Tensor, C_c: Tensor | None = None) -> Tensor:
        drive = self.drive(x) if C_c is None else self.drive(x) + C_c  # [N, 3H]
        split = 2 * h.shape[-1]
        z, r = linear(h, self.recurrent[:split]).add_(drive[:, :split]).sigmoid_().chunk(2, -1)
        g = tanh_(linear(r * h, self.recurrent[split:]).add_(drive[:, split:]))
        h, g = h.to(z.dtype), g.to(z.dtype)
        return torch.lerp(g, h, z) if self.z_keeps else torch.lerp(h, g, z)


class FastGatedEncoder(GatedEncoder):
    """Runs both directions as one batched recurrence."""

    def forward(self, words: Tensor, lengths: Tensor) -> list[Tensor]:
        units = cast(list[GatedUnit], list(self.units))
        if not unchanged(*units) or units[0].z_keeps != units[-1].z_keeps:
            return super().forward(words, lengths)
        width, batch = words.shape[:2]
        order = reversal(to_device(lengths, words.device), width)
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


FAST_LAYERS: dict[type, type] = {
    nn.Linear: Linear,
    nn.Dropout: Dropout,
    Lstm: FastLstm,
    GatedUnit: FastGatedUnit,
    GatedEncoder: FastGatedEncoder,
    MaxoutReadout: FastMaxoutReadout,
}
