"""bfloat16 by emulation: any CPU rounds as one with AVX512-BF16 or AMX does, only slowly."""

from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from datamodules import DataError
from lightning_modules import precision
from lightning_modules.decoding.batches import search_all
from lightning_modules.decoding.search import SearchOptions
from lightning_modules.kernels import layers, products
from lightning_modules.precision import resolve_precision
from tests.support.networks import KINDS, batch_of, tiny

SOURCES, TARGETS = [[4, 5, 6, 7, 8], [9, 10], [11]], [[6, 7], [8, 9, 10, 11, 4], [13]]


@pytest.mark.parametrize(
    ("flag", "auto"), [("avx512f", "32"), ("avx512_bf16", "bf16-mixed"), ("amx_bf16", "bf16-mixed")]
)
def test_auto_follows_the_processor(tmp_path, monkeypatch, flag, auto):
    (tmp_path / "cpuinfo").write_text(f"flags\t: fpu avx2 {flag} sse\n")
    monkeypatch.setattr(precision, "_CPU_INFO", tmp_path / "cpuinfo")
    assert [resolve_precision("auto", on_gpu) for on_gpu in (False, True)] == [auto, "tf32"]
    assert resolve_precision("32", False) == resolve_precision("32", True) == "32"
    for asked in {"16-mixed", "bf16-mixed"} - {auto}:
        with pytest.raises(DataError, match=asked):
            resolve_precision(asked, False)


@pytest.fixture
def emulated(monkeypatch):
    """Rounds even small products, and has torch's step-by-step LSTM stand in for oneDNN's."""
    lstm = torch.lstm

    def stepwise(inputs, state, *rest):
        assert [part.dtype for part in (inputs, *state)] == [torch.bfloat16, torch.bfloat16, torch.float32]
        with torch.autocast("cpu", torch.bfloat16):
            return lstm(inputs, state, *rest)

    monkeypatch.setattr(products, "_FEWEST_TO_ROUND", 0)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    monkeypatch.setattr(torch, "lstm", stepwise)
    layers._lstms_can_round.cache_clear()
    assert layers._lstms_can_round()
    yield
    layers._lstms_can_round.cache_clear()


def loss_and_gradient(kind, kernels=True):
    network, batch = tiny(kind, kernels=kernels).float(), batch_of(kind, SOURCES, TARGETS)
    batch = replace(batch, source=batch.source.float()) if kind.startswith("captioner") else batch

    def run(rounded):
        with torch.autocast("cpu", torch.bfloat16, enabled=rounded):
            features = network.teach(batch.source, batch.lengths, batch.previous, batch.positions)
            loss = layers.summed_loss(network.output, features, batch.targets)
        return loss, torch.cat([part.flatten() for part in torch.autograd.grad(loss, network.parameters())])

    return run


class Types(TorchDispatchMode):
    """The types that each operation gave."""

    def __init__(self):
        super().__init__()
        self.of = {}

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        self.of.setdefault(operation.overloadpacket.__name__, set()).add(getattr(result, "dtype", None))
        return result


@pytest.mark.parametrize("kind", KINDS)
def test_products_are_rounded_and_the_gradient_stays_close(kind, emulated):
    run = loss_and_gradient(kind)
    exact_loss, exact = run(False)
    with Types() as types:
        loss, gradient = run(True)
    assert types.of["mm"] == {torch.bfloat16} or "copier" in kind  # which packs its sources
    assert types.of["_softmax"] == {torch.float32}
    assert types.of.get("lerp", {torch.float32}) == {torch.float32}  # the gated units' states
    assert loss.dtype == torch.float32 and loss.item() == pytest.approx(exact_loss.item(), rel=0.01)
    assert 0 < (gradient - exact).norm() < 0.1 * exact.norm()


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("kind", ["sutskever", "cho", "bahdanau-released", "copier-attention"])
def test_a_users_own_autocast_works_on_this_cpu_whatever_it_has(kind, kernels):
    run = loss_and_gradient(kind, kernels)
    (exact_loss, _), (loss, gradient) = run(False), run(True)
    assert loss.item() == pytest.approx(exact_loss.item(), rel=0.02) and gradient.isfinite().all()


@pytest.mark.parametrize("kind", ["sutskever", "bahdanau-released"])
def test_the_search_is_the_same_under_autocast(kind, emulated):
    networks, options = [tiny(kind).float()], SearchOptions(3, nbest=3)
    with torch.autocast("cpu", torch.bfloat16):
        found = search_all(networks, SOURCES, options)
    assert found == search_all(networks, SOURCES, options)
