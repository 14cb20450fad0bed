"""Fast steps for whole networks. A network's file puts one of these classes in front of its own.

Each lists the layers that it expects. Where a user has changed one of them, it calls the plain step.
"""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from datamodules.tokens import BOS
from lightning_modules.kernels.layers import PairMaximum, unchanged, unpatched
from lightning_modules.kernels.products import linear
from lightning_modules.kernels.recurrences import attending_recurrence, gated_recurrence
from lightning_modules.kernels.switching import Kernel
from lightning_modules.layers.gated import GatedUnit, MaxoutReadout, embed_previous
from lightning_modules.layers.lstm import LstmDecoder
from lightning_modules.layers.network import State, at_positions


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
        layers = self.attention, self.writer, self.context_drive, self.readout
        return unpatched(self) and unchanged(*layers) and not self.writer.z_keeps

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
