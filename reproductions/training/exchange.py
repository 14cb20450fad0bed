"""How ranks sum their gradients. Embeddings are most of a large model, and a batch touches few rows."""

import torch
import torch.distributed as dist
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor, nn
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel


class ExactDDP(DDPStrategy):
    """`exchange` is the setting of that name: "touched-rows" adds a hook to DDP, and "plain" does not."""

    def __init__(self, exchange: str) -> None:
        super().__init__(
            # Otherwise DDP regroups the gradients after a process's first step. With three ranks or more that
            # changes the order of the sums, and a resumed run would drift from an uninterrupted one.
            find_unused_parameters=True,
            gradient_as_bucket_view=True,
            broadcast_buffers=False,  # a collective in forward would hang on unequal validation shards
        )
        self._exchange = exchange

    def configure_ddp(self) -> None:
        super().configure_ddp()
        assert isinstance(self.model, DistributedDataParallel)
        if self._exchange == "touched-rows":
            tables = {layer.weight for layer in self.model.modules() if isinstance(layer, nn.Embedding)}
            self.model.register_comm_hook(tables, _average)


def _average(tables: set[Tensor], bucket: dist.GradBucket) -> Future[Tensor]:
    """Leaves out the rows of an embedding whose gradient is zero on every rank. Uses only all-reduce."""
    if tables.isdisjoint(bucket.parameters()):
        return _mean_over_ranks(bucket.buffer()).then(lambda done: done.value()[0])
    buffer, gradients = bucket.buffer(), bucket.gradients()
    chosen = [
        _touched_rows(gradient) if parameter in tables else ...
        for parameter, gradient in zip(bucket.parameters(), gradients, strict=True)
    ]
    parts = [gradient[rows] for gradient, rows in zip(gradients, chosen, strict=True)]

    def put_back(done: Future[list[Tensor]]) -> Tensor:
        means = done.value()[0].split([part.numel() for part in parts])
        for gradient, rows, part, mean in zip(gradients, chosen, parts, means, strict=True):
            if isinstance(rows, Tensor) and rows.is_cuda:
                # This callback runs on a stream of its own, and `rows` is freed when it returns. Unless told,
                # the allocator would give that memory to the backward pass before this stream has read it.
                rows.record_stream(torch.cuda.current_stream(rows.device))
            gradient[rows] = mean.view(part.shape)
        return buffer

    return _mean_over_ranks(torch.cat([part.flatten() for part in parts])).then(put_back)


def _touched_rows(gradient: Tensor) -> Tensor:
    touched = gradient.any(dim=1).to(torch.uint8)  # [V]
    dist.all_reduce(touched, dist.ReduceOp.MAX)
    return touched.nonzero()[:, 0]  # a GPU's host waits here, to learn how many there are


def _mean_over_ranks(values: Tensor) -> Future[list[Tensor]]:
    return dist.all_reduce(values.div_(dist.get_world_size()), async_op=True).get_future()
