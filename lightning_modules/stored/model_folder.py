"""A trained model as one portable folder: model.json, vocabularies and safetensors weights.

Reading one must not import Lightning, so `module` and `data`, which are Lightning's, have no types here.
"""

import json
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from datamodules.errors import DataError
from datamodules.storage.stored import file_sha256, replacing
from datamodules.text.vocabulary import Vocabulary
from lightning_modules.kernels.networks import plain_type, use_kernels
from lightning_modules.layers.network import Network, without_values
from lightning_modules.probe import log_probabilities
from lightning_modules.stored import description
from lightning_modules.stored.description import RECORD, WEIGHTS, ModelDescription, damaged, describe_model
from lightning_modules.stored.sources import most_sentences_in
from lightning_modules.systems import System, Task, system_named, system_of

_PROBE_TOLERANCE = 1e-3  # processors differ by far less in a float32 log-probability


class Trained(NamedTuple):
    """What a folder tells of the data that its model was trained on."""

    vocabularies: Mapping[str, Vocabulary]  # "source" and "target", where the system has them
    langs: Sequence[str] = ()
    encoder: str | None = None  # what `load_encoder` takes
    most_sentences: int = 1  # in one source
    sources: Any = None  # a TrainedOn, which only writing needs


class StoredModel(NamedTuple):
    network: Network
    trained: Trained


def save_model(folder: str | Path, module: Any, data: Any, *, encoder: str | None = None) -> None:
    """Write a new model folder. A captioner also needs `encoder`, the name of the CNN behind its features."""
    module = getattr(module, "_orig_mod", module)  # inside torch.compile's wrapper
    if module.task == "translation":
        module.raise_length_cap(data)  # it may have trained on a loader of the user's
    write_model(Path(folder), module, _trained(module, data, encoder))


def add_model_folder(checkpoint: dict[str, Any], module: Any, data: Any) -> None:
    """Lets a Lightning checkpoint stand wherever a model folder does."""
    try:
        if data is None or getattr(module.network, "cnn", None) is not None:
            raise ValueError("it was trained without a DataModule, or together with its CNN")
        weights = description.network_weights(checkpoint["state_dict"])
        with TemporaryDirectory() as name:
            _describe(Path(name), module, weights, _trained(module, data))
            files: Any = {path.name: path.read_bytes() for path in Path(name).iterdir()}
    except (ValueError, AttributeError) as error:  # training goes on, and such a checkpoint still resumes it
        files = str(error)
    checkpoint[description.IN_CHECKPOINT] = files


def _trained(module: Any, data: Any, encoder: str | None = None) -> Trained:
    if module.task == "translation":
        return _trained_to_translate(data, module.origin and module.origin.folder)
    if module.task != "captioning":
        return Trained({})
    encoder = encoder or getattr(data, "encoder", None) or (module.origin and module.origin.encoder)
    if not encoder and getattr(module.network, "cnn", None) is None:
        raise ValueError("A captioner's folder must name its CNN: give `encoder`.")
    return Trained({"target": data.target_vocabulary}, encoder=encoder)


@lru_cache(maxsize=1)  # it reads the whole corpus, and every checkpoint asks
def _trained_to_translate(data: Any, parent: Path | None) -> Trained:
    from datamodules.corpora import TrainedOn

    vocabularies = {"source": data.source_vocabulary, "target": data.target_vocabulary}
    sources = TrainedOn([data.corpus.folder, *([parent] if parent else [])])
    return Trained(vocabularies, data.langs, None, most_sentences_in(data), sources)


def write_model(folder: Path, module: Any, trained: Trained, dtype: torch.dtype | None = None) -> None:
    """A CNN that is attached to the network, or that `trained` names as a folder, is stored too.

    `dtype` rounds the stored weights. They are read back as float32.
    """
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise DataError(f"{folder} exists and is not empty. Choose another folder for the model.")
    cnn = getattr(module.network, "cnn", None)
    if cnn is None and trained.encoder and Path(trained.encoder).is_dir():
        from lightning_modules.stored.cnn import load_encoder

        cnn = load_encoder(trained.encoder)
    weights = description.network_weights(module.network.state_dict(prefix="network."))
    weights = {name: part.to(dtype) if part.is_floating_point() else part for name, part in weights.items()}
    with replacing(folder) as partial:
        partial.mkdir()
        save_file(weights, partial / WEIGHTS)
        if cnn is not None:
            cnn.save(partial / description.OWN_ENCODER)
            trained = trained._replace(encoder=None)
        _describe(partial, module, weights, trained, file_sha256(partial / WEIGHTS))
        shutil.copymode(partial / RECORD, partial / WEIGHTS)  # safetensors ignores the umask


