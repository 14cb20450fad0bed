"""Exposure bias on real text: does a model write worse after its own words than after the reference's?

Within a sentence that cannot be measured, since the model's own words may be a good paraphrase that the rest
of the reference no longer fits. So the prefix is made of other, unrelated sentences.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from datamodules.batching.batch import padded
from datamodules.tokens import EOS
from lightning_modules.layers.network import Network
from lightning_modules.precision import without_tf32
from lightning_modules.stored.translator import TranslationPipeline
from reproductions.jobs import files
from reproductions.jobs.job import JobContext
from reproductions.scoring.evidence import score_of
from reproductions.tasks.translation.scoring import read_items

_RUNS_AT_ONCE = 16


def perplexity(context: JobContext) -> dict[str, Any]:
    """Of each reference, as the last of a run of joined sentences."""
    pipeline = TranslationPipeline(*files.model_folders(context.inputs), device=context.device)
    items, settings = read_items(context.inputs), context.settings["exposure"]
    references, earlier = items.references[0], settings["joined"] - 1
    outputs = files.stored_lines(context.inputs["output"] / files.HYPOTHESES)
    sources = zip(preceding(items.sources, earlier), items.sources, strict=True)
    prefixes = preceding(outputs if settings["own_prefix"] else references, earlier)
    counts = ending_losses(
        pipeline.networks[0],
        pipeline.encode([f"{before} {source}" for before, source in sources]),
        [pipeline.target.encode(prefix) for prefix in prefixes],
        [[*pipeline.target.encode(reference), EOS] for reference in references],
    )
    files.write_statistics(context.folder, {"perplexity": counts})
    return {"scores": {"perplexity": float(score_of(counts.sum(0), "perplexity"))}}


def preceding(lines: Sequence[str], count: int) -> list[str]:
    """For each line, the `count` lines before it, joined. The last lines come before the first."""
    return [
        " ".join(lines[place % len(lines)] for place in range(line - count, line))
        for line in range(len(lines))
    ]


@without_tf32()
@torch.inference_mode()
def ending_losses(
    network: Network, sources: list[list[int]], prefixes: list[list[int]], endings: list[list[int]]
) -> np.ndarray:
    """[N, 2]: the negative log-probability of each ending after its prefix, and its number of tokens."""
    device, counts = network.output.weight.device, []
    for begin in range(0, len(sources), _RUNS_AT_ONCE):
        batch = slice(begin, begin + _RUNS_AT_ONCE)
        runs = list(zip(prefixes[batch], endings[batch], strict=True))
        source, lengths = map(torch.from_numpy, padded(sources[batch]))
        target = torch.from_numpy(padded([prefix + ending for prefix, ending in runs])[0]).to(device)
        log_probs = network(source.to(device), lengths, target)  # [B, T, V]
        chosen = log_probs.gather(2, target[..., None])[..., 0].cpu()  # [B, T]
        for row, (prefix, ending) in zip(chosen, runs, strict=True):
            counts.append((-row[len(prefix) :][: len(ending)].sum().item(), len(ending)))
    return np.array(counts)
