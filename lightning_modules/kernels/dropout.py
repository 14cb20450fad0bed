"""Dropout whose mask costs a CPU one random draw for every four units."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """The probability is rounded to a multiple of 2^-16."""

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
