"""A trained model as one portable folder: model.json, vocabularies and safetensors weights."""

import hashlib
import shutil
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from datamodules.batching.bucketed import BucketedDataModule
from datamodules.errors import DataError
from datamodules.storage.stored import replacing
from datamodules.text.vocabulary import Vocabulary
from lightning_modules.description import (
    OWN_ENCODER,
    RECORD,
    WEIGHTS,
    ModelDescription,
    ModelRecord,
    damaged,
    describe_model,
)
from lightning_modules.kernels.switching import plain_type, use_kernels
from lightning_modules.layers.cnn import load_encoder
from lightning_modules.layers.network import Network
from lightning_modules.shapes import without_values
from lightning_modules.stored.card import write_card
from lightning_modules.systems import system_named, system_of
from lightning_modules.training.base import Seq2SeqModule
from lightning_modules.training.recipe import Recipe


@dataclass(frozen=True)
class StoredModel:
    folder: Path
    system: str
    network: Network
    vocabularies: dict[str, Vocabulary]  # "source" and "target", where the system has them
    langs: list[str]
    encoder: str | None  # what `load_encoder` takes


def save_model(
    folder: str | Path, module: Seq2SeqModule, data: BucketedDataModule, *, encoder: str | None = None
) -> None:
    """Write a new model folder. A captioner also needs `encoder`, the name of the CNN behind its features."""
    module = getattr(module, "_orig_mod", module)  # inside torch.compile's wrapper
    text: Any = data  # a TranslationDataModule or a CaptionDataModule
    if module.task == "translation":
        module.raise_length_cap(data)  # it may have trained on a loader of the user's
        vocabularies = {"source": text.source_vocabulary, "target": text.target_vocabulary}
        write_model(Path(folder), module, vocabularies, text.langs)
        return
    encoder = encoder or (module.origin.encoder if module.origin else None)
    if encoder is None and getattr(module.network, "cnn", None) is None:
        raise ValueError("A captioner's folder must name its CNN: give `encoder`.")
    write_model(Path(folder), module, {"target": text.target_vocabulary}, encoder=encoder)


def load_model(folder: str | Path, *, recipe: Recipe | None = None) -> Seq2SeqModule:
    """A stored model as its system's LightningModule, to test it or to train it further by `recipe`."""
    model = describe_model(folder)
    weights, recipe = read_weights(model), recipe or Recipe(kernels=model.kernels)
    with torch.random.fork_rng(devices=[]):  # building draws weights, which must not disturb the caller
        module = system_named(model.system).build(*model.sizes, recipe=recipe, **model.shape)
    module.network.load_state_dict(weights)
    module.network.length_ratio = model.length_ratio
    module.origin = model
    return module


def write_model(
    folder: Path,
    module: Seq2SeqModule,
    vocabularies: Mapping[str, Vocabulary],
    langs: Sequence[str] = (),
    encoder: str | None = None,
    dtype: torch.dtype | None = None,
) -> None:
    """A CNN that is attached to the network, or that `encoder` names as a folder, is stored too.

    `dtype` rounds the stored weights. They are read back as float32.
    """
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise DataError(f"{folder} exists and is not empty. Choose another folder for the model.")
    network, cnn = module.network, getattr(module.network, "cnn", None)
    if cnn is None and encoder and Path(encoder).is_dir():
        cnn = load_encoder(encoder)
    system = system_of(module, plain_type(network))
    weights = {
        # Copied, because safetensors refuses shared storage, as of tied weights and cuDNN's layers.
        name: tensor.to("cpu", dtype if tensor.is_floating_point() else None, copy=True).contiguous()
        for name, tensor in network.state_dict().items()
        if not name.startswith("cnn.")
    }
    rebuilt = without_values(system.network, *module.sizes.values(), module.settings)
    difference = _difference(_layers(network), _layers(rebuilt))
    if difference := difference or _difference(_shapes(weights), _shapes(rebuilt.state_dict())):
        raise ValueError(
            f"This network is no longer what the system {system.name} builds ({difference}), so its model "
            "folder could not be read. Make the change in a subclass of the network, and register that."
        )
    trained = module.origin if module.origin and not module.global_step else module
    with replacing(folder) as partial:
        partial.mkdir()
        save_file(weights, partial / WEIGHTS)
        for side, vocabulary in vocabularies.items():
            vocabulary.save(partial, side)
        if cnn is not None:
            cnn.save(partial / OWN_ENCODER)
        record = ModelRecord(
            system=system.name,
            sizes=list(module.sizes.values()),
            shape=asdict(module.settings),
            kernels=module.recipe.kernels,
            kernels_used=trained.kernels_used,
            length_ratio=network.length_ratio,
            plugin_digest=system.plugin_digest(),
            langs=list(langs),
            encoder=None if cnn is not None else encoder,
            vocabularies={side: vocabulary.fingerprint for side, vocabulary in vocabularies.items()},
            weights_sha256=_sha256(partial / WEIGHTS),
        )
        (partial / RECORD).write_text(record.model_dump_json(indent=1) + "\n", "utf-8")
        shutil.copymode(partial / RECORD, partial / WEIGHTS)  # safetensors ignores the umask
        write_card(partial)


