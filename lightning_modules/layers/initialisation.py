"""Initial weights, by the schemes that `Recipe.init` describes."""

import torch
from torch import nn

_NORMS = (nn.LayerNorm, nn.RMSNorm, nn.GroupNorm, nn.BatchNorm1d)


@torch.no_grad()
def initialise(network: nn.Module, scheme: str, scale: float) -> None:
    """Under the Gaussian schemes, a layer with a method `initialise(scheme, scale)` has the last word."""
    if scheme == "pytorch":
        return
    layers = [layer for layer in network.modules() if not isinstance(layer, _NORMS)]
    for layer in layers:
        for name, parameter in layer.named_parameters(recurse=False):
            if scheme == "uniform":
                parameter.uniform_(-scale, scale)
            elif parameter.dim() < 2:
                if "bias" in name:
                    parameter.zero_()
            elif scheme == "orthogonal":
                parameter.normal_(0, scale)
            else:
                parameter.normal_(
                    0, 1 if isinstance(layer, nn.Embedding) else scale / parameter[0].numel() ** 0.5
                )
    if scheme == "uniform":
        return
    for layer in layers:
        if initialise_layer := getattr(layer, "initialise", None):
            initialise_layer(scheme, scale)
        elif isinstance(layer, nn.LSTM | nn.LSTMCell) and scheme == "fan-in":
            for name, bias in layer.named_parameters():
                if name.startswith("bias_ih"):
                    bias.chunk(4)[1].fill_(1.0)  # the forget gates start open
        elif isinstance(layer, nn.LSTM) and scheme == "deep-lstm":
            # Gates near one half shrink a signal about fourfold in each layer, which leaves plain SGD on a
            # plateau. The upper layers' input weights make up for that.
            for name, weight in layer.named_parameters():
                if name.startswith("weight_hh"):
                    weight.mul_(0.7)
                elif name.startswith("weight_ih") and not name.startswith("weight_ih_l0"):
                    weight.mul_(3)
