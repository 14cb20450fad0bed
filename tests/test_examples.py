"""The example systems, as a user runs them: from a folder outside the checkout."""

import ast
import json
import re
import shutil
from pathlib import Path

import pytest
import torch

import lightning_modules
from lightning_modules import Recipe, systems
from lightning_modules.decoding.batches import search_all
from lightning_modules.decoding.search import SearchOptions
from lightning_modules.layers.network import Network
from tests.support.cli import ROOT, cli, settings
from tests.support.networks import WORDS, batch_of
from tests.support.pretend_gpu import CUDA, PretendGpu

SMALL = {
    "luong": {"embedding": 16, "hidden": 16},
    "transformer": {"width": 16, "inner": 32, "heads": 2, "layers": 2},
}
SOURCES, TARGETS = [[9, 10], [4, 5, 6, 7, 8], [11]], [[6, 7], [8, 9, 10, 11, 4], [13]]


@pytest.fixture(autouse=True)
def no_plugin_is_loaded(monkeypatch):
    built_in = {system.name: system for system in systems.all_systems() if system.built_in}
    monkeypatch.setattr(systems, "_systems", built_in)
    monkeypatch.setattr(systems, "_loaded", [])


def module_of(name):
    systems.load_plugin(ROOT / "examples" / f"{name}.py")
    torch.manual_seed(0)
    return systems.system_named(name).module(WORDS, WORDS, recipe=Recipe(), **SMALL[name]).double().eval()


@pytest.mark.parametrize("name", SMALL)
def test_only_public_names_are_imported(name):
    nodes = ast.walk(ast.parse((ROOT / "examples" / f"{name}.py").read_text()))
    for node in (node for node in nodes if isinstance(node, ast.ImportFrom)):
        if node.module.partition(".")[0] not in ("dataclasses", "torch"):
            assert node.module == "lightning_modules"
            assert {alias.name for alias in node.names} <= set(lightning_modules.__all__)


@pytest.mark.parametrize("name", SMALL)
def test_the_search_scores_as_teacher_forcing_does_alone(name):
    module = module_of(name)
    found = search_all([module.network], SOURCES, SearchOptions(3, nbest=2))
    for source, hypotheses in zip(SOURCES, found, strict=True):
        for hypothesis in hypotheses:
            batch = batch_of(name, [source], [hypothesis.tokens])
            target = batch.targets[None, : len(hypothesis.tokens) + hypothesis.finished]
            taught = module(batch.source, batch.lengths, target).gather(2, target[..., None]).sum()
            assert hypothesis.log_prob == pytest.approx(taught.item())


@pytest.mark.parametrize("name", SMALL)
def test_a_training_step_never_waits_for_a_gpu(name):
    module = module_of(name).train()
    with PretendGpu(module) as gpu:
        module.training_step(batch_of(name, SOURCES, TARGETS).to(CUDA), 0).backward()
    assert gpu.waits == [] and all(parameter.grad is not None for parameter in module.parameters())


@pytest.mark.parametrize("name", SMALL)
def test_a_size_without_an_estimate_counts_the_matrices(name):
    matrices = sum(weight.numel() for weight in module_of(name).parameters() if weight.dim() > 1)
    assert systems.system_named(name).size(SMALL[name], WORDS, WORDS).weights == matrices


def test_a_subclass_with_its_own_step_loses_the_inherited_teacher_forcing():
    transformer = type(module_of("transformer").network)
    assert type("Same", (transformer,), {}).teach is transformer.teach is not Network.teach
    assert type("Changed", (transformer,), {"advance": None}).teach is Network.teach


def test_the_manual_lists_every_public_name_and_its_systems_train(tmp_path):
    manual = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in lightning_modules.__all__ if f"`{name}`" not in manual] == []
    blocks = [code for code in re.findall("```python\n(.*?)```", manual, re.S) if "register_system(" in code]
    for name, code in zip(["bag", "blind"], blocks, strict=True):
        (tmp_path / f"{name}.py").write_text(code)
        systems.load_plugin(tmp_path / f"{name}.py")
        module = systems.system_named(name).module(WORDS, WORDS, hidden=4)
        module.training_step(batch_of(name, SOURCES, TARGETS), 0).backward()
        assert module.network.source_embedding.weight.grad.any()
        assert all(search_all([module.network.eval()], SOURCES, SearchOptions(2)))
    assert not module.network.attention.query.weight.grad.any()  # no kernel gave the blind their sight back


def test_a_faulty_registration_is_refused():
    module = type(module_of("luong"))
    with pytest.raises(ValueError, match="called cho already"):
        systems.register_system("cho", module)
    with pytest.raises(ValueError, match="small letters"):
        systems.register_system("../luong", module)
    with pytest.raises(TypeError, match="needs a TranslationModule"):
        systems.register_system("network", module.network_type)


def test_training_translating_and_an_ensemble_of_both(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = [shutil.copy(ROOT / "examples" / f"{name}.py", f"{name}.py") for name in SMALL]
    models = []
    for (name, shape), file in zip(SMALL.items(), files, strict=True):
        small = {f"model__{key}": value for key, value in shape.items()}
        small |= {"data__max_pairs": 1000, "training__batch_size": 16, "training__validation_pairs": 16}
        options = ["--scale", "demo", "--steps", 60, *settings(**small), "--out", "runs", "--json"]
        trained = cli("train", name, *options, "--plugin", file).json
        assert (
            trained["valid_perplexity"]
            < json.loads(Path(trained["model"], "model.json").read_text())["sizes"][1] / 3
        )
        models.append(trained["model"])
    text = "The dog sees a cat.\n"

    def translated(*members):
        return cli("translate", *members, "--beam", 3, "--plugin", *files, stdin=text).lines

    for model in models:
        assert translated(model, model) == translated(model) != [""]
    assert translated(*models) == translated(*reversed(models)) != [""]
    del systems._systems["luong"]
    cli("translate", models[0], stdin=text).refuses("'luong'", "--plugin FILE")
