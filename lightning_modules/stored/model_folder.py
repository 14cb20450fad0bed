"""A trained model as one portable folder: model.json, vocabularies and safetensors weights.

Reading one must not import Lightning, so `module` and `data`, which are Lightning's, have no types here.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from datamodules.errors import DataError
from datamodules.storage.stored import replacing
from datamodules.text.vocabulary import Vocabulary
from lightning_modules.kernels.switching import plain_type, use_kernels
from lightning_modules.layers.network import Network, without_values
from lightning_modules.probe import log_probabilities
from lightning_modules.stored import description
from lightning_modules.stored.description import RECORD, WEIGHTS, ModelDescription, damaged, describe_model
from lightning_modules.stored.sources import most_sentences_in
from lightning_modules.systems import System, system_named, system_of

_PROBE_TOLERANCE = 1e-3  # processors differ by far less in a float32 log-probability
_CARD = """\
---
library_name: seqrepro
pipeline_tag: {task}
language: {languages}
---

# {title}

This `{system}` model has {parameters:,} parameters. It was trained with seqrepro.

```sh
seqrepro {command}
```

MODEL is this folder, or `hf://USER/REPO` once `hf upload USER/REPO FOLDER` has shared it.

<!-- Before you share it, add here its training data and their licence, its scores and its limits. -->
"""


@dataclass(frozen=True)
class StoredModel:
    folder: Path
    system: str
    network: Network
    vocabularies: dict[str, Vocabulary]  # "source" and "target", where the system has them
    langs: list[str]
    encoder: str | None  # what `load_encoder` takes
    most_sentences: int = 1


def save_model(folder: str | Path, module: Any, data: Any, *, encoder: str | None = None) -> None:
    """Write a new model folder. A captioner also needs `encoder`, the name of the CNN behind its features."""
    module = getattr(module, "_orig_mod", module)  # inside torch.compile's wrapper
    if module.task == "translation":
        module.raise_length_cap(data)  # it may have trained on a loader of the user's
    write_model(Path(folder), module, **_facts(module, data, encoder))


def add_model_folder(checkpoint: dict[str, Any], module: Any, data: Any) -> None:
    """Lets a Lightning checkpoint stand wherever a model folder does."""
    try:
        if data is None or getattr(module.network, "cnn", None) is not None:
            raise ValueError("it was trained without a DataModule, or together with its CNN")
        weights = description.network_weights(checkpoint["state_dict"])
        with TemporaryDirectory() as name:
            _describe(Path(name), module, weights, "", **_facts(module, data, None))
            files: Any = {path.name: path.read_bytes() for path in Path(name).iterdir()}
    except (ValueError, AttributeError) as error:  # training goes on, and such a checkpoint still resumes it
        files = str(error)
    checkpoint[description.IN_CHECKPOINT] = files


def _facts(module: Any, data: Any, encoder: str | None) -> dict[str, Any]:
    """What a folder tells of its model's training data, as arguments of `write_model`."""
    sides = description.SIDES[module.task]
    facts: dict[str, Any] = {"vocabularies": {side: getattr(data, f"{side}_vocabulary") for side in sides}}
    if module.task == "translation":
        facts |= _of_sources(data, module.origin and module.origin.folder)
    elif module.task == "captioning":
        facts["encoder"] = (
            encoder or getattr(data, "encoder", None) or (module.origin and module.origin.encoder)
        )
        if not facts["encoder"] and getattr(module.network, "cnn", None) is None:
            raise ValueError("A captioner's folder must name its CNN: give `encoder`.")
    return facts


@lru_cache(maxsize=1)  # it reads the whole corpus, and every checkpoint asks
def _of_sources(data: Any, parent: Path | None) -> dict[str, Any]:
    from datamodules.corpora import TrainedOn

    trained_on = TrainedOn([data._corpus.folder, *([parent] if parent else [])])
    return {"langs": data.langs, "most_sentences": most_sentences_in(data), "trained_on": trained_on}


