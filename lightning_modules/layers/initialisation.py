"""Initial weights: the papers' schemes, and one under which narrow networks start to learn at once."""

from typing import Literal

import torch
from torch import nn

from lightning_modules.bahdanau import AdditiveAttention
from lightning_modules.layers.gated import GatedUnit

Scheme = Literal["uniform", "orthogonal", "fan-in", "pytorch"]


@torch.no_grad()
def initialise(network: nn.Module, scheme: Scheme, scale: float) -> None:
    """
    uniform     every parameter U(-scale, scale): Sutskever et al., Show and Tell
    orthogonal  recurrent matrices orthogonal, the rest N(0, scale^2), biases zero: Cho, Bahdanau et al.
    fan-in      embeddings N(0, 1), matrices N(0, scale^2 / inputs), biases zero, forget gates' 1
    pytorch     as PyTorch's layers initialise themselves
    """
    if scheme == "pytorch":
        return
    for module in network.modules():
        for parameter in module.parameters(recurse=False):
            if scheme == "uniform":
                parameter.uniform_(-scale, scale)
            elif parameter.dim() == 1:
                parameter.zero_()
            elif scheme == "orthogonal":
                parameter.normal_(0, scale)
            else:
                parameter.normal_(
                    0, 1 if isinstance(module, nn.Embedding) else scale / parameter.shape[1] ** 0.5
                )
    if scheme != "uniform":
        for module in network.modules():
            _special_cases(module, scheme, scale)


def _special_cases(module: nn.Module, scheme: Scheme, scale: float) -> None:
    if isinstance(module, GatedUnit):
        for matrix in module.recurrent.chunk(3):
            nn.init.orthogonal_(matrix)
    elif isinstance(module, AdditiveAttention) and scheme == "orthogonal":
        module.query.weight.normal_(0, scale / 10)
        module.key.weight.normal_(0, scale / 10)
    elif isinstance(module, AdditiveAttention):
        module.score.normal_(0, scale / len(module.score) ** 0.5)
    elif isinstance(module, nn.LSTM) and scheme == "fan-in":
        for layer in range(module.num_layers):
            getattr(module, f"bias_ih_l{layer}").chunk(4)[1].fill_(1.0)
