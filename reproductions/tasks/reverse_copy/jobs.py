"""The job that measures a model of the reverse-copy study."""

from typing import Any

import numpy as np
import torch

from datamodules.reverse_copy import as_text, held_out
from lightning_modules.decoding.batches import search_all
from lightning_modules.decoding.search import SearchOptions
from lightning_modules.model_folder import read_model
from reproductions.experiment.files import HYPOTHESES, STATISTICS, model_folders, write_lines
from reproductions.runner import JobContext


def measure(context: JobContext) -> dict[str, Any]:
    """Accuracies in percent. That per word is teacher-forced, and leaves out the end token."""
    network = read_model(model_folders(context.inputs)[0], context.device).network
    strings = held_out(context.settings["split"], context.settings["length"])  # [N, S]
    source, wanted = torch.from_numpy(strings).to(context.device), strings[:, ::-1]
    with torch.inference_mode():
        log_probs = network(source, torch.full((len(source),), source.shape[1]), source.flip(1))
    right = log_probs.argmax(-1).cpu().numpy() == wanted  # [N, S]
    greedy, beam = (
        search_all([network], strings.tolist(), SearchOptions(width=width, keep_attention=width == 1))
        for width in (1, context.settings["beam"])
    )
    per_item = {"per_word": right.mean(1)} | {
        name: np.array([own[0].tokens == row for own, row in zip(found, wanted.tolist(), strict=True)])
        for name, found in (("whole_greedy", greedy), ("whole_beam", beam))
    }
    write_lines(context.folder / HYPOTHESES, (as_text(own[0].tokens) for own in greedy))
    columns = [100.0 * values for values in per_item.values()]
    np.save(context.folder / STATISTICS, np.stack([*columns, np.ones(len(strings))], 1))
    first, alignment = greedy[0][0], None
    if first.attention is not None:
        alignment = {
            "source": as_text(strings[0].tolist()).split(),
            "target": as_text(first.tokens).split(),
            "weights": first.attention[: len(first.tokens)].double().round(decimals=3).tolist(),
        }
    layers = (layer for layer in network.modules() if isinstance(layer, torch.nn.LSTM))
    sizes = {
        "recurrent_parameters": sum(p.numel() for layer in layers for p in layer.parameters()),
        "parameters": sum(p.numel() for p in network.parameters()),
    }
    return {
        "scores": {name: 100 * float(values.mean()) for name, values in per_item.items()} | sizes,
        "by_source_position": (100 * right.mean(0)[::-1]).tolist(),
        "alignment": alignment,
    }
