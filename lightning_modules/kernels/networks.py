"""Fast steps for whole networks, and the check by numbers that decides whether they are used.

Only an object of exactly the plain class is turned into its fast subclass, so a user's subclass always runs
as written. So does an edited network, of which a small copy no longer agrees with its kernel.
"""

import copy
import inspect
import warnings
from typing import Any, Literal

import torch
from torch import Tensor, nn

from datamodules.tokens import BOS
from lightning_modules.kernels import layers
from lightning_modules.kernels.layers import PairMaximum, unchanged, unpatched
from lightning_modules.kernels.products import Linear, linear
from lightning_modules.kernels.recurrences import attending_recurrence, gated_recurrence
from lightning_modules.layers.gated import GatedEncoder, GatedUnit, MaxoutReadout, embed_previous
from lightning_modules.layers.lstm import Lstm, LstmDecoder
from lightning_modules.layers.network import Network, State, at_positions, fixed_source, initialise
from lightning_modules.settings import ModelSettings, narrowed

_WIDTH = 8
_FAST_TYPES: dict[type, type] = {
    nn.Linear: Linear,
    nn.Dropout: layers.Dropout,
    Lstm: layers.FastLstm,
    GatedUnit: layers.FastGatedUnit,
    GatedEncoder: layers.FastGatedEncoder,
    MaxoutReadout: layers.FastMaxoutReadout,
}


class Kernel(Network):
    """`class Fast(SomeKernel, Plain)` makes a kernel stand in for the network `Plain`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if len(cls.__bases__) == 2:
            _FAST_TYPES[cls.__bases__[1]] = cls

    def kernel_applies(self) -> bool:
        """Whether the layers that the kernel stands in for are unchanged."""
        raise NotImplementedError


class LstmKernel(Kernel):
    """For a decoder that is one LSTM, which can take all its inputs in one call."""

    writer: LstmDecoder

    def kernel_applies(self) -> bool:
        return unpatched(self) and type(self.writer) is LstmDecoder

    def teach(self, source: Tensor, lengths: Tensor, previous: Tensor, positions: Tensor) -> Tensor:
        if not self.kernel_applies():
            return super().teach(source, lengths, previous, positions)
        state = self.start(source, lengths)
        outputs, _ = self.writer(previous, state.hypotheses)  # [T, B, H]
        if state.sentences:  # a network that keeps the encoder's states attends to them after its LSTM
            network: Any = self
            outputs = network.attend(outputs.transpose(0, 1).contiguous(), state)[0].transpose(0, 1)
        return at_positions(outputs, positions)


class SummaryKernel(Kernel):
    """For a gated decoder that reads one fixed summary."""

    target_embedding: nn.Embedding
    writer: GatedUnit
    readout: MaxoutReadout
    factor: nn.Linear | nn.Identity
    dropout: nn.Dropout

    def kernel_applies(self) -> bool:
        return unpatched(self) and unchanged(self.writer, self.readout)

    def teach(self, source: Tensor, lengths: Tensor, previous: Tensor, positions: Tensor) -> Tensor:
        if not self.kernel_applies():
            return super().teach(source, lengths, previous, positions)
        state, writer = self.start(source, lengths), self.writer
        y = self.dropout(embed_previous(self.target_embedding, previous))  # [T, B, E]
        drives, summary = writer.drive(y), []
        if state.sentences:
            c, C_c = state.sentences
            drives, summary = drives + C_c, [c.expand(len(y), -1, -1)]
        (h_0,) = state.hypotheses
        h = gated_recurrence(drives[None], h_0[None], writer.recurrent[None], writer.z_keeps)[0]  # [T, B, H]
        return self.factor(at_positions(self.readout(h, y, *summary), positions))


class AttentionKernel(Kernel):
    """For a gated decoder with additive attention.

    C c_i = sum_j alpha_ij C h_j, so a beam multiplies each annotation once, and never a context.
    Greedy search has about as many contexts as annotations, and multiplies those.
    """

    step_order: Literal["main-text", "appendix", "released"]
    target_embedding: nn.Embedding
    attention: Any  # with the weights `query` and `score`
    writer: GatedUnit
    context_drive: nn.Linear
    readout: MaxoutReadout
    dropout: nn.Dropout

    def kernel_applies(self) -> bool:
        parts = self.attention, self.writer, self.context_drive, self.readout
        return unpatched(self) and unchanged(*parts) and not self.writer.z_keeps

    def teach(self, source: Tensor, lengths: Tensor, previous: Tensor, positions: Tensor) -> Tensor:
        if not self.kernel_applies():
            return super().teach(source, lengths, previous, positions)
        # One word more, for the released order's last update, whose result nothing reads.
        padded = nn.functional.pad(previous, (0, 0, 0, 1), value=BOS)
        y = self.dropout(embed_previous(self.target_embedding, padded))  # [T + 1, B, E]
        drives = self.writer.drive(y[1:] if self.step_order == "released" else y[:-1])
        state = self.start(source, lengths)
        s, c = attending_recurrence(
            drives,
            *state.hypotheses,
            *state.sentences,
            self.attention.query.weight,
            self.attention.score,
            self.context_drive.weight,
            self.writer.recurrent,
        )
        t = self.readout(s[1:] if self.step_order == "main-text" else s[:-1], y[:-1], c)
        return at_positions(t, positions)

    def attend(self, s: Tensor, state: State) -> tuple[Tensor, Tensor]:
        if not unchanged(self.attention):
            return super().attend(s, state)  # type: ignore[misc]
        h, U_a_h, padding = state.sentences
        alpha = self._weights(s, U_a_h, padding)
        return _mixed(alpha, h), alpha

    def advance(self, tokens: Tensor, state: State) -> tuple[Tensor, State, Tensor | None]:
        multiplied = len(state.sentences) == 4
        if not multiplied and (len(tokens) == len(state.sentences[0]) or not self.kernel_applies()):
            return super().advance(tokens, state)  # type: ignore[safe-super]
        y = self.dropout(embed_previous(self.target_embedding, tokens))
        s, *last = state.hypotheses  # in the released order: the last context, or its weights once multiplied
        U_a_h, padding, C_h, C_o_h = sentences = state.sentences if multiplied else self._multiplied(state)
        if last:
            s = self.writer(y, s, _mixed(last[0], C_h) if multiplied else self.context_drive(last[0]))
        alpha = self._weights(s, U_a_h, padding)
        after = (s, alpha) if self.step_order == "released" else (self.writer(y, s, _mixed(alpha, C_h)),)
        inputs = torch.cat([after[0] if self.step_order == "main-text" else s, y], -1)  # [N, H + E]
        pairs = self.readout.pairs
        both = linear(inputs, pairs.weight[:, : inputs.shape[-1]], pairs.bias).add_(_mixed(alpha, C_o_h))
        return self.readout.dropout(PairMaximum.apply(both)), State(after, sentences), alpha

    def _multiplied(self, state: State) -> tuple[Tensor, ...]:
        h, U_a_h, padding = state.sentences
        return U_a_h, padding, self.context_drive(h), linear(h, self.readout.pairs.weight[:, -h.shape[-1] :])

    def _weights(self, s: Tensor, U_a_h: Tensor, padding: Tensor) -> Tensor:
        """tanh(x) = 2 sigmoid(2x) - 1, which is quicker, and the softmax ignores the constant."""
        queries = 2 * self.attention.query(s).unflatten(0, (len(U_a_h), -1))  # [B, K, A]
        energies = torch.add(queries[:, :, None], U_a_h[:, None], alpha=2).sigmoid_()  # [B, K, S, A]
        return (energies @ (2 * self.attention.score) + padding[:, None]).softmax(-1).flatten(0, 1)


def _mixed(alpha: Tensor, terms: Tensor) -> Tensor:
    """alpha [N, S], terms [B, S, width] -> [N, width]."""
    return torch.bmm(alpha.unflatten(0, (len(terms), -1)), terms).flatten(0, 1)


def plain_type(layer: nn.Module) -> type:
    """The class that the layer was built as."""
    return next((plain for plain, fast in _FAST_TYPES.items() if fast is type(layer)), type(layer))


def use_kernels(network: Network, settings: ModelSettings | None = None) -> None:
    """`settings` are those that the network was built with. No random number of the caller's is used."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"), torch.inference_mode(False):
        torch.default_generator.manual_seed(0)
        try:
            agrees = _agrees(_small_copy(type(network), settings))
        except Exception:  # the edited code and its kernel no longer fit together
            agrees = False
    if agrees:
        _switch(network)
    else:
        name = type(network).__name__
        warnings.warn(f"The code behind {name} has changed, so it runs without its kernels.", stacklevel=2)


