"""`make test-gpu`. Without a GPU, only the check that the benchmark's code runs is left."""

import copy
import itertools
from types import SimpleNamespace

import pytest
import torch

from benchmarks.gpu import measure
from lightning_modules.decoding.batches import score_candidates, search_all
from lightning_modules.decoding.search import SearchOptions
from lightning_modules.kernels.layers import summed_loss
from reproductions.design.config import load_settings
from reproductions.design.papers import PAPER_OF_SYSTEM, load_paper
from tests.support.cli import cli, settings
from tests.support.networks import KINDS, TEXT_KINDS, batch_of, tiny

SOURCES, TARGETS = [[4, 5, 6, 7, 8], [9, 10], [11]], [[6, 7], [8, 9, 10, 11, 4], [13]]


def gpus(count):
    skip = pytest.mark.skipif(torch.cuda.device_count() < count, reason=f"needs {count} CUDA device(s)")
    return lambda test: pytest.mark.gpu(skip(test))


def gradients(network, batch):
    features = network.train().teach(batch.source, batch.lengths, batch.previous, batch.positions)
    return torch.autograd.grad(summed_loss(network.output, features, batch.targets), network.parameters())


@pytest.mark.parametrize("system", ["bahdanau", "show-and-tell"])
def test_the_benchmark_runs_on_a_cpu(system, monkeypatch):
    # Each reading of this clock comes a second after the last, so the rates are the counts, divided by that.
    monkeypatch.setattr("benchmarks.gpu.time", SimpleNamespace(perf_counter=itertools.count(1).__next__))
    batch = load_settings(load_paper(PAPER_OF_SYSTEM[system]), "demo", "paper").training.batch_size
    measured = measure(system, "demo", "cpu", "32", steps=3, sentences=2)
    assert measured["tokens_per_second"] in (29 * batch, 29 * (batch + 1024 % batch) / 2)  # one may be short
    assert measured["sentences_per_second"] == 2


@gpus(1)
@pytest.mark.parametrize("kind", KINDS)
def test_gradients_equal_the_cpus(kind):
    network, batch = tiny(kind), batch_of(kind, SOURCES, TARGETS)
    on_gpu = gradients(copy.deepcopy(network).cuda(), batch.to("cuda"))
    torch.testing.assert_close(on_gpu, gradients(network, batch), check_device=False)


@gpus(1)
@pytest.mark.parametrize("kind", TEXT_KINDS)
def test_search_and_scoring_equal_the_cpus(kind):
    networks = tiny(kind), tiny(kind).cuda()
    expected, found = (
        [best[0].tokens for best in search_all([network] * 2, SOURCES, SearchOptions(4))]
        for network in networks
    )
    assert found == expected
    on_cpu, on_gpu = (score_candidates([network], SOURCES, [TARGETS] * 3) for network in networks)
    torch.testing.assert_close(on_gpu, on_cpu)


@gpus(1)
@pytest.mark.parametrize("kind", KINDS)
def test_a_step_never_waits_for_the_gpu(kind):
    network, batch = tiny(kind).cuda(), batch_of(kind, SOURCES, TARGETS).to("cuda")
    expected = gradients(network, batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = gradients(network, batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(found, expected)


def trained(tmp_path, system, *options):
    return cli(
        "train",
        system,
        "--scale",
        "demo",
        "--recipe",
        "modern",
        "--steps",
        150,
        *options,
        "--out",
        tmp_path,
        "--json",
    ).json


@gpus(1)
@pytest.mark.parametrize(
    ("system", "precision"),
    [
        *itertools.product(["bahdanau", "sutskever"], ["32", "bf16-mixed", "16-mixed"]),
        ("cho", "tf32"),
        ("show-and-tell", "tf32"),
    ],
)
def test_every_system_and_every_precision_learns(system, precision, tmp_path):
    assert trained(tmp_path, system, *settings(training__precision=precision))["valid_perplexity"] < 40


@gpus(2)
def test_two_gpus_match_one(tmp_path):
    one, two = (trained(tmp_path / str(count), "bahdanau", "--devices", count) for count in (1, 2))
    assert two["valid_perplexity"] == pytest.approx(one["valid_perplexity"], rel=0.05)
