"""Fast subclasses of the layers, and the loss in chunks, so that all the logits never exist at once.

A kernel reads some layers' weights without calling the layers, so it first asks whether they are unchanged.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from lightning_modules.kernels import products
from lightning_modules.kernels.products import Linear, factor, linear, product, rounding, tanh_
from lightning_modules.kernels.recurrences import gated_recurrence
from lightning_modules.layers.gated import GatedEncoder, GatedUnit, MaxoutReadout
from lightning_modules.layers.lstm import Lstm, LstmState
from lightning_modules.layers.network import reversal, to_device

# Each stretch of an LSTM costs a kernel call, which only repays itself on a CPU and for a few lengths.
_MOST_STRETCHES = 4
# Logits per chunk: on a CPU they stay in the cache, and a GPU wants few, large products.
_CPU_LOGITS, _GPU_LOGITS = 1 << 18, 1 << 26
_ENOUGH_ROWS = 256


def unpatched(layer: nn.Module) -> bool:
    """Whether the layer has no hook, and no method set on it in place of its class's."""
    has_hooks = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks
    return not has_hooks and not any(map(callable, vars(layer).values()))


def unchanged(*layers: nn.Module) -> bool:
    """Whether these layers and all their parts are this package's, and unpatched."""
    parts = (part for layer in layers for part in layer.modules())
    return all(type(part).__module__.startswith("lightning_modules.") and unpatched(part) for part in parts)


class Dropout(nn.Dropout):
    """Its mask costs a CPU one random draw for four units. The probability is a multiple of 2^-16."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return input
        if not input.is_cpu or self.p == 1:
            return super().forward(input)
        dropped = min(round(self.p * 2**16), 2**16 - 1)
        bits = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: input.numel()].view(input.shape).float()
        mask = draws.ge_(dropped - 2**15).mul_(2**16 / (2**16 - dropped))
        return input * mask.to(input.dtype)


def _rounded_lstm(lstm: Lstm, inputs: Tensor, state: LstmState | None) -> tuple[Tensor, LstmState]:
    """oneDNN's LSTM with bfloat16 products. The cell state stays in float32."""
    layers, both_ways = lstm.num_layers, lstm.bidirectional
    h, c = state or torch.zeros(2, layers * (1 + both_ways), inputs.shape[1], lstm.hidden_size)
    weights = [weight.bfloat16() for weight in lstm.parameters()]
    options = True, layers, lstm.dropout, lstm.training, both_ways, False
    with torch.autocast("cpu", enabled=False):
        outputs, h, c = torch.lstm(inputs.bfloat16(), (h.bfloat16(), c.float()), weights, *options)
    return outputs.float(), (h.float(), c)


@cache
def _lstms_can_round() -> bool:
    """Whether this processor and this torch have that LSTM, and its gradients agree with float32's."""
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        torch.default_generator.manual_seed(0)
        lstm, inputs = Lstm(8, 8, 2), torch.randn(3, 2, 8)
        slopes: list[Tensor] = []
        try:
            for outputs, (h, c) in (lstm(inputs), _rounded_lstm(lstm, inputs, None)):
                slopes += torch.autograd.grad(outputs.sum() + h.sum() + c.sum(), next(lstm.parameters()))
        except RuntimeError:
            return False
    return bool((slopes[0] - slopes[1]).norm() < 0.05 * slopes[0].norm())


class FastLstm(Lstm):
    def forward(self, inputs: Any, state: Any = None) -> Any:
        padded = isinstance(inputs, Tensor) and inputs.dim() == 3  # oneDNN cannot read packed sentences
        if padded and rounding(cast(Tensor, self.weight_ih_l0)) and _lstms_can_round():
            return _rounded_lstm(self, inputs, state)
        return super().forward(inputs, state)

    def last_state(self, inputs: Tensor, lengths: Tensor) -> LstmState:
        """Packing bars the fused CPU kernel, so a batch of few lengths is read in unpacked stretches."""
        ends = lengths.unique().tolist()
        if len(ends) > 1 and (not inputs.is_cpu or self.bidirectional or len(ends) > _MOST_STRETCHES):
            return super().last_state(inputs, lengths)
        h, c = self(inputs[: ends[0]])[1]
        for begin, end in zip(ends, ends[1:], strict=False):
            rows = torch.nonzero(lengths >= end)[:, 0]
            later = self(inputs[begin:end].index_select(1, rows), (h[:, rows], c[:, rows]))[1]
            h, c = h.index_copy(1, rows, later[0]), c.index_copy(1, rows, later[1])
        return h, c


