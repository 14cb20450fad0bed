"""A model folder is input: it may be damaged, or a stranger's."""

import json
import shutil

import pytest
import torch

from datamodules import DataError, TranslationDataModule
from lightning_modules import Bahdanau, BahdanauNetwork, Sutskever, load_model, save_model
from lightning_modules.description import describe_model
from lightning_modules.kernels.twins import plain_type
from lightning_modules.layers.network import Network
from lightning_modules.model_folder import read_model, write_model
from tests.support.tiny_corpus import module_for, prepare, weights

SHAPE = {"embedding": 4, "hidden": 4, "layers": 2}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return TranslationDataModule(prepare(tmp_path_factory.mktemp("corpus")))


@pytest.fixture(scope="module")
def sound(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "sound"
    save_model(folder, module_for(data, Sutskever, SHAPE), data)
    return folder


def edited(sound, tmp_path, **changes):
    folder = shutil.copytree(sound, tmp_path / "edited")
    record = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(record | changes))
    return folder


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"shape": SHAPE | {"hidden": 6000}}, r"weight_ih_l0 is \(16, 4\) and should be \(24000, 4\)"),
        ({"shape": SHAPE | {"hidden": 10**9}}, "does not describe its weights"),
        ({"shape": SHAPE | {"layers": 1_000_000}}, "too many layers"),
        ({"shape": SHAPE | {"reverse_source": "false"}}, "reverse_source cannot be 'false'"),
        ({"shape": SHAPE | {"hidden": 4.0}}, "hidden cannot be 4.0"),
        ({"shape": SHAPE | {"heads": 4}}, "heads cannot be 4"),
        ({"shape": []}, "shape"),
        ({"sizes": [12]}, "does not describe its weights"),
        ({"sizes": [10**9, 12]}, "source_embedding.weight"),
        ({"sizes": ["12", 12]}, "sizes"),
        ({"langs": None}, "langs"),
        ({"vocabularies": {}}, "does not list the vocabularies"),
        ({"weights_sha256": "0"}, "checksum"),
    ],
)
def test_damage_is_named_before_any_weight_is_allocated(sound, tmp_path, monkeypatch, changes, cause):
    folder, empty, devices = edited(sound, tmp_path, **changes), torch.empty, set()

    def watched(*shape, **options):
        tensor = empty(*shape, **options)
        devices.add(tensor.device.type)
        return tensor

    monkeypatch.setattr(torch, "empty", watched)
    for read in (read_model, load_model):
        with pytest.raises(DataError, match=f"damaged.*{cause}"):
            read(folder)
    assert devices <= {"meta"}


@pytest.mark.parametrize("system", ["luong2015", "os:system", "../plugin.py"])
def test_an_unknown_system_asks_for_its_plugin_and_loads_nothing(sound, tmp_path, system):
    folder = edited(sound, tmp_path, system=system)
    for file in (folder / f"{system.rpartition('/')[2]}.py", tmp_path / "plugin.py"):
        file.write_text("raise SystemExit")
    with pytest.raises(DataError, match="--plugin FILE"):
        read_model(folder)


def test_running_out_of_device_memory_is_not_damage(sound, monkeypatch):
    def full(network, device):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(Network, "to", full)
    with pytest.raises(torch.OutOfMemoryError):
        read_model(sound, "cuda")


def test_the_description_is_complete(sound, data):
    model = describe_model(sound)
    assert (model.system, model.langs) == ("sutskever", ["en", "fr"])
    assert model.shape == SHAPE | {"reverse_source": True, "dropout": 0.0}
    assert model.vocabularies["target"] == data.target_vocabulary.fingerprint


@pytest.mark.parametrize("kernels", ["fast", "plain"])
def test_a_model_searches_with_the_kernels_that_it_trained_with(data, tmp_path, kernels):
    module = module_for(data, kernels=kernels)
    save_model(tmp_path / "model", module, data)
    for network in (
        module.network,
        read_model(tmp_path / "model").network,
        load_model(tmp_path / "model").network,
    ):
        assert all(plain_type(layer) is type(layer) for layer in network.modules()) == (kernels == "plain")


def test_half_precision_weights_are_read_as_float32(data, tmp_path):
    module = module_for(data)
    vocabularies = {"source": data.source_vocabulary, "target": data.target_vocabulary}
    write_model(tmp_path / "model", module, vocabularies, dtype=torch.float16)
    assert torch.equal(weights(read_model(tmp_path / "model").network), weights(module).half().float())


def test_a_network_that_could_not_be_read_back_is_not_saved(data, tmp_path):
    class Unregistered(Bahdanau):
        network_type = type("Changed", (BahdanauNetwork,), {})

    with pytest.raises(ValueError, match="register_system"):
        save_model(tmp_path / "model", module_for(data, Unregistered), data)
    module = module_for(data)
    module.network.dropout = torch.nn.ReLU()
    with pytest.raises(ValueError, match="dropout is ReLU and should be Dropout"):
        save_model(tmp_path / "model", module, data)
    assert not any(tmp_path.iterdir())
