"""A trained model as one portable folder: model.json, vocabularies and safetensors weights."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from datamodules.errors import DataError
from datamodules.vocabulary import Vocabulary, load_vocabulary
from lightning_modules.bahdanau import BahdanauNetwork
from lightning_modules.cho import ChoNetwork
from lightning_modules.copier import CopierNetwork
from lightning_modules.layers.network import Network
from lightning_modules.show_and_tell import ShowAndTellNetwork
from lightning_modules.sutskever import SutskeverNetwork

if TYPE_CHECKING:
    from lightning_modules.base import Seq2SeqModule

FORMAT = 1
OWN_ENCODER = "encoder"  # the subfolder of a CNN that no hub has
_SETTINGS, _WEIGHTS = "model.json", "weights.safetensors"
NETWORKS: dict[str, type[Network]] = {
    "sutskever": SutskeverNetwork,
    "cho": ChoNetwork,
    "bahdanau": BahdanauNetwork,
    "show-and-tell": ShowAndTellNetwork,
    "copier": CopierNetwork,
}
_SIDES = {"show-and-tell": ("target",), "copier": ()}


@dataclass(frozen=True)
class StoredModel:
    folder: Path
    system: str
    network: Network
    vocabularies: dict[str, Vocabulary]  # "source" and "target", where the system has them
    langs: list[str]
    encoder: str | None  # what `load_encoder` takes


def write_model(
    folder: Path,
    module: "Seq2SeqModule",
    vocabularies: Mapping[str, Vocabulary],
    langs: Sequence[str] = (),
    encoder: str | None = None,
) -> None:
    """A CNN that is attached to the network is stored too, and replaces the name `encoder`."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise DataError(f"{folder} exists and is not empty. Choose another folder for the model.")
    partial = folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}.partial")
    partial.mkdir(parents=True)
    try:
        network = module.network
        weights = {
            name: tensor.detach().cpu().clone()  # cuDNN's layers share one storage, which safetensors refuses
            if tensor.is_cuda
            else tensor.contiguous()
            for name, tensor in network.state_dict().items()
            if not name.startswith("cnn.")
        }
        save_file(weights, partial / _WEIGHTS)
        for side, vocabulary in vocabularies.items():
            vocabulary.save(partial, side)
        cnn = getattr(network, "cnn", None)
        if cnn is not None:
            cnn.save(partial / OWN_ENCODER)
        settings = {
            "format": FORMAT,
            "system": next(name for name, kind in NETWORKS.items() if isinstance(network, kind)),
            "sizes": module._sizes,
            "shape": module._shape,
            "langs": list(langs),
            "encoder": None if cnn is not None else encoder,
            "vocabularies": {side: vocabulary.fingerprint for side, vocabulary in vocabularies.items()},
            "weights_sha256": _sha256(partial / _WEIGHTS),
        }
        (partial / _SETTINGS).write_text(json.dumps(settings, indent=1) + "\n", "utf-8")
        shutil.copymode(partial / _SETTINGS, partial / _WEIGHTS)  # safetensors ignores the umask
        partial.replace(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def read_model(folder: str | Path, device: str | torch.device = "cpu") -> StoredModel:
    folder = Path(folder)
    if not (folder / _SETTINGS).is_file():
        raise DataError(f"{folder} is not a model folder: it has no {_SETTINGS}.")
    try:
        stored = json.loads((folder / _SETTINGS).read_bytes())
        if stored["format"] > FORMAT:
            raise DataError(
                f"{folder} has format {stored['format']}, and this seqrepro reads up to {FORMAT}. Upgrade it."
            )
        return _read(folder, stored, device)
    except DataError:
        raise
    except OSError as error:
        raise DataError(f"The model in {folder} is damaged: {error.filename}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise DataError(f"The model in {folder} is damaged: {_SETTINGS} does not describe it.") from error


def _read(folder: Path, stored: dict[str, Any], device: str | torch.device) -> StoredModel:
    if _sha256(folder / _WEIGHTS) != stored["weights_sha256"]:
        raise DataError(f"The model in {folder} is damaged: {_WEIGHTS} does not match its checksum.")
    system = stored["system"]
    vocabularies = {side: load_vocabulary(folder, side) for side in _SIDES.get(system, ("source", "target"))}
    for side, vocabulary in vocabularies.items():
        if vocabulary.fingerprint != stored["vocabularies"][side]:
            raise DataError(f"The model in {folder} is damaged: its {side} vocabulary is another model's.")
    with torch.random.fork_rng(devices=[]):  # building draws weights, which must not disturb the caller
        network = NETWORKS[system](*stored["sizes"], **stored["shape"])
    network.load_state_dict(load_file(folder / _WEIGHTS))
    encoder = stored["encoder"] or (str(folder / OWN_ENCODER) if system == "show-and-tell" else None)
    return StoredModel(folder, system, network.to(device).eval(), vocabularies, stored["langs"], encoder)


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