class FastGatedUnit(GatedUnit):
    """Works in place, and makes both gates with one product."""

    def forward(self, x: Tensor, h: Tensor, C_c: Tensor | None = None) -> Tensor:
        drive = self.drive(x) if C_c is None else self.drive(x) + C_c  # [N, 3H]
        split = 2 * h.shape[-1]
        z, r = linear(h, self.recurrent[:split]).add_(drive[:, :split]).sigmoid_().chunk(2, -1)
        g = tanh_(linear(r * h, self.recurrent[split:]).add_(drive[:, split:]))
        h, g, z = (part.to(self.recurrent.dtype) for part in (h, g, z))  # a GPU's autocast rounds them
        return torch.lerp(g, h, z) if self.z_keeps else torch.lerp(h, g, z)


class FastGatedEncoder(GatedEncoder):
    """Runs both directions as one batched recurrence."""

    def forward(self, words: Tensor, lengths: Tensor) -> list[Tensor]:
        units = cast(list[GatedUnit], list(self.units))
        if not unchanged(*units) or units[0].z_keeps != units[-1].z_keeps:
            return super().forward(words, lengths)
        width, batch = words.shape[:2]
        order = reversal(to_device(lengths, words.device), width)
        rows = (order * batch + torch.arange(batch, device=words.device)).flatten()

        def flip(sequence: Tensor) -> Tensor:
            return sequence.flatten(0, 1).index_select(0, rows).view(width, batch, -1)

        drives = torch.stack([unit.drive(flip(words) if back else words) for back, unit in enumerate(units)])
        recurrent = torch.stack([unit.recurrent for unit in units])
        first = drives.new_zeros(len(units), batch, self.hidden)
        states = gated_recurrence(drives, first, recurrent, units[0].z_keeps).unbind(0)
        return [flip(direction) if back else direction for back, direction in enumerate(states)]


class PairMaximum(torch.autograd.Function):
    """torch.maximum of two halves, with a backward pass of two multiplications instead of masked fills."""

    @staticmethod
    def forward(ctx: Any, pairs: Tensor) -> Tensor:
        ctx.save_for_backward(pairs)
        return torch.maximum(*pairs.chunk(2, -1))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        left, right = ctx.saved_tensors[0].chunk(2, -1)
        to_left = (left - right).sign_().add_(1).mul_(0.5).mul_(grad)
        return torch.cat([to_left, grad - to_left], -1)


class FastMaxoutReadout(MaxoutReadout):
    def forward(self, *inputs: Tensor) -> Tensor:
        return self.dropout(PairMaximum.apply(self.pairs(torch.cat(inputs, -1))))


def _chunks(features: Tensor, words: int) -> Iterator[slice]:
    # Every chunk passes over the whole weight, so it should hold about as many numbers as that.
    fewest = min(features.shape[1], _ENOUGH_ROWS)
    rows = max(fewest, (_CPU_LOGITS if features.is_cpu else _GPU_LOGITS) // words // 32 * 32)
    return (slice(begin, begin + rows) for begin in range(0, len(features), rows))


class _SummedLoss(torch.autograd.Function):
    """Forms each chunk's gradients while its logits are at hand; the backward pass only scales them."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, rounded: bool
    ) -> Tensor:
        grad_features = torch.empty_like(features)
        grad_weight, grad_bias = products.zero_gradient(weight), torch.zeros_like(bias)
        loss = features.new_zeros(())
        minus_one = features.new_full((len(targets), 1), -1.0)
        weight = factor(weight, len(features), rounded)
        for rows in _chunks(features, len(weight)):
            logits = product(features[rows], weight.T, bias)
            probs = logits.softmax(-1)
            # The normaliser is read off the largest probability, which cannot underflow.
            normalisers = logits.amax(1) - probs.amax(1).log()
            loss += (normalisers - logits.gather(1, targets[rows, None])[:, 0]).sum()
            grad_logits = probs.scatter_add_(1, targets[rows, None], minus_one[rows])
            grad_features[rows] = product(grad_logits, weight)
            products.add_outer_sum_(grad_weight, grad_logits, features[rows], rounded)
            grad_bias += grad_logits.sum(0)
        ctx.save_for_backward(grad_features, grad_weight, grad_bias)
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *(saved * grad for saved in ctx.saved_tensors), None, None


def summed_loss(output: nn.Linear, features: Tensor, targets: Tensor) -> Tensor:
    """The negative log-likelihood of targets [n] given features [n, R], summed."""
    if type(output) is not Linear or output.bias is None or not unpatched(output):
        return nn.functional.cross_entropy(output(features), targets, reduction="sum")
    weight, rounded = output.weight, rounding(output.weight)
    with torch.autocast(features.device.type, enabled=False):
        return _SummedLoss.apply(features.to(weight.dtype), weight, output.bias, targets, rounded)
