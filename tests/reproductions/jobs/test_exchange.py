"""The hook that exchanges touched rows, with CUDA's streams played by stand-ins."""

from types import SimpleNamespace

import torch
from torch.futures import Future

from reproductions.training import fit


def test_row_indices_are_recorded_on_the_stream_that_reads_them_last(monkeypatch):
    """A future's callback runs on a stream of its own. torch records only the future's value on it."""
    stream, recorded, reduction = SimpleNamespace(name="backward"), [], Future()

    class OnGpu(torch.Tensor):
        is_cuda = True

        def record_stream(self, stream):
            recorded.append((self.tolist(), stream))

    def all_reduce(values, *operation, async_op=False):
        reduced.append(values)
        return SimpleNamespace(get_future=lambda: reduction)

    reduced = []
    monkeypatch.setattr(torch.distributed, "all_reduce", all_reduce)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream.name)
    table, bias = torch.zeros(4, 1), torch.zeros(1)
    buffer = torch.tensor([0.0, 2, 0, 4, 6]).as_subclass(OnGpu)
    bucket = SimpleNamespace(
        parameters=lambda: [table, bias],
        gradients=lambda: [buffer[:4].view(4, 1), buffer[4:]],
        buffer=lambda: buffer,
    )
    averaged = fit._average({table}, bucket)
    stream.name = "callback"
    reduction.set_result([reduced[-1]])
    assert averaged.wait().tolist() == [0, 1, 0, 2, 3]
    assert recorded == [([1, 3], "callback")]