def _describe(folder: Path, module: Any, weights: dict[str, Any], trained: Trained, sha256: str = "") -> None:
    """Writes all files but the weights."""
    system, sizes = system_of(module, plain_type(module.network)), list(module.sizes.values())
    rebuilt = _build(system, sizes, module.settings)
    difference = _difference(_layers(module.network), _layers(rebuilt))
    if difference := difference or _difference(_shapes(weights), _shapes(rebuilt.state_dict())):
        raise ValueError(
            f"This network is no longer what the system {system.name} builds ({difference}), so its model "
            "folder could not be read. Make the change in a subclass of the network, and register that."
        )
    rebuilt.load_state_dict(weights)
    record = description.ModelRecord(
        system=system.name,
        sizes=sizes,
        shape=asdict(module.settings),
        kernels=module.recipe.kernels,
        kernels_used=(module.origin if module.origin and not module.global_step else module).kernels_used,
        length_ratio=module.network.length_ratio,
        most_sentences=trained.most_sentences,
        probe=[round(number, 5) for number in log_probabilities(rebuilt, sizes)],
        langs=list(trained.langs),
        encoder=trained.encoder,
        vocabularies={side: vocabulary.fingerprint for side, vocabulary in trained.vocabularies.items()},
        weights_sha256=sha256,
    )
    (folder / RECORD).write_text(record.model_dump_json(indent=1) + "\n", "utf-8")
    for side, vocabulary in trained.vocabularies.items():
        vocabulary.save(folder, side)
    if trained.sources is not None:
        trained.sources.save(folder)
    if trained.vocabularies:  # a model that writes no text gets no card
        parameters = sum(weight.numel() for weight in rebuilt.parameters())
        (folder / "README.md").write_text(model_card(system, trained.langs, parameters), "utf-8")


def model_card(system: System, langs: Sequence[str], parameters: int) -> str:
    task, title = "translation", f"A translator: {' to '.join(langs)}".removesuffix(": ")
    command = "translate MODEL < sentences.txt"
    if system.task == "captioning":
        task, title, command = "image-to-text", "An image captioner", "caption --model MODEL --images a.jpg"
    # The Hub refuses an upload whose languages are not bare ISO 639 codes.
    codes = dict.fromkeys(re.split("[-_]", lang.lower())[0] for lang in langs)
    return f"""---
library_name: seqrepro
pipeline_tag: {task}
language: {json.dumps([code for code in codes if re.fullmatch("[a-z]{2,3}", code)])}
---

# {title}

This `{system.name}` model has {parameters:,} parameters. Run it with `seqrepro {command}`.
MODEL is this folder, or `hf://USER/REPO` once `hf upload USER/REPO FOLDER` has shared it.

<!-- Before you share it, add here its training data and their licence, its scores and its limits. -->
"""


def _build(system: System, sizes: Sequence[int], settings: Any) -> Network:
    with torch.random.fork_rng(devices=[]):  # building draws weights, which must not disturb the caller
        return system.network(*sizes, settings).eval()


def _read_network(model: ModelDescription) -> Network:
    """Checks the file's shapes against the settings first, so that a wrong size costs no memory."""
    folder, system = model.folder, system_named(model.system)
    try:
        if file_sha256(folder / WEIGHTS) != model.weights_sha256:
            raise damaged(folder, f"{WEIGHTS} does not match its checksum")
        weights = load_file(folder / WEIGHTS)
    except (OSError, SafetensorError) as error:
        raise damaged(folder, f"{WEIGHTS}: {getattr(error, 'strerror', None) or error}") from error
    try:
        expected = without_values(system.network, *model.sizes, model.settings, tensors=len(weights))
        difference = _difference(_shapes(weights), _shapes(expected.state_dict()))
    except (ValueError, TypeError, RuntimeError) as error:  # shapes take no memory, so none has run out
        difference = str(error).partition("\n")[0]
    if difference:
        cause = f"{RECORD} does not describe its weights ({difference})"
        raise damaged(folder, cause if system.built_in else f"{cause}, or else its plugin has changed")
    network = _build(system, model.sizes, model.settings)
    network.load_state_dict(weights)
    network.length_ratio = model.length_ratio
    if model.probe is not None:
        now = log_probabilities(network, model.sizes)
        if len(now) != len(model.probe) or not np.allclose(now, model.probe, 1e-5, _PROBE_TOLERANCE):
            raise DataError(
                f"The code of the system {system.name} no longer computes what it did when the model in "
                f"{folder} was trained. Restore that code, or train the model again."
            )
    return network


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


def load_model(folder: str | Path, *, recipe: Any = None) -> Any:
    """A stored model as its system's LightningModule, to test it or to train it further by a `Recipe`."""
    model = describe_model(folder)
    network, recipe = _read_network(model), recipe or {"kernels": model.kernels}
    with torch.random.fork_rng(devices=[]):
        module = system_named(model.system).build(*model.sizes, recipe=recipe, **model.shape)
    module.network.load_state_dict(network.state_dict())
    module.network.length_ratio, module.origin = model.length_ratio, model
    return module


def read_model(name: str | Path, device: str | torch.device = "cpu") -> StoredModel:
    model = describe_model(name)
    network = _read_network(model)
    if model.kernels == "fast":
        use_kernels(network, model.settings)
    trained = Trained(model.load_vocabularies(), model.langs, model.encoder, model.most_sentences)
    return StoredModel(network.to(device), trained)


def read_members(names: Sequence[str | Path], task: Task, device: str | torch.device) -> list[StoredModel]:
    """Models for `task` that can form an ensemble."""
    if not names:
        raise DataError("Name at least one model folder.")
    described = [describe_model(name) for name in names]
    for name, model in zip(names, described, strict=True):
        if system_named(model.system).task != task:
            verb = "translate" if task == "translation" else "caption images"
            raise DataError(f"{name} holds a {model.system} model, which cannot {verb}.")
        for side, fingerprint in model.vocabularies.items():
            if fingerprint != described[0].vocabularies[side]:
                raise DataError(f"{name} cannot join {names[0]}: their {side} vocabularies differ.")
    return [read_model(model.folder, device) for model in described]
