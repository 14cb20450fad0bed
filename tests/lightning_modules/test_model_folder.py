"""A model folder is input: it may be damaged, or a stranger's."""

import json
import shutil

import pytest
import torch
from lightning.pytorch import Trainer

from datamodules import DataError, TranslationDataModule
from datamodules.tokens import EOS, UNK
from lightning_modules import (
    Bahdanau,
    BahdanauNetwork,
    Sutskever,
    SutskeverNetwork,
    Translator,
    load_model,
    load_plugin,
    save_model,
    systems,
)
from lightning_modules.kernels.networks import plain_type
from lightning_modules.layers.network import Network
from lightning_modules.stored.description import describe_model
from lightning_modules.stored.model_folder import Trained, read_model, write_model
from tests.support.cli import cli
from tests.support.tiny_corpus import QUIET, module_for, prepare, weights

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
    assert describe_model(tmp_path / "model").kernels_used == kernels
    for network in (
        module.network,
        read_model(tmp_path / "model").network,
        load_model(tmp_path / "model").network,
    ):
        assert all(plain_type(layer) is type(layer) for layer in network.modules()) == (kernels == "plain")


def test_the_folder_records_the_plain_step_where_a_hook_forced_it(data, tmp_path):
    module = module_for(data)
    module.network.attention.register_forward_hook(lambda *_: None)
    save_model(tmp_path / "model", module, data)
    save_model(tmp_path / "copy", load_model(tmp_path / "model"), data)
    for model in map(describe_model, (tmp_path / "model", tmp_path / "copy")):
        assert (model.kernels, model.kernels_used) == ("fast", "plain")


def test_the_length_cap_follows_the_training_pairs_and_is_stored(tmp_path):
    pairs = [
        f"{first} {second}\t{' '.join([first, second] * 10)}\n" for first in "abcdef" for second in "ghijkl"
    ]
    (tmp_path / "text").mkdir()
    for split, lines in {"train": pairs[:30], "valid": pairs[30:33], "test": pairs[33:]}.items():
        (tmp_path / "text" / f"{split}.tsv").write_text("".join(lines))
    options = {"langs": ("en", "fr"), "vocabulary": "words"}
    data = TranslationDataModule.from_files([tmp_path / "text"], tmp_path / "prepared", **options)
    module = module_for(data)
    Trainer(**QUIET, max_steps=1, limit_val_batches=0).fit(module, data)
    assert module.network.length_caps(torch.tensor([2, 30])).tolist() == [30, 310]
    with torch.no_grad():
        module.network.output.bias[[EOS, UNK]] = -1000  # so that only the cap ends an output
    save_model(tmp_path / "model", module, data)
    assert load_model(tmp_path / "model").network.length_ratio == 10

    def written(folder, **options):
        with pytest.warns(UserWarning, match="length cap in 1 of 1"):
            return len(Translator(folder).translate(["a g"], beam=1, **options)[0].split())

    assert written(tmp_path / "model") == 30
    assert written(tmp_path / "model", max_length=5) == 5
    assert written(tmp_path / "model", max_length=50) == 50
    record = json.loads((tmp_path / "model/model.json").read_text())
    del record["length_ratio"]
    (tmp_path / "model/model.json").write_text(json.dumps(record))
    assert written(tmp_path / "model") == 2 * 2 + 10


PLUGIN = """
from lightning_modules import Bahdanau, BahdanauNetwork, register_system

class SharpNetwork(BahdanauNetwork):
    def attend(self, s, state):
        return super().attend(2 * s, state)  # sharper

class Sharp(Bahdanau):
    network_type = SharpNetwork

register_system("sharp", Sharp)
"""


@pytest.mark.parametrize(
    ("old", "new", "refused"),
    [
        ("2 * s", "3 * s", True),
        ("2 * s", "s + s", False),
        ('"sharp", Sharp', '"sharp", Sharp, training={}', False),
    ],
)
def test_old_weights_are_refused_by_code_that_behaves_differently(
    data, tmp_path, monkeypatch, old, new, refused
):
    monkeypatch.setattr(systems, "_systems", dict(systems._systems))
    monkeypatch.setattr(systems, "_loaded", [])
    plugin = tmp_path / "sharp.py"
    plugin.write_text(PLUGIN)
    load_plugin(plugin)
    save_model(tmp_path / "model", module_for(data, systems.system_named("sharp").module), data)

    plugin.write_text(PLUGIN.replace(old, new))
    systems._loaded.clear()
    answer = cli("translate", tmp_path / "model", "--plugin", plugin, stdin="a b")
    assert (answer.status, answer.out.count("\n")) == ((2, 0) if refused else (0, 1))


def test_an_edit_to_a_built_in_network_shuts_its_models_too(sound, monkeypatch):
    start = SutskeverNetwork.start
    monkeypatch.setattr(
        SutskeverNetwork, "start", lambda self, source, lengths: start(self, source.flip(1), lengths)
    )
    for read in (read_model, load_model):
        with pytest.raises(DataError, match="sutskever no longer computes"):
            read(sound)


def test_a_lightning_checkpoint_is_the_model_that_its_folder_is(data, tmp_path, monkeypatch):
    monkeypatch.setenv("SEQREPRO_DATA", str(tmp_path / "cache"))
    module, trainer = module_for(data), Trainer(**QUIET, max_steps=2, limit_val_batches=0)
    trainer.fit(module, data)
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    save_model(tmp_path / "model", module, data)
    unpacked = describe_model(tmp_path / "last.ckpt").folder
    files = {path.name: path.read_bytes() for path in (tmp_path / "model").iterdir()}
    assert {path.name for path in unpacked.iterdir()} == files.keys() > {"trained-on.npz"}
    assert json.loads((unpacked / "model.json").read_bytes()) == json.loads(files["model.json"])
    ours, folders = (
        cli("translate", tmp_path / name, stdin="a b c").lines for name in ("last.ckpt", "model")
    )
    assert ours == folders and torch.equal(weights(load_model(tmp_path / "last.ckpt")), weights(module))

    torch.save({"state_dict": module.state_dict()}, tmp_path / "bare.ckpt")
    cli("translate", tmp_path / "bare.ckpt").refuses("bare.ckpt", "save_model")
    cli("translate", tmp_path / "model/model.json").refuses("neither")


def test_a_plugin_that_exits_is_an_error(tmp_path):
    (tmp_path / "leaving.py").write_text("import sys\nsys.exit(0)\n")
    with pytest.raises(DataError, match="line 2: SystemExit"):
        load_plugin(tmp_path / "leaving.py")


def test_half_precision_weights_are_read_as_float32(data, tmp_path):
    module = module_for(data)
    vocabularies = {"source": data.source_vocabulary, "target": data.target_vocabulary}
    write_model(tmp_path / "model", module, Trained(vocabularies), dtype=torch.float16)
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