def read_weights(model: ModelDescription) -> dict[str, torch.Tensor]:
    """Checks the file's header against the settings first, so that a wrong size costs no memory."""
    folder, system = model.folder, system_named(model.system)
    try:
        if _sha256(folder / WEIGHTS) != model.weights_sha256:
            raise damaged(folder, f"{WEIGHTS} does not match its checksum")
        with safe_open(folder / WEIGHTS, "pt") as header:
            shapes = {name: tuple(header.get_slice(name).get_shape()) for name in header.keys()}  # noqa: SIM118
    except OSError as error:
        raise damaged(folder, f"{WEIGHTS}: {error.strerror}") from error
    except SafetensorError as error:
        raise damaged(folder, f"{WEIGHTS}: {error}") from error
    try:
        expected = without_values(system.network, *model.sizes, model.settings, tensors=len(shapes))
        difference = _difference(shapes, _shapes(expected.state_dict()))
    except (ValueError, TypeError, RuntimeError) as error:  # shapes take no memory, so none has run out
        difference = str(error).partition("\n")[0]
    if difference:
        cause = f"{RECORD} does not describe its weights ({difference})"
        raise damaged(folder, cause if system.built_in else f"{cause}, or else its plugin has changed")
    if changed := model.code_warning():
        warnings.warn(changed, stacklevel=3)
    return load_file(folder / WEIGHTS)


def _shapes(weights: Mapping[str, torch.Tensor]) -> dict[str, object]:
    return {name: tuple(tensor.shape) for name, tensor in weights.items()}


def _layers(network: Network) -> dict[str, object]:
    layers = network.named_modules()
    return {name: plain_type(layer).__name__ for name, layer in layers if name.partition(".")[0] != "cnn"}


def _difference(found: Mapping[str, object], expected: Mapping[str, object]) -> str | None:
    for name in {**expected, **found}:
        if expected.get(name) != found.get(name):
            return f"{name} is {found.get(name, 'absent')} and should be {expected.get(name, 'absent')}"
    return None


def read_model(name: str | Path, device: str | torch.device = "cpu") -> StoredModel:
    model = describe_model(name)
    weights, vocabularies = read_weights(model), model.load_vocabularies()
    with torch.random.fork_rng(devices=[]):  # building draws weights, which must not disturb the caller
        network = system_named(model.system).network(*model.sizes, model.settings)
    network.load_state_dict(weights)
    network.length_ratio = model.length_ratio
    if model.kernels == "fast":
        use_kernels(network)
    network = network.to(device).eval()
    return StoredModel(model.folder, model.system, network, vocabularies, model.langs, model.encoder)


def read_members(folders: Sequence[str | Path], side: str, device: str | torch.device) -> list[StoredModel]:
    """Models that can form an ensemble. `side` is "source" for translators and "image" for captioners."""
    if not folders:
        raise DataError("Name at least one model folder.")
    members = [read_model(folder, device) for folder in folders]
    for member in members:
        if not (member.encoder if side == "image" else side in member.vocabularies):
            task = "caption images" if side == "image" else "translate"
            raise DataError(f"{member.folder} holds a {member.system} model, which cannot {task}.")
        for name, vocabulary in member.vocabularies.items():
            if vocabulary.fingerprint != members[0].vocabularies[name].fingerprint:
                raise DataError(
                    f"{members[0].folder} and {member.folder} cannot form an ensemble: "
                    f"their {name} vocabularies differ."
                )
    return members


def _sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
