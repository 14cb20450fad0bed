"""What a network's code computes on one fixed input. A change of behaviour moves it, and a refactor does not.

Model folders and jobs store these numbers, so the input must never change.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from datamodules.tokens import BOS
from lightning_modules.decoding.search import SearchOptions, beam_search
from lightning_modules.layers.network import Network, fixed_source
from lightning_modules.precision import in_float32
from lightning_modules.settings import narrowed
from lightning_modules.systems import system_named

_LENGTHS = [20, 3]  # of the sources
_STEPS, _WORDS = 4, 4  # of which the log-probabilities are kept
_WIDTH = 8


@in_float32()
@torch.no_grad()
def log_probabilities(network: Network, sizes: Sequence[int]) -> list[float]:
    """Of a plain network on the CPU, in evaluation mode. `sizes` are its first arguments."""
    lengths, words = torch.tensor(_LENGTHS), sizes[-1]
    state, tokens = network.start(fixed_source(network, sizes[0], lengths), lengths), torch.tensor([BOS, BOS])
    kept = []
    for step in range(_STEPS):
        log_probs, state, _ = network.step(tokens, state)
        kept.append(log_probs[:, -_WORDS:])
        tokens = (lengths + step + 1) % words
    return torch.cat(kept).nan_to_num().flatten().tolist()


def probe(system: str, shape: Mapping[str, Any]) -> dict[str, list[float]]:
    """Those numbers and one search, for a small network whose weights depend on their names alone."""
    kind = system_named(system)
    sizes = [2 * _WIDTH] * (1 if kind.task == "reverse-copy" else 2)
    with torch.random.fork_rng(devices=[]):
        network = kind.network(*sizes, narrowed(kind.settings(**shape), _WIDTH)).double().eval()
    for name, weight in network.named_parameters():
        random = np.random.RandomState(zlib.crc32(name.encode()))
        weight.detach().copy_(torch.from_numpy(random.uniform(-0.7, 0.7, weight.shape)))
    lengths, options = torch.tensor(_LENGTHS), SearchOptions(3, nbest=3, alpha=0.7)
    found = beam_search(
        network, fixed_source(network, sizes[0], lengths), lengths, torch.tensor([6, 6]), options
    )
    search = [number for listed in found for one in listed for number in (one.score, *one.tokens)]
    return {"network": log_probabilities(network, sizes), "search": search}
