"""What every network offers. It reads a source with `start`, and writes one word with `advance`.

Shapes: B sentences, S source and T target positions, V words, N = B x beam width hypotheses.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from datamodules.tokens import BOS, EOS, PAD
from lightning_modules.settings import Size

LONGEST_OUTPUT = 10_000  # tokens
_OPERATIONS_PER_TENSOR = 100  # several times what building a layer takes
_NORMS = (nn.LayerNorm, nn.RMSNorm, nn.GroupNorm, nn.BatchNorm1d)


class State(NamedTuple):
    """All that a decoder remembers. Its tensors may change their number and shapes from step to step."""

    hypotheses: tuple[Tensor, ...]  # each [..., N, width]; a sentence's hypotheses are adjacent
    sentences: tuple[Tensor, ...] = ()  # each [B, ...], stored once for the whole beam

    def per_hypothesis(self) -> tuple[Tensor, ...]:
        """`sentences`, each as [N, ...]."""
        rows = self.hypotheses[0].shape[-2]
        return tuple(
            part if len(part) == rows else part.repeat_interleave(rows // len(part), 0)
            for part in self.sentences
        )


class Network(nn.Module, ABC):
    """`start` and `advance` define a model, for training and for the search alike.

    `lengths` is always a CPU tensor, so that reading it never waits for a GPU.
    """

    output: nn.Linear  # features -> the logits of the V words
    length_ratio = 2.0  # target tokens for each source token; training raises it if the data has more

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "step" in vars(cls):
            raise TypeError(
                f"{cls.__name__} overrides `step`, which training never calls. Override `advance`."
            )
        latest = next(vars(owner) for owner in cls.__mro__ if {"advance", "teach"} & vars(owner).keys())
        if "teach" not in latest:  # an inherited one would ignore the new step
            cls.teach = Network.teach  # type: ignore[method-assign]

    @abstractmethod
    def start(self, source: Tensor, lengths: Tensor) -> State:
        """Read source [B, S], and return the state of one empty hypothesis per sentence."""

    @abstractmethod
    def advance(self, tokens: Tensor, state: State) -> tuple[Tensor, State, Tensor | None]:
        """Feed tokens [N]; return the output layer's input [N, R], the state and any attention [N, S + 1]."""

    def teach(self, source: Tensor, lengths: Tensor, previous: Tensor, positions: Tensor) -> Tensor:
        """Teacher forcing: feed previous [T, B], and return the features [n, R] at n flat positions of T x B.

        A network that can compute all its steps at once may override this.
        """
        state, features = self.start(source, lengths), []
        for tokens in previous:
            step_features, state, _ = self.advance(tokens, state)
            features.append(step_features)
        return at_positions(torch.stack(features), positions)

    def length_caps(self, lengths: Tensor) -> Tensor:
        """The most tokens that the search may write for each source, EOS included."""
        return ((self.length_ratio * lengths).ceil().long() + 10).clamp_max(LONGEST_OUTPUT)

    def step_numbers(self, source_length: int) -> int:
        """What one hypothesis adds to a step's largest tensor."""
        return max(self.output.out_features, self.output.in_features * 16)

    def step(self, tokens: Tensor, state: State) -> tuple[Tensor, State, Tensor | None]:
        """`advance`, with log-probabilities [N, V] in place of its features."""
        features, state, attention = self.advance(tokens, state)
        with torch.autocast(features.device.type, enabled=False):  # rounded scores would tie in the search
            return self.output(features.to(self.output.weight.dtype)).log_softmax(-1), state, attention

    def reorder(self, state: State, rows: Tensor, sentences: Tensor | None = None) -> State:
        """Keep the hypotheses `rows` and, when some sentences have ended, only `sentences`."""
        return State(
            tuple(part.index_select(-2, rows) for part in state.hypotheses),
            state.sentences if sentences is None else tuple(part[sentences] for part in state.sentences),
        )

    def forward(self, source: Tensor, lengths: Tensor, target: Tensor) -> Tensor:
        """Teacher-forced log-probabilities [B, T, V] of the word at each position of target [B, T]."""
        positions = torch.arange(target.numel(), device=target.device)
        logits = self.output(self.teach(source, lengths, previous_words(target), positions))
        log_probs = logits.to(self.output.weight.dtype).log_softmax(-1)
        return log_probs.unflatten(0, target.T.shape).transpose(0, 1)


def to_device(values: Tensor, device: torch.device) -> Tensor:
    """Copies without waiting for CUDA. On Apple's GPU such a copy may read `values` after they are freed."""
    return values.to(device, non_blocking=device.type == "cuda")


def previous_words(target: Tensor) -> Tensor:
    """target [B, T] -> the word before each position [T, B]."""
    return nn.functional.pad(target.T[:-1], (0, 0, 1, 0), value=BOS).contiguous()


