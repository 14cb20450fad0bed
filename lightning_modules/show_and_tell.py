"""Vinyals, Toshev, Bengio and Erhan (2015), "Show and Tell: A Neural Image Caption Generator".

The projected CNN feature enters the LSTM once: as its input at step -1 (the paper), or as its initial
state. Departure: the cell is the standard one; the paper prints one without biases or the output's tanh.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from lightning_modules.kernels.products import Linear
from lightning_modules.layers.lstm import LstmNetwork, LstmWriter
from lightning_modules.layers.network import State

_LONGEST_CAPTION = 30


class ShowAndTellNetwork(LstmNetwork):
    """The source is CNN features [B, F] or, once `cnn` is attached, pixels [B, 3, height, width]."""

    feature_mean: Tensor
    feature_scale: Tensor

    def __init__(
        self,
        features: int,
        target_words: int,
        *,
        embedding: int = 512,
        hidden: int = 512,
        image_entry: Literal["first-input", "initial-state"] = "first-input",
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.image_entry = image_entry
        self.cnn: nn.Module | None = None
        self.register_buffer("feature_mean", torch.zeros(features))
        self.register_buffer("feature_scale", torch.ones(()))
        self.projection = Linear(features, embedding if image_entry == "first-input" else hidden, bias=False)
        self.writer = LstmWriter(target_words, embedding, hidden, 1, dropout)
        self.output = Linear(hidden, target_words)

    def length_caps(self, lengths: Tensor) -> Tensor:
        return torch.full_like(lengths, _LONGEST_CAPTION)

    def start(self, source: Tensor, lengths: Tensor) -> State:
        features = self.cnn(source) if self.cnn is not None and source.dim() == 4 else source
        features = (features - self.feature_mean) / self.feature_scale
        image = self.projection(features)[None]  # [1, B, E or H]
        if self.image_entry == "initial-state":
            return State((image.tanh(), image))
        return State(self.writer.lstm(self.writer.dropout(image))[1])
