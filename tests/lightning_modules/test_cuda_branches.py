"""What a CPU can prove of a GPU: the CUDA branches give the same values, mix no devices and do not wait."""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pytest
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.utilities import move_data_to_device
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader

from datamodules.tokens import EOS
from lightning_modules import Recipe
from lightning_modules.decoding.batches import score_candidates, search_all
from lightning_modules.decoding.search import SearchOptions
from lightning_modules.kernels.layers import summed_loss
from lightning_modules.systems import system_named
from lightning_modules.training.optimizers import orthogonalise
from tests.support.networks import FEATURES, KINDS, WORDS, batch_of, sources, tiny
from tests.support.pretend_gpu import CUDA, MPS, PretendGpu
from tests.support.tiny_corpus import QUIET, weights

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*LeafSpec")

SOURCES, TARGETS = [[9, 10], [4, 5, 6, 7, 8], [11]], [[6, 7], [8, 9, 10, 11, 4], [13]]
SYSTEMS = ["sutskever", "cho-bidirectional", "bahdanau-released", "copier-attention", "captioner"]


def test_the_pretence_notices_waits_and_mixed_devices():
    host = torch.arange(3)
    with PretendGpu() as gpu:
        device = host.to(CUDA, non_blocking=True) + 1
        assert device.is_cuda and not host.is_cuda and (gpu.waits, gpu.operations) == ([], 1)
        host.to(CUDA), device.tolist(), bool(device.any()), device.nonzero(), device[host], device[device > 1]
        assert len(gpu.waits) == 6 and not device.cpu().is_cuda
        with pytest.raises(RuntimeError, match="mixes devices"):
            device + host


class OnPretendGpu(Callback):
    """Pretends from a batch's transfer to the end of its optimiser step."""

    def __init__(self, device=CUDA):
        self.device = device

    def on_train_start(self, trainer, module):
        self.gpu = PretendGpu(module, device=self.device)
        module.transfer_batch_to_device = self.transfer

    def transfer(self, batch, device, index):
        self.gpu.__enter__()
        return move_data_to_device(batch, self.device)

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.gpu.close()

    def on_exception(self, trainer, module, exception):
        self.gpu.close()


def trained(kind, callbacks, dropout=0.0, dtype=torch.float64, **recipe):
    name, settings = KINDS[kind]
    sizes = {"copier": [WORDS], "show-and-tell": [FEATURES, WORDS]}.get(name, [WORDS, WORDS])
    settings = settings | ({"dropout": dropout} if dropout else {})
    torch.manual_seed(0)
    module = system_named(name).module(*sizes, recipe=Recipe(**recipe), embedding=5, hidden=6, **settings)
    batch = batch_of(kind, SOURCES, TARGETS)
    if name == "show-and-tell":
        batch = replace(batch, source=batch.source.to(dtype))
    trainer = Trainer(**QUIET, max_epochs=1, callbacks=callbacks)
    trainer.fit(module.to(dtype), DataLoader([batch] * 2, batch_size=None))
    return weights(module)


@pytest.mark.parametrize("kind", SYSTEMS)
@pytest.mark.parametrize(("optimizer", "kernels"), [("muon", "fast"), ("sgd", "plain")])
def test_a_training_step_equals_the_cpus_and_never_waits(kind, optimizer, kernels):
    pretence, recipe = OnPretendGpu(), {"optimizer": optimizer, "kernels": kernels}
    torch.testing.assert_close(trained(kind, [pretence], **recipe), trained(kind, [], **recipe))
    assert pretence.gpu.waits == [] and pretence.gpu.operations > 100


@pytest.mark.parametrize("kind", ["bahdanau-released", "captioner"])
def test_dropout_and_scheduled_sampling_never_wait(kind):
    pretence = OnPretendGpu()
    trained(kind, [pretence], dropout=0.2, sampling="always")
    assert pretence.gpu.waits == []


