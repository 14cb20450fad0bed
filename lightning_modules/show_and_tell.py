"""Vinyals, Toshev, Bengio and Erhan (2015), "Show and Tell: A Neural Image Caption Generator".

    x_{-1} = CNN(I),  x_t = W_e S_t,  p_{t+1} = softmax(W LSTM(x_t))

The image enters the LSTM once: as its input at step -1 (the paper), or as its initial state.
Departure: the cell is the standard one; the paper prints one without biases or the output's tanh.
"""

import torch
from torch import Tensor, nn

from lightning_modules.kernels.networks import LstmKernel
from lightning_modules.layers.lstm import LstmDecoder
from lightning_modules.layers.network import Network, State
from lightning_modules.settings import ShowAndTellSettings
from lightning_modules.systems import on_first_use

_LOWEST_CAP = 30  # tokens of a caption


class ShowAndTellNetwork(Network):
    """The source is CNN features [B, F] or, once `cnn` is attached, pixels [B, 3, height, width]."""

    feature_mean: Tensor
    feature_scale: Tensor

    def __init__(self, features: int, target_words: int, settings: ShowAndTellSettings) -> None:
        super().__init__()
        E, H = settings.embedding, settings.hidden
        self.image_entry = settings.image_entry
        self.cnn: nn.Module | None = None
        self.register_buffer("feature_mean", torch.zeros(features))
        self.register_buffer("feature_scale", torch.ones(()))
        self.projection = nn.Linear(features, E if self.image_entry == "first-input" else H, bias=False)
        self.writer = LstmDecoder(target_words, E, H, 1, settings.dropout)  # W_e and the LSTM
        self.output = nn.Linear(H, target_words)  # W

    def start(self, source: Tensor, lengths: Tensor) -> State:
        features = self.cnn(source) if self.cnn is not None and source.dim() == 4 else source  # [B, F]
        x = self.projection((features - self.feature_mean) / self.feature_scale)[None]  # [1, B, E or H]
        if self.image_entry == "initial-state":
            return State((x.tanh(), x))
        _, (m, c) = self.writer.lstm(self.writer.dropout(x))
        return State((m, c))

    def advance(self, tokens: Tensor, state: State) -> tuple[Tensor, State, Tensor | None]:
        top, (m, c) = self.writer(tokens[None], state.hypotheses)  # top [1, N, H]
        return top[0], State((m, c)), None

    def length_caps(self, lengths: Tensor) -> Tensor:
        """An image counts as one token, so `length_ratio` is the length of a long training caption."""
        return super().length_caps(torch.ones_like(lengths)).clamp_min(_LOWEST_CAP)


def _lightning_module() -> type:
    from lightning_modules.training.base import CaptionModule

    class ShowAndTell(CaptionModule):
        """The captioner of Vinyals et al. (2015), over CNN features of width `features`."""

        network_type = ShowAndTellNetwork
        settings_type = ShowAndTellSettings

    return ShowAndTell


class FastShowAndTellNetwork(LstmKernel, ShowAndTellNetwork):
    """Computes the same, faster. It is used only if it agrees with the code above."""


__getattr__ = on_first_use("ShowAndTell", _lightning_module)  # translating needs no Lightning
