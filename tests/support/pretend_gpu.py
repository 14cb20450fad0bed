"""Runs the code's CUDA branches on a CPU, and records where the host would wait for the device.

Values are real. A tensor is "on the device" if its storage is in a set, and then says so when asked.
Mixing devices raises, as it does on a GPU. cuDNN, CUDA's autocast rules, streams and NCCL are not modelled.
With `device=MPS` it is Apple's GPU, which has no float64 and no foreach kernels, and whose copies must block.

    with PretendGpu(network) as gpu:
        step(network, batch.to(CUDA))
    assert gpu.waits == []
"""

import sys
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch
from weakref import WeakSet

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CUDA, MPS = torch.device("cuda", 0), torch.device("mps", 0)
_TORCH = str(Path(torch.__file__).parent)
# These take their lengths on the host. On a GPU each is one call, however a CPU computes it.
_RECURRENT = {"lstm", "_pack_padded_sequence", "_pad_packed_sequence"}
_INDEXING = {"__getitem__", "__setitem__"}
_READ_BACK = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def _tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _caller(outside_torch=True):
    frame = sys._getframe()
    while (
        frame.f_code.co_filename == __file__ or outside_torch and frame.f_code.co_filename.startswith(_TORCH)
    ):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


def _is_gpu(device):
    return isinstance(device, str | torch.device) and torch.device(device).type in ("cuda", "mps")


class PretendGpu(ExitStack):
    def __init__(self, *modules, device=CUDA):
        super().__init__()
        self.device = device
        self.answers = {"device": device, "is_cuda": device == CUDA, "is_mps": device == MPS, "is_cpu": False}
        self.waits = []  # the file and line of each
        self.operations = 0  # on the device, views excluded
        self.autocast_lstms = 0  # calls that cuDNN's autocast rule would have rounded to float16
        self.call = None  # the name of the running torch function, if it works on the device
        self._storages = WeakSet()
        self.place(*(tensor for module in modules for tensor in [*module.parameters(), *module.buffers()]))

    def __enter__(self):
        if self.device == MPS:  # gradient clipping learns the device from C++, and so would answer for a CPU
            for question in ("_device_has_foreach_support", "_has_foreach_support"):
                self.enter_context(patch(f"torch.nn.utils.clip_grad.{question}", return_value=False))
        self.enter_context(_Calls(self))
        self.enter_context(_Operations(self))
        return self

    def place(self, *values):
        for tensor in _tensors(values):
            if self.device == MPS and tensor.dtype == torch.float64:
                raise TypeError(f"this device has no float64, at {_caller()}")
            self._storages.add(tensor.untyped_storage())

    def holds(self, value):
        return isinstance(value, torch.Tensor) and value.untyped_storage() in self._storages

    def wait(self):
        self.waits.append(_caller())


class _Calls(TorchFunctionMode):
    """Sees torch's Python interface: questions about devices, copies between them, and mixtures."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        gpu, name, kwargs = self.gpu, function.__name__, dict(kwargs or {})
        if name == "__get__":
            asked = getattr(function.__self__, "__name__", None)
            return gpu.answers[asked] if asked in gpu.answers and gpu.holds(args[0]) else function(*args)
        if name in ("to", "cpu", "cuda") and (moved := self._moved(name, args, kwargs)) is not None:
            return moved
        tensors, asked_for = _tensors(args, kwargs), _is_gpu(kwargs.get("device"))
        if not asked_for and not any(map(gpu.holds, tensors)):
            return function(*args, **kwargs)
        self._check(name, args, tensors)
        if asked_for:
            kwargs["device"] = "cpu"
        gpu.call = name
        try:
            result = function(*args, **kwargs)
        finally:
            gpu.call = None
        if name in _RECURRENT:
            gpu.operations += 1
            gpu.autocast_lstms += name == "lstm" and torch.is_autocast_enabled("cuda")
            gpu.place(result if name == "lstm" else result[0])
        elif asked_for:
            result = result.clone() if name == "as_tensor" and not gpu.holds(result) else result
            gpu.place(result)
        return result

    def _check(self, name, args, tensors):
        gpu = self.gpu
        on_host = [tensor for tensor in tensors if tensor.dim() and not gpu.holds(tensor)]
        if name == "numpy":
            raise TypeError(f"numpy() of a tensor on the device, at {_caller()}")
        if name in _INDEXING and gpu.holds(args[0]):
            index = args[1] if isinstance(args[1], tuple) else args[1:2]
            if on_host or any(
                isinstance(part, list) or getattr(part, "dtype", None) == torch.bool for part in index
            ):
                gpu.wait()
        elif name in ("tolist", "tensor", "new_tensor") or name == "as_tensor" and not gpu.holds(args[0]):
            gpu.wait()
        elif name in _RECURRENT:
            if not gpu.holds(args[0]) or any(
                gpu.holds(part) for part in tensors if part.dtype == torch.int64
            ):
                raise RuntimeError(f"{name} needs its values on the device and its lengths on the host")
        elif on_host:
            raise RuntimeError(f"{name} mixes devices, at {_caller()}")

    def _moved(self, name, args, kwargs):
        """None where the call changes only a type."""
        tensor, gpu = args[0], self.gpu
        named = (
            value for value in (*args[1:], kwargs.get("device")) if isinstance(value, str | torch.device)
        )
        if (target := next(named, None) if name == "to" else name) is None:
            return None
        # Gradient clipping learns its tensors' device from C++, which cannot be deceived.
        if _is_gpu(target) == gpu.holds(tensor) or _caller(outside_torch=False).startswith("clip_grad"):
            return tensor
        if not kwargs.get("non_blocking"):
            gpu.wait()
        elif gpu.device == MPS:
            raise RuntimeError(f"a copy that does not block may read freed memory here, at {_caller()}")
        copy = tensor.clone()
        if _is_gpu(target):
            gpu.place(copy)
        return copy


class _Operations(TorchDispatchMode):
    """Sees the operations beneath, the backward pass's too: where results lie, and what must be read back."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        gpu, result = self.gpu, operation(*args, **(kwargs or {}))
        inputs, name = _tensors(args, kwargs), operation.overloadpacket.__name__
        if gpu.call in (None, *_RECURRENT) or inputs and not any(map(gpu.holds, inputs)):
            return result
        gpu.place(result)
        if name in ("item", "is_nonzero") or name != "index" and _READ_BACK & set(operation.tags):
            gpu.wait()
        elif not operation.is_view and "empty" not in name:
            gpu.operations += 1
        return result
