"""The gated unit of Cho et al. (2014), an encoder made of it, and the maxout readout.

    z = sigmoid(W_z x + U_z h),  r = sigmoid(W_r x + U_r h),  g = tanh(W x + U (r * h))
    h' = z * h + (1 - z) * g     in Cho et al.   (z_keeps)
    h' = (1 - z) * h + z * g     in Bahdanau et al.

The reset acts before the recurrent product, so this is not nn.GRU. An input's products with W_z, W_r
and W, side by side and with the biases, are called its drive.
"""

import torch
from torch import Tensor, nn

from datamodules.tokens import BOS
from lightning_modules.layers.network import reversal, to_device


class GatedUnit(nn.Module):
    def __init__(self, inputs: int, hidden: int, z_keeps: bool) -> None:
        super().__init__()
        self.z_keeps = z_keeps
        self.drive = nn.Linear(inputs, 3 * hidden)  # W_z, W_r, W
        self.recurrent = nn.Parameter(torch.empty(3 * hidden, hidden))  # U_z, U_r, U
        nn.init.uniform_(self.recurrent, -(hidden**-0.5), hidden**-0.5)

    def initialise(self, scheme: str, scale: float) -> None:
        for U in self.recurrent.chunk(3):
            nn.init.orthogonal_(U)

    def forward(self, x: Tensor, h: Tensor, C_c: Tensor | None = None) -> Tensor:
        """x [N, E], h [N, H] -> h' [N, H]. A decoder adds its context's drive, C_c [N, 3H], to x's."""
        W_z_x, W_r_x, W_x = (self.drive(x) if C_c is None else self.drive(x) + C_c).chunk(3, -1)
        U_z, U_r, U = self.recurrent.chunk(3)
        h = h.to(U.dtype)  # autocast rounds the products, but not the state
        z = torch.sigmoid(W_z_x + h @ U_z.T)
        r = torch.sigmoid(W_r_x + h @ U_r.T)
        g = torch.tanh(W_x + (r * h) @ U.T)
        return z * h + (1 - z) * g if self.z_keeps else (1 - z) * h + z * g


class GatedEncoder(nn.Module):
    """One gated unit, or two that read in opposite directions, from a zero state."""

    def __init__(self, inputs: int, hidden: int, directions: int, z_keeps: bool) -> None:
        super().__init__()
        self.hidden = hidden
        self.units = nn.ModuleList(GatedUnit(inputs, hidden, z_keeps) for _ in range(directions))

    def forward(self, words: Tensor, lengths: Tensor) -> list[Tensor]:
        """words [S, B, E] -> each direction's states [S, B, H], in the order of the words.

        Both directions meet the padding last, so neither needs a mask.
        """
        order = reversal(to_device(lengths, words.device), len(words))[..., None]
        forward, *backward = self.units
        return [self._read(forward, words)] + [
            self._read(unit, words.take_along_dim(order, 0)).take_along_dim(order, 0) for unit in backward
        ]

    def _read(self, unit: nn.Module, words: Tensor) -> Tensor:
        states = [words.new_zeros(words.shape[1], self.hidden)]
        for x in words:
            states.append(unit(x, states[-1]))
        return torch.stack(states[1:])


class MaxoutReadout(nn.Module):
    """t = pairwise maximum of (U_o s + V_o e(y) + C_o c). Unit j pools rows j and j + units."""

    def __init__(self, inputs: int, units: int, dropout: float) -> None:
        super().__init__()
        self.pairs = nn.Linear(inputs, 2 * units)  # U_o, V_o, C_o
        self.dropout = nn.Dropout(dropout)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.dropout(torch.maximum(*self.pairs(torch.cat(inputs, -1)).chunk(2, -1)))


def embed_previous(embedding: nn.Embedding, tokens: Tensor) -> Tensor:
    """Both papers have no start word: the term of the word before the first is zero."""
    return embedding(tokens) * (tokens != BOS)[..., None].to(embedding.weight.dtype)