@pytest.mark.parametrize("kind", SYSTEMS)
def test_the_search_equals_the_cpus_and_seldom_waits(kind):
    network = tiny(kind)
    given = sources(kind, SOURCES)[0].numpy() if kind == "captioner" else SOURCES
    with torch.no_grad():
        network.output.bias[EOS] = -torch.inf  # no end token, so that only the length decides

    def searched(tokens):
        options = SearchOptions(3, max_length=tokens)
        return [found[0].tokens for found in search_all([network] * 2, given, options)]

    waits = []
    for tokens in (4, 16):
        with PretendGpu(network) as gpu:
            found = searched(tokens)
        assert found == searched(tokens) and len(found[0]) == tokens
        waits.append(len(gpu.waits))
    assert waits[1] - waits[0] <= (16 - 4) / 4


def test_the_pretended_apple_gpu_refuses_what_the_real_one_lacks():
    weight = torch.nn.Parameter(torch.ones(3))
    weight.grad = torch.ones(3)
    with PretendGpu(device=MPS):
        with pytest.raises(TypeError, match="no float64"):
            torch.ones(3).to(MPS).double()
        with pytest.raises(RuntimeError, match="foreach"):
            torch.nn.utils.clip_grad_norm_([weight], 1.0, foreach=True)


@pytest.mark.parametrize("kind", SYSTEMS)
def test_a_module_trains_on_apples_gpu(kind):
    options = {"dtype": torch.float32, "optimizer": "muon"}
    pretence = OnPretendGpu(MPS)
    torch.testing.assert_close(
        trained(kind, [pretence], **options), trained(kind, [], **options), atol=1e-3, rtol=0
    )
    assert pretence.gpu.operations > 100


@pytest.mark.parametrize("kind", SYSTEMS[:4])
def test_the_search_and_scoring_run_on_apples_gpu(kind):
    network, options = tiny(kind).float(), SearchOptions(3, alpha=1.0, keep_attention=True)

    def results():
        found = [hypotheses[0].tokens for hypotheses in search_all([network], SOURCES, options)]
        return found, score_candidates([network], SOURCES, [TARGETS] * 3)[0]

    with PretendGpu(network, device=MPS):
        found, scores = results()
    assert (found, pytest.approx(scores, rel=1e-5)) == results()


def test_muon_multiplies_in_float32_without_tf32_and_then_restores_it(request):
    matmul, products = torch.backends.cuda.matmul, set()
    request.addfinalizer(partial(setattr, matmul, "allow_tf32", matmul.allow_tf32))
    matmul.allow_tf32 = True

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in ("matmul", "baddbmm"):
                products.add((args[0].dtype, matmul.fp32_precision))
            return function(*args, **(kwargs or {}))

    with PretendGpu(), Watch():
        orthogonalise(torch.randn(2, 4, 8).to(CUDA))
    assert products == {(torch.float32, "ieee")} and matmul.allow_tf32


def test_the_operations_of_an_rnnsearch_step():
    network, words = tiny("bahdanau-released").train(), [[4] * 28] * 2
    with PretendGpu(network) as gpu:
        batch = batch_of("bahdanau", words, words).to(CUDA)
        features = network.teach(batch.source, batch.lengths, batch.previous, batch.positions)
        summed_loss(network.output, features, batch.targets).backward()
    assert gpu.operations == pytest.approx(1560, rel=0.03)  # as docs/hardware.md states


@contextmanager
def cuda_autocast(dtype):
    """torch.autocast turns itself off on a machine without CUDA."""
    before = torch.get_autocast_dtype("cuda")
    torch.set_autocast_dtype("cuda", dtype)
    torch.set_autocast_enabled("cuda", True)
    try:
        yield
    finally:
        torch.set_autocast_enabled("cuda", False)
        torch.set_autocast_dtype("cuda", before)


@pytest.mark.parametrize("kind", ["sutskever", "captioner", "copier"])
@pytest.mark.parametrize(("dtype", "rounded"), [(torch.bfloat16, 0), (torch.float16, 2)])
def test_lstms_are_rounded_to_float16_only_where_a_loss_scaler_guards_them(kind, dtype, rounded):
    network = tiny(kind)
    with PretendGpu(network) as gpu, cuda_autocast(dtype):
        batch = batch_of(kind, SOURCES, TARGETS).to(CUDA)
        network.teach(batch.source, batch.lengths, batch.previous, batch.positions)
    assert gpu.autocast_lstms == rounded
