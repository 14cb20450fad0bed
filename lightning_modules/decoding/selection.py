"""The search's top-k, over all continuations of a sentence's beam."""

import torch
from torch import Tensor

_BLOCK = 16


def best_continuations(log_probs: Tensor, prefixes: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The best `count` of prefixes [B, K] + log_probs [B, K, V], as their totals, parents and tokens.

    topk is slow, so it sees only each block's maximum and then the `count` best blocks, which must hold
    the `count` best words.
    """
    batch, beam, words = log_probs.shape
    if words < 4 * _BLOCK * count // beam or words < 4 * _BLOCK:
        totals, flat = (log_probs + prefixes[..., None]).flatten(1).topk(min(count, beam * words))
        return totals, flat // words, flat % words
    if words % _BLOCK:
        log_probs = torch.nn.functional.pad(log_probs, (0, -words % _BLOCK), value=-torch.inf)
    blocks = log_probs.unflatten(2, (_BLOCK, -1))  # a block is a column, whose maximum vectorises
    columns = blocks.shape[-1]
    chosen = (blocks.amax(2) + prefixes[..., None]).flatten(1).topk(count, sorted=False).indices
    parents = chosen // columns  # [B, count]
    tokens = (chosen % columns)[..., None] + columns * torch.arange(_BLOCK, device=chosen.device)
    flat = (parents[..., None] * (columns * _BLOCK) + tokens).flatten(1)
    candidates = log_probs.flatten(1).gather(1, flat).view(batch, count, _BLOCK)
    totals, best = (candidates + prefixes.gather(1, parents)[..., None]).flatten(1).topk(count)
    # The padding's words are picked only at -inf, but they must still be valid inputs.
    return totals, parents.gather(1, best // _BLOCK), tokens.flatten(1).gather(1, best).clamp_max(words - 1)
