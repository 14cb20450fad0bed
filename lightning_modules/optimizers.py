"""The optimiser that a recipe names."""

from typing import Any

import torch
from torch import nn

from lightning_modules.muon import MuonWithAdam
from lightning_modules.recipe import Recipe


def build_optimizer(
    recipe: Recipe, network: nn.Module, output: nn.Linear, cnn: nn.Module | None
) -> torch.optim.Optimizer:
    """Each group keeps its unscheduled rate as `peak`."""
    embeddings = {module.weight for module in network.modules() if isinstance(module, nn.Embedding)}
    pretrained = set(cnn.parameters()) if cnn is not None else set()
    members: dict[str, list[nn.Parameter]] = {"rest": [], "embeddings": [], "matrices": []}
    for parameter in network.parameters():
        if not parameter.requires_grad:
            continue
        hidden = parameter.dim() == 2 and parameter is not output.weight and parameter not in pretrained
        kind = "matrices" if hidden and recipe.optimizer == "muon" else "rest"
        members["embeddings" if parameter in embeddings else kind].append(parameter)
    rates = {
        "rest": recipe.learning_rate,
        "embeddings": recipe.embedding_rate or recipe.learning_rate,
        "matrices": recipe.matrix_rate,
    }
    groups: list[dict[str, Any]] = [
        {"params": members[kind], "lr": rate, "peak": rate, "muon": kind == "matrices"}
        for kind, rate in rates.items()
        if members[kind]
    ]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups)
    if recipe.optimizer == "adadelta":
        return torch.optim.Adadelta(groups, rho=0.95, eps=1e-6)
    return MuonWithAdam(groups, momentum=0.9, betas=(0.9, 0.98), weight_decay=recipe.weight_decay)
