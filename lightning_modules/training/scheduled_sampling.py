"""Scheduled sampling (Bengio, Vinyals, Jaitly and Shazeer, 2015), for any network.

No gradient crosses the choice, so the inputs are drawn first, step by step, and the ordinary
teacher-forced pass then trains on them.
"""

import torch
from torch import Tensor

from datamodules.batching.batch import Batch
from datamodules.tokens import BOS, EOS, PAD
from lightning_modules.layers.network import Network


@torch.no_grad()
def mixed_inputs(network: Network, batch: Batch, truth: float, choice: str) -> Tensor:
    """batch.previous [T, B], where each word stays with probability `truth`, drawn per token."""
    inputs = batch.previous.clone()
    replaced = torch.rand(inputs.shape, device=inputs.device) >= truth
    replaced[0] = False
    if choice == "uniform":
        return torch.where(replaced, torch.randint_like(inputs, EOS + 1, network.output.out_features), inputs)
    state = network.start(batch.source, batch.lengths)
    for position in range(1, len(inputs)):
        features, state, _ = network.advance(inputs[position - 1], state)
        # A CPU reads out only the rows it needs; a GPU would have to wait to learn which they are.
        rows = replaced[position].nonzero()[:, 0] if inputs.is_cpu else slice(None)
        logits = network.output(features[rows]).float()
        logits[:, PAD] = logits[:, BOS] = -torch.inf
        chosen = logits.argmax(-1) if choice == "argmax" else _sample(logits)
        inputs[position, rows] = torch.where(replaced[position, rows], chosen, inputs[position, rows])
    return inputs


def _sample(logits: Tensor) -> Tensor:
    """One uniform draw a row against the cumulative distribution; torch.multinomial draws one per word."""
    cumulative = logits.softmax(-1).cumsum(-1)
    draws = (1 - torch.rand(len(logits), 1, device=logits.device)) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, draws)[:, 0].clamp_max(logits.shape[-1] - 1)