def reversal(lengths: Tensor, width: int) -> Tensor:
    """Indices [width, B] that reverse each sentence and leave its padding in place."""
    position = torch.arange(width, device=lengths.device)[:, None]
    return torch.where(position < lengths, lengths - 1 - position, position)


def reading_order(source: Tensor, lengths: Tensor, reverse: bool = False) -> Tensor:
    """source [B, S] -> [longest + 1, B] with EOS after each sentence. Reversal leaves EOS last."""
    tokens = nn.functional.pad(source.T[: int(lengths.max())], (0, 0, 0, 1), value=PAD)
    ends = to_device(lengths, source.device)
    if reverse:
        tokens = tokens.gather(0, reversal(ends, len(tokens)))
    return tokens.scatter(0, ends[None], EOS).contiguous()


def padding_bias(lengths: Tensor, like: Tensor) -> Tensor:
    """For like [B, S, ...], a term [B, S] that keeps attention off the padding."""
    ends = to_device(lengths, like.device)
    padding = torch.arange(like.shape[1], device=like.device) >= ends[:, None]
    return like.new_zeros(padding.shape).masked_fill_(padding, -torch.inf)


def at_positions(sequence: Tensor, positions: Tensor) -> Tensor:
    """sequence [T, B, width] -> [n, width], so that the output layer is not spent on padding."""
    return sequence.flatten(0, 1).index_select(0, positions)


def fixed_source(network: Network, size: int, lengths: Tensor) -> Tensor:
    """A made-up source for `network`: ids [B, S] below `size`, or for a captioner features [B, size]."""
    if hasattr(network, "feature_mean"):
        return torch.arange(len(lengths) * size).view(-1, size).to(network.output.weight.dtype).sin()
    positions = torch.arange(int(lengths.max()))
    return ((7 * positions + lengths[:, None]) % size).masked_fill(positions >= lengths[:, None], PAD)


@torch.no_grad()
def initialise(network: nn.Module, scheme: str, scale: float) -> None:
    """See `Recipe.init`. Under its Gaussian schemes, a layer's own `initialise` has the last word."""
    if scheme == "pytorch":
        return
    layers = [layer for layer in network.modules() if not isinstance(layer, _NORMS)]
    for layer in layers:
        for name, parameter in layer.named_parameters(recurse=False):
            if scheme == "uniform":
                parameter.uniform_(-scale, scale)
            elif parameter.dim() < 2:
                if "bias" in name:
                    parameter.zero_()
            elif scheme == "orthogonal":
                parameter.normal_(0, scale)
            else:
                parameter.normal_(
                    0, 1 if isinstance(layer, nn.Embedding) else scale / parameter[0].numel() ** 0.5
                )
    if scheme == "uniform":
        return
    for layer in layers:
        if initialise_layer := getattr(layer, "initialise", None):
            initialise_layer(scheme, scale)
        elif isinstance(layer, nn.LSTM | nn.LSTMCell) and scheme == "fan-in":
            for name, bias in layer.named_parameters():
                if name.startswith("bias_ih"):
                    bias.chunk(4)[1].fill_(1.0)  # the forget gates start open
        elif isinstance(layer, nn.LSTM) and scheme == "deep-lstm":
            # Gates near one half shrink a signal about fourfold in each layer, which leaves plain SGD on a
            # plateau. The upper layers' input weights make up for that.
            for name, weight in layer.named_parameters():
                if name.startswith("weight_hh"):
                    weight.mul_(0.7)
                elif name.startswith("weight_ih") and not name.startswith("weight_ih_l0"):
                    weight.mul_(3)


class _SkipFilling(TorchFunctionMode):
    """Skips the filling of weights, for which the meta device would import torch's compiler."""

    def __init__(self, tensors: float) -> None:
        super().__init__()
        self.operations_left = tensors * _OPERATIONS_PER_TENSOR

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.operations_left -= 1
        if self.operations_left < 0:
            raise ValueError("the network has too many layers")
        if getattr(function, "__name__", "") in ("normal_", "uniform_", "kaiming_uniform_"):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **(kwargs or {}))


def without_values(network: type[Network], *arguments: Any, tensors: float = math.inf) -> Network:
    """Shapes alone, which cost no memory. A network of far more than `tensors` tensors is a ValueError."""
    with torch.device("meta"), _SkipFilling(tensors):
        return network(*arguments)


def count_weights(network: Network) -> Size:
    """Takes half of the weights between the embeddings and the output layer to belong to each side."""
    output = network.output.weight
    tables = {layer.weight for layer in network.modules() if isinstance(layer, nn.Embedding)} - {output}
    hidden = [weight for weight in set(network.parameters()) - tables - {output} if weight.dim() > 1]
    side = sum(weight.numel() for weight in hidden) // 2
    units = sum(len(weight) for weight in hidden) // 16  # an LSTM's unit has eight rows, on each of two sides
    return Size(sum(table.numel() for table in tables), side, side + output.numel(), units=units)
