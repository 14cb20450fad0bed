"""The optimiser that a recipe names. One of them is Muon for the hidden matrices with Adam for the rest.

torch.optim.Muon orthogonalises one matrix at a time in bfloat16, which most CPUs emulate slowly.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from lightning_modules.layers.network import Network
from lightning_modules.precision import in_float32
from lightning_modules.training.recipe import Recipe

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # the published quintic's coefficients
_ITERATIONS = 5


def build_optimizer(recipe: Recipe, network: Network) -> torch.optim.Optimizer:
    """Each group keeps its unscheduled rate as `peak`."""
    embeddings = {module.weight for module in network.modules() if isinstance(module, nn.Embedding)}
    members: dict[str, list[nn.Parameter]] = {"rest": [], "embeddings": [], "matrices": []}
    for name, parameter in network.named_parameters():
        if not parameter.requires_grad:
            continue
        inner = parameter is not network.output.weight and not name.startswith("cnn.")
        kind = "matrices" if inner and parameter.dim() == 2 and recipe.optimizer == "muon" else "rest"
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


# TF32's rounding would give the Gram matrix negative eigenvalues, on which the iteration diverges.
@in_float32()
def orthogonalise(matrices: Tensor) -> Tensor:
    """Move the singular values of matrices [n, rows, columns] close to 1.

    The iteration runs on the small Gram matrix, so the long side is touched only twice.
    """
    if matrices.shape[1] < matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrices = matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp_min(1e-12)
    gram = matrices.mT @ matrices
    product = gram
    for iteration in range(_ITERATIONS):
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        factor.diagonal(dim1=1, dim2=2).add_(linear)
        product = product @ factor if iteration else factor
        if iteration < _ITERATIONS - 1:
            gram = factor @ gram @ factor
    return matrices @ product


class MuonWithAdam(torch.optim.Optimizer):
    """Groups with `muon: True` take orthogonalised Nesterov steps; the others take fused Adam steps."""

    def __init__(
        self, groups: list[dict[str, Any]], momentum: float, betas: tuple[float, float], weight_decay: float
    ) -> None:
        defaults = {"momentum": momentum, "betas": betas, "weight_decay": weight_decay}
        super().__init__(groups, {"muon": False, "fused": True, **defaults})

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
                if parameters:
                    (self._muon_step if group["muon"] else self._adam_step)(group, parameters)
        return loss

    def _buffers(self, parameters: list[Tensor], name: str, scalar: bool = False) -> list[Tensor]:
        for parameter in parameters:
            if name not in self.state[parameter]:
                zeros = torch.zeros((), device=parameter.device) if scalar else torch.zeros_like(parameter)
                self.state[parameter][name] = zeros
        return [self.state[parameter][name] for parameter in parameters]

    def _muon_step(self, group: dict[str, Any], parameters: list[Any]) -> None:
        by_shape = defaultdict(list)
        for parameter, velocity in zip(parameters, self._buffers(parameters, "velocity"), strict=True):
            velocity.lerp_(parameter.grad, 1 - group["momentum"])
            by_shape[parameter.shape].append((parameter, parameter.grad.lerp(velocity, group["momentum"])))
        for (rows, columns), members in by_shape.items():
            updates = orthogonalise(torch.stack([direction for _, direction in members]))
            for (parameter, _), update in zip(members, updates, strict=True):
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(update, alpha=group["lr"] * max(1.0, rows / columns) ** 0.5)

    def _adam_step(self, group: dict[str, Any], parameters: list[Any]) -> None:
        adam(
            parameters,
            [parameter.grad for parameter in parameters],
            self._buffers(parameters, "exp_avg"),
            self._buffers(parameters, "exp_avg_sq"),
            [],
            self._buffers(parameters, "step", scalar=True),
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
