"""The twins of the LSTM and its networks. Teacher forcing gives the decoder all its inputs in one call."""

import torch
from torch import Tensor

from lightning_modules.copier import CopierNetwork
from lightning_modules.kernels.stock import unpatched
from lightning_modules.layers.lstm import Lstm, LstmDecoder, LstmState
from lightning_modules.layers.network import Network, at_positions
from lightning_modules.show_and_tell import ShowAndTellNetwork
from lightning_modules.sutskever import SutskeverNetwork

# Each stretch costs a kernel call, which only repays itself on a CPU and for a few lengths.
_MOST_STRETCHES = 4


class FastLstm(Lstm):
    def last_state(self, inputs: Tensor, lengths: Tensor) -> LstmState:
        """Packing bars the fused CPU kernel, so a batch of few lengths is read in unpacked stretches."""
        ends = lengths.unique().tolist()
        if len(ends) > 1 and (inputs.is_cuda or self.bidirectional or len(ends) > _MOST_STRETCHES):
            return super().last_state(inputs, lengths)
        h, c = self(inputs[: ends[0]])[1]
        for begin, end in zip(ends, ends[1:], strict=False):
            rows = torch.nonzero(lengths >= end)[:, 0]
            later = self(inputs[begin:end].index_select(1, rows), (h[:, rows], c[:, rows]))[1]
            h, c = h.index_copy(1, rows, later[0]), c.index_copy(1, rows, later[1])
        return h, c


def _teach(
    self: SutskeverNetwork | ShowAndTellNetwork | CopierNetwork,
    source: Tensor,
    lengths: Tensor,
    previous: Tensor,
    positions: Tensor,
) -> Tensor:
    if not (unpatched(self) and type(self.writer) is LstmDecoder):
        return Network.teach(self, source, lengths, previous, positions)
    state = self.start(source, lengths)
    outputs, _ = self.writer(previous, state.hypotheses)
    if isinstance(self, CopierNetwork) and self.combiner is not None:
        outputs = self.attend(outputs.transpose(0, 1).contiguous(), state)[0].transpose(0, 1)
    return at_positions(outputs, positions)


class FastSutskever(SutskeverNetwork):
    teach = _teach


class FastShowAndTell(ShowAndTellNetwork):
    teach = _teach


class FastCopier(CopierNetwork):
    teach = _teach
