"""Vaswani et al. (2017), "Attention Is All You Need", at a size for a laptop.

    Attention(Q, K, V) = softmax(Q K^T / sqrt(d_k)) V,  in several heads
    FFN(x) = max(0, x W_1 + b_1) W_2 + b_2

Nothing is recurrent. The decoder's state is the keys and values of the words so far, and grows with each.
Departures: each sublayer's input is normalised instead of its output, and labels are not smoothed.

    python reproduce.py train transformer --plugin examples/transformer.py --test
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from lightning_modules import (
    Count,
    ModelSettings,
    Network,
    Probability,
    State,
    TranslationModule,
    at_positions,
    padding_bias,
    reading_order,
    register_system,
)


@dataclass(frozen=True, kw_only=True)
class TransformerSettings(ModelSettings):
    width: Count = 128
    """d_model, which is D below."""
    inner: Count = 384
    """d_ff, the width of the feed-forward layers."""
    heads: Count = 4
    """The heads of each attention."""
    layers: Count = 2
    """The layers of the encoder, and of the decoder."""
    dropout: Probability = 0.1
    """Dropout on the embeddings and on each sublayer's output."""

    def __post_init__(self) -> None:
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the heads")


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.W_Q, self.W_O = nn.Linear(width, width), nn.Linear(width, width)
        self.W_KV = nn.Linear(width, 2 * width)

    def forward(self, x: Tensor, KV: Tensor, bias: Tensor | None, causal: bool = False) -> Tensor:
        """x [T, B, D] attends to the keys and values KV [S, B, 2D]. bias [B, 1, 1, S] hides the padding."""
        Q, K, V = (  # each [B, heads, positions, d_k]
            part.unflatten(-1, (self.heads, -1)).permute(1, 2, 0, 3)
            for part in (self.W_Q(x), *KV.chunk(2, -1))
        )
        mixed = scaled_dot_product_attention(Q, K, V, bias, is_causal=causal)
        return self.W_O(mixed.permute(2, 0, 1, 3).flatten(2))


class Layer(nn.Module):
    """Attends to its own side, then (in the decoder) to the source, and then feeds forward."""

    def __init__(self, settings: TransformerSettings, decoder: bool) -> None:
        super().__init__()
        D = settings.width
        self.own = Attention(D, settings.heads)
        self.source = Attention(D, settings.heads) if decoder else None
        self.ffn = nn.Sequential(nn.Linear(D, settings.inner), nn.ReLU(), nn.Linear(settings.inner, D))
        self.norms = nn.ModuleList(nn.LayerNorm(D) for _ in range(2 + decoder))
        self.dropout = nn.Dropout(settings.dropout)

    def encode(self, x: Tensor, padding: Tensor) -> Tensor:
        normed = self.norms[0](x)
        x = x + self.dropout(self.own(normed, self.own.W_KV(normed), padding))
        return x + self.dropout(self.ffn(self.norms[-1](x)))

    def decode(self, y: Tensor, past: Tensor, source: Tensor, padding: Tensor) -> tuple[Tensor, Tensor]:
        """y is a whole target [T, N, D] or one more word [1, N, D]. Returns it, and the longer past."""
        normed = self.norms[0](y)
        past = torch.cat([past, self.own.W_KV(normed)])
        y = y + self.dropout(self.own(normed, past, None, causal=len(y) > 1))
        y = y + self.dropout(self.source(self.norms[1](y), source.transpose(0, 1), padding))
        return y + self.dropout(self.ffn(self.norms[-1](y))), past


class TransformerNetwork(Network):
    def __init__(self, source_words: int, target_words: int, settings: TransformerSettings) -> None:
        super().__init__()
        D = settings.width
        self.source_embedding = nn.Embedding(source_words, D)
        self.target_embedding = nn.Embedding(target_words, D)
        self.encoder = nn.ModuleList(Layer(settings, decoder=False) for _ in range(settings.layers))
        self.decoder = nn.ModuleList(Layer(settings, decoder=True) for _ in range(settings.layers))
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(D), nn.LayerNorm(D)
        self.output = nn.Linear(D, target_words)
        self.dropout = nn.Dropout(settings.dropout)

    def positioned(self, x: Tensor, first: int = 0) -> Tensor:
        """Adds to x [T, B, D] the sines and cosines of its positions."""
        T, _, D = x.shape
        rates = 10_000 ** -(torch.arange(0, D, 2, device=x.device) / D)
        angles = torch.arange(first, first + T, device=x.device)[:, None, None] * rates
        return self.dropout(x + torch.cat([angles.sin(), angles.cos()], -1))

    def start(self, source: Tensor, lengths: Tensor) -> State:
        x = self.positioned(self.source_embedding(reading_order(source, lengths)))  # [S + 1, B, D], with EOS
        padding = padding_bias(lengths + 1, x.transpose(0, 1))[:, None, None]
        for layer in self.encoder:
            x = layer.encode(x, padding)
        z = self.encoder_norm(x).transpose(0, 1)  # [B, S + 1, D]
        no_words = z.new_zeros(0, len(z), 2 * z.shape[-1])  # [0, B, 2D]
        return State(
            (no_words,) * len(self.decoder), (padding, *(layer.source.W_KV(z) for layer in self.decoder))
        )

    def decode(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        """tokens [T, N] -> the features [T, N, D]."""
        padding, *sources = state.per_hypothesis()
        y, pasts = self.positioned(self.target_embedding(tokens), first=len(state.hypotheses[0])), []
        for layer, past, source in zip(self.decoder, state.hypotheses, sources, strict=True):
            y, past = layer.decode(y, past, source, padding)
            pasts.append(past)
        return self.decoder_norm(y), State(tuple(pasts), state.sentences)

    def advance(self, tokens: Tensor, state: State) -> tuple[Tensor, State, None]:
        features, state = self.decode(tokens[None], state)
        return features[0], state, None

    def teach(self, source: Tensor, lengths: Tensor, previous: Tensor, positions: Tensor) -> Tensor:
        """Optional: the same as `advance` word by word, but all at once."""
        return at_positions(self.decode(previous, self.start(source, lengths))[0], positions)


class Transformer(TranslationModule):
    network_type = TransformerNetwork
    settings_type = TransformerSettings


register_system(
    "transformer",
    Transformer,
    training={
        "optimizer": "muon",
        "learning_rate": 0.004,
        "embedding_rate": 0.04,
        "matrix_rate": 0.015,
        "weight_decay": 0.03,
        "init_scale": 0.6,
        "decay": 0.8,
        "batch_size": 128,
        "epochs": 6,
    },
)
