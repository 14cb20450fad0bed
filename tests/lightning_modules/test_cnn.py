import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from datamodules.captions import load_image
from datamodules.errors import DataError, DataUnavailableError
from lightning_modules.stored.cnn import Preprocessing, extract_features, load_encoder

PROCESSOR = {"size": 32, "crop_pct": 0.875, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Tiny untrained classifiers, saved as the hub's are."""
    import transformers as hub

    torch.manual_seed(0)
    vit = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    models = {
        "resnet": hub.ResNetForImageClassification(
            hub.ResNetConfig(embedding_size=8, hidden_sizes=[16, 16], depths=[1, 1])
        ),
        "vit": hub.ViTForImageClassification(hub.ViTConfig(image_size=32, **vit)),
    }
    root = tmp_path_factory.mktemp("encoders")
    for name, model in models.items():
        model.train()(torch.randn(4, 3, 32, 32) + 1)  # so that batch norms have statistics to fold
        model.save_pretrained(root / name)
        (root / name / "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
    return {"random": "random", **{name: root / name for name in models}}


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    for number, size in enumerate([(64, 48), (37, 91), (256, 256), (1, 1), (300, 225), (90, 41)]):
        blobs = Image.fromarray(rng.integers(0, 256, (5, 5, 3), np.uint8))
        blobs.resize(size).save(folder / f"{number}.png")
    return sorted(folder.iterdir())


def pixels(encoder, paths):
    return torch.stack([encoder.preprocess(load_image(path)) for path in paths])


def weights(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def changed(module, before):
    return {name for name, tensor in module.state_dict().items() if not torch.equal(tensor, before[name])}


@pytest.mark.parametrize("kind", ["random", "resnet", "vit"])
def test_extracted_features_are_the_forward_passs_and_survive_saving(kind, folders, paths, tmp_path):
    encoder, counts = load_encoder(folders[kind]), []
    before = weights(encoder)
    features = extract_features(encoder, paths, progress=counts.append)
    assert (features.shape, features.dtype, sum(counts)) == ((6, encoder.feature_size), np.float32, 6)
    assert len(np.unique(features, axis=0)) == 6
    assert encoder.state_dict().keys() == before.keys() and not changed(encoder, before)
    np.testing.assert_allclose(features, encoder(pixels(encoder, paths)), atol=2e-3, rtol=1e-3)

    next(encoder.parameters()).mul_(2)
    encoder.save(tmp_path)
    assert np.array_equal(extract_features(load_encoder(tmp_path), paths), extract_features(encoder, paths))


@pytest.mark.parametrize("trainable", [False, True])
def test_only_fine_tuning_changes_the_cnn_and_never_its_batch_statistics(trainable, folders, paths):
    encoder = load_encoder(folders["resnet"])
    encoder.requires_grad_(trainable)
    model = torch.nn.Sequential(encoder, torch.nn.Linear(encoder.feature_size, 1)).train()
    optimiser, before = torch.optim.AdamW(model.parameters()), weights(encoder)
    for _ in range(3):
        optimiser.zero_grad()
        model(pixels(encoder, paths)).square().mean().backward()
        optimiser.step()
    assert changed(encoder, before) == (set(dict(encoder.named_parameters())) if trainable else set())


def test_the_random_cnn_is_always_the_same_and_leaves_the_seed_alone():
    torch.manual_seed(1)
    state, first = torch.get_rng_state(), load_encoder("random")
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(2)
    assert not changed(load_encoder("random"), weights(first))


def test_features_fill_a_given_array(paths):
    encoder = load_encoder("random")
    out = np.zeros((6, encoder.feature_size), np.float32)
    assert extract_features(encoder, paths, out=out) is out and out.any(1).all()
    assert extract_features(encoder, []).shape == (0, encoder.feature_size)


def test_an_unreadable_image_is_named(paths, tmp_path):
    with pytest.raises(DataError, match="gone.jpg"):
        extract_features(load_encoder("random"), [*paths, tmp_path / "gone.jpg"])


@pytest.mark.parametrize("resize", [None, 8, 9])
@pytest.mark.parametrize("size", [(1, 1), (1, 5000), (5000, 1), (7, 13), (49, 49)])
def test_any_shape_of_image_gives_normalised_square_pixels(size, resize):
    result = Preprocessing(8, resize, [0.5] * 3, [0.25] * 3)(Image.new("RGB", size, (255, 0, 255)))
    assert torch.equal(result, torch.tensor([2.0, -2, 2]).view(3, 1, 1).expand(3, 8, 8))


def test_resnet_50_gives_what_the_hubs_own_code_does(paths):
    from huggingface_hub import try_to_load_from_cache
    from transformers import AutoImageProcessor

    name = "microsoft/resnet-50"
    if not isinstance(try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip(f"needs the pretrained CNN: run `hf download {name}`")
    encoder = load_encoder(name)
    processor = AutoImageProcessor.from_pretrained(try_to_load_from_cache(name, "preprocessor_config.json"))
    theirs = processor([load_image(path) for path in paths[:2]], return_tensors="pt").pixel_values
    assert (pixels(encoder, paths[:2]) - theirs).abs().max() < 0.04  # two levels of 255
    expected = encoder.backbone(theirs).pooler_output.flatten(1).numpy()
    assert expected.shape == (2, 2048)
    assert np.linalg.norm(extract_features(encoder, paths[:2]) - expected) < 0.02 * np.linalg.norm(expected)


def test_a_model_that_is_not_cached_is_unavailable_offline():
    with pytest.raises(DataUnavailableError, match="SEQREPRO_OFFLINE.*hf download"):
        load_encoder("nobody/no-such-model")


def test_a_mistyped_folder_is_named(tmp_path):
    with pytest.raises(DataError, match="neither a folder"):
        load_encoder(tmp_path / "absent")


def pickled(file):
    torch.save(load_file(file), file.with_name("pytorch_model.bin"))
    file.unlink()


def without_convolutions(file):
    save_file({name: value.clone() for name, value in load_file(file).items() if value.dim() < 4}, file)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (pickled, "pickles are never read"),
        (without_convolutions, "of its model's weights"),
        (lambda file: file.write_bytes(b"cut short"), "cannot load"),
        (lambda file: file.with_name("config.json").write_text("{}"), "cannot load"),
        (lambda file: file.with_name("encoder.json").write_text('{"format": 99}'), "Upgrade"),
    ],
)
def test_a_faulty_folder_is_refused(spoil, message, folders, tmp_path):
    folder = shutil.copytree(folders["resnet"], tmp_path / "copy")
    spoil(folder / "model.safetensors")
    with pytest.raises(DataError, match=message):
        load_encoder(folder)
