"""Bahdanau, Cho and Bengio (2015), "Neural Machine Translation by Jointly Learning to Align and Translate".

    h_j = [forward state j; backward state j],  s_0 = tanh(W_s backward state 1)
    e_ij = v_a . tanh(W_a s_{i-1} + U_a h_j),  alpha_i = softmax_j(e_ij),  c_i = sum_j alpha_ij h_j
    s_i = gated(y, s_{i-1}; C c_i)                         layers/gated.py has the unit's equations
    p(y_i) = softmax(W_o t_i),  t_i = maxout(U_o s + V_o y_{i-1} + C_o c_i)

The authors give the step in three orders, all with the same weights:

    step_order    the y of s_i    the s of t_i
    "main-text"   y_{i-1}         s_i
    "appendix"    y_{i-1}         s_{i-1}
    "released"    y_i             s_{i-1}     (their code, behind the published scores)
"""

import torch
from torch import Tensor, nn

from lightning_modules.kernels.networks import AttentionKernel
from lightning_modules.layers.gated import GatedEncoder, GatedUnit, MaxoutReadout, embed_previous
from lightning_modules.layers.network import Network, State, padding_bias, reading_order
from lightning_modules.settings import BahdanauSettings
from lightning_modules.systems import on_first_use

Step = tuple[Tensor, tuple[Tensor, ...], Tensor]  # t_i, what the next step needs, and alpha_i


class AdditiveAttention(nn.Module):
    def __init__(self, hidden: int, annotation: int, alignment: int) -> None:
        super().__init__()
        self.query = nn.Linear(hidden, alignment, bias=False)  # W_a
        self.key = nn.Linear(annotation, alignment)  # U_a
        self.score = nn.Parameter(torch.empty(alignment).uniform_(-(alignment**-0.5), alignment**-0.5))  # v_a

    def initialise(self, scheme: str, scale: float) -> None:
        if scheme == "orthogonal":  # appendix B.1
            self.query.weight.normal_(0, scale / 10)
            self.key.weight.normal_(0, scale / 10)
            self.score.zero_()
        else:
            self.score.normal_(0, scale / len(self.score) ** 0.5)

    def forward(self, s: Tensor, U_a_h: Tensor) -> Tensor:
        """s [N, H], U_a_h [N, S + 1, A] -> the energies e [N, S + 1]."""
        return torch.tanh(self.query(s)[:, None] + U_a_h) @ self.score


class BahdanauNetwork(Network):
    def __init__(self, source_words: int, target_words: int, settings: BahdanauSettings) -> None:
        super().__init__()
        E, H, M = settings.embedding, settings.hidden, settings.maxout
        self.step_order = settings.step_order
        self.source_embedding = nn.Embedding(source_words, E)
        self.target_embedding = nn.Embedding(target_words, E)
        self.reader = GatedEncoder(E, H, directions=2, z_keeps=False)
        self.first_state = nn.Linear(H, H)  # W_s
        self.attention = AdditiveAttention(H, 2 * H, settings.alignment)
        self.writer = GatedUnit(E, H, z_keeps=False)  # the decoder
        self.context_drive = nn.Linear(2 * H, 3 * H, bias=False)  # C_z, C_r, C
        self.readout = MaxoutReadout(H + E + 2 * H, M, settings.dropout)  # U_o, V_o, C_o
        self.output = nn.Linear(M, target_words)  # W_o
        self.dropout = nn.Dropout(settings.dropout)

    def start(self, source: Tensor, lengths: Tensor) -> State:
        x = self.dropout(self.source_embedding(reading_order(source, lengths)))  # [S + 1, B, E]
        forward, backward = self.reader(x, lengths + 1)  # each [S + 1, B, H]
        h = torch.cat([forward.transpose(0, 1), backward.transpose(0, 1)], -1)  # [B, S + 1, 2H]
        s_0 = torch.tanh(self.first_state(backward[0]))  # [B, H]
        return State((s_0,), (h, self.attention.key(h), padding_bias(lengths + 1, h)))

    def attend(self, s: Tensor, state: State) -> tuple[Tensor, Tensor]:
        """s_{i-1} [N, H] -> the context c_i [N, 2H] and the weights alpha_i [N, S + 1]."""
        h, U_a_h, padding = state.per_hypothesis()
        alpha = torch.softmax(self.attention(s, U_a_h) + padding, -1)
        return torch.einsum("nj,njh->nh", alpha, h), alpha

    def advance(self, tokens: Tensor, state: State) -> tuple[Tensor, State, Tensor | None]:
        y = self.dropout(embed_previous(self.target_embedding, tokens))  # y_{i-1} [N, E]
        steps = {
            "main-text": self.main_text_step,
            "appendix": self.appendix_step,
            "released": self.released_step,
        }
        t, remembered, alpha = steps[self.step_order](y, state)
        return t, State(remembered, state.sentences), alpha

    def main_text_step(self, y: Tensor, state: State) -> Step:
        """Attend, update, read out."""
        (s,) = state.hypotheses
        c, alpha = self.attend(s, state)
        s = self.writer(y, s, self.context_drive(c))
        return self.readout(s, y, c), (s,), alpha

    def appendix_step(self, y: Tensor, state: State) -> Step:
        """Attend, read out, update."""
        (s,) = state.hypotheses
        c, alpha = self.attend(s, state)
        t = self.readout(s, y, c)
        return t, (self.writer(y, s, self.context_drive(c)),), alpha

    def released_step(self, y: Tensor, state: State) -> Step:
        """Attend and read out. The update waits for the word that is chosen, so it opens the next step."""
        s, *last_context = state.hypotheses
        if last_context:
            s = self.writer(y, s, self.context_drive(*last_context))
        c, alpha = self.attend(s, state)
        return self.readout(s, y, c), (s, c), alpha

    def step_numbers(self, source_length: int) -> int:
        return max(super().step_numbers(source_length), (source_length + 1) * self.attention.key.out_features)


def _lightning_module() -> type:
    from lightning_modules.training.base import TranslationModule

    class Bahdanau(TranslationModule):
        """RNNsearch, of Bahdanau, Cho and Bengio (2015)."""

        network_type = BahdanauNetwork
        settings_type = BahdanauSettings

    return Bahdanau


class FastBahdanauNetwork(AttentionKernel, BahdanauNetwork):
    """Computes the same, faster. It is used only if it agrees with the code above."""


__getattr__ = on_first_use("Bahdanau", _lightning_module)  # translating needs no Lightning