def write_model(
    folder: Path,
    module: Any,
    vocabularies: Mapping[str, Vocabulary],
    langs: Sequence[str] = (),
    encoder: str | None = None,
    dtype: torch.dtype | None = None,
    **facts: Any,
) -> None:
    """A CNN that is attached to the network, or that `encoder` names as a folder, is stored too.

    `dtype` rounds the stored weights. They are read back as float32.
    """
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise DataError(f"{folder} exists and is not empty. Choose another folder for the model.")
    cnn = getattr(module.network, "cnn", None)
    if cnn is None and encoder and Path(encoder).is_dir():
        from lightning_modules.layers.cnn import load_encoder

        cnn = load_encoder(encoder)
    weights = description.network_weights(module.network.state_dict(prefix="network."))
    weights = {name: part.to(dtype) if part.is_floating_point() else part for name, part in weights.items()}
    with replacing(folder) as partial:
        partial.mkdir()
        save_file(weights, partial / WEIGHTS)
        if cnn is not None:
            cnn.save(partial / description.OWN_ENCODER)
        named = encoder if cnn is None else None
        _describe(partial, module, weights, _sha256(partial / WEIGHTS), vocabularies, langs, named, **facts)
        shutil.copymode(partial / RECORD, partial / WEIGHTS)  # safetensors ignores the umask


def _describe(
    folder: Path,
    module: Any,
    weights: dict[str, torch.Tensor],
    weights_sha256: str,
    vocabularies: Mapping[str, Vocabulary],
    langs: Sequence[str] = (),
    encoder: str | None = None,
    most_sentences: int = 1,
    trained_on: Any = None,
) -> None:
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
    trained = module.origin if module.origin and not module.global_step else module
    record = description.ModelRecord(
        system=system.name,
        sizes=sizes,
        shape=asdict(module.settings),
        kernels=module.recipe.kernels,
        kernels_used=trained.kernels_used,
        length_ratio=module.network.length_ratio,
        most_sentences=most_sentences,
        probe=[round(number, 5) for number in log_probabilities(rebuilt, sizes)],
        langs=list(langs),
        encoder=encoder,
        vocabularies={side: vocabulary.fingerprint for side, vocabulary in vocabularies.items()},
        weights_sha256=weights_sha256,
    )
    (folder / RECORD).write_text(record.model_dump_json(indent=1) + "\n", "utf-8")
    for side, vocabulary in vocabularies.items():
        vocabulary.save(folder, side)
    if trained_on is not None:
        trained_on.save(folder)
    if vocabularies:  # a model that writes no text gets no card
        parameters = sum(weight.numel() for weight in rebuilt.parameters())
        (folder / "README.md").write_text(model_card(system, langs, parameters), "utf-8")


def model_card(system: System, langs: Sequence[str], parameters: int) -> str:
    facts: dict[str, Any] = {"system": system.name, "parameters": parameters}
    if system.task == "translation":
        title = f"A translator: {' to '.join(langs)}".removesuffix(": ")
        facts |= {"task": "translation", "command": "translate MODEL < sentences.txt"}
    else:
        title = "An image captioner"
        facts |= {"task": "image-to-text", "command": "caption --model MODEL --images photograph.jpg"}
    # The Hub refuses an upload whose languages are not bare ISO 639 codes.
    codes = dict.fromkeys(re.split("[-_]", lang.lower())[0] for lang in langs)
    languages = json.dumps([code for code in codes if re.fullmatch("[a-z]{2,3}", code)])
    return _CARD.format(title=title, languages=languages, **facts)


def _build(system: System, sizes: Sequence[int], settings: Any) -> Network:
    with torch.random.fork_rng(devices=[]):  # building draws weights, which must not disturb the caller
        return system.network(*sizes, settings).eval()


def _read_network(model: ModelDescription) -> Network:
    """Checks the file's shapes against the settings first, so that a wrong size costs no memory."""
    folder, system = model.folder, system_named(model.system)
    try:
        if _sha256(folder / WEIGHTS) != model.weights_sha256:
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
    facts = model.load_vocabularies(), model.langs, model.encoder, model.most_sentences
    return StoredModel(model.folder, model.system, network.to(device), *facts)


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