def _switch(network: nn.Module) -> nn.Module:
    for layer in network.modules():
        layer.__class__ = _FAST_TYPES.get(type(layer), type(layer))
    return network


def _small_copy(kind: type, settings: ModelSettings | None) -> nn.Module:
    """A user's network has no kernel of its own, so the layers that it could use stand for it."""
    if kind not in _FAST_TYPES or settings is None:
        gated = [GatedEncoder(_WIDTH, _WIDTH, 2, z_keeps) for z_keeps in (True, False)]
        return nn.ModuleList([Lstm(_WIDTH, _WIDTH, 2), MaxoutReadout(_WIDTH, _WIDTH, 0.0), *gated])
    vocabulary_sizes = [_WIDTH] * (len(inspect.signature(kind).parameters) - 1)
    return kind(*vocabulary_sizes, narrowed(settings, _WIDTH))


class _Halving(nn.Dropout):
    """Shows where dropout acts, without drawing a mask."""

    def forward(self, input: Tensor) -> Tensor:
        return input / 2


def _agrees(plain: nn.Module) -> bool:
    initialise(plain.double(), "uniform", 0.5)  # a paper's own scheme may zero a weight, and hide an edit
    for layer in plain.modules():
        if type(layer) is nn.Dropout:
            layer.__class__ = _Halving
        elif isinstance(layer, nn.LSTM):
            layer.dropout = 0.0
    return torch.allclose(
        _outputs_and_gradients(plain), _outputs_and_gradients(_switch(copy.deepcopy(plain)))
    )


def _outputs_and_gradients(model: Any) -> Tensor:
    lengths = torch.tensor([3, 2])
    if isinstance(model, Network):
        source, previous = fixed_source(model, _WIDTH, lengths), torch.tensor([[BOS, BOS], [4, 5], [6, 7]])
        outputs = [model.teach(source, lengths, previous, torch.arange(previous.numel()))]
        state = model.advance(previous[0], model.start(source, lengths))[1]
        state = model.reorder(state, torch.tensor([0, 0, 1, 1]))  # a beam of two
        outputs.append(model.step(previous[1:].flatten(), state)[0])
    else:
        lstm, readout, *encoders = model
        x = torch.arange(6.0 * _WIDTH).double().sin().view(3, 2, _WIDTH)  # [S, B, E]
        outputs = [*lstm.last_state(x, lengths), readout(x)]
        for encoder in encoders:
            outputs += [*encoder(x, lengths), encoder.units[0](x[0], x[1], x[2].repeat(1, 3))]
    numbers = torch.cat([output.flatten() for output in outputs])
    slopes = torch.autograd.grad(numbers.sin().sum(), list(model.parameters()), materialize_grads=True)
    return torch.cat([numbers, *(slope.flatten() for slope in slopes)])
