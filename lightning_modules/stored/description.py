"""From a model's name to its folder, and what its model.json says. Plans need no torch here."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from datamodules.errors import DataError, DataUnavailableError
from datamodules.storage.download import data_home, offline
from datamodules.storage.stored import DamagedError, file_sha256, read_record, replacing
from datamodules.text.vocabulary import Vocabulary, load_vocabulary
from lightning_modules.settings import Count, ModelSettings, checked
from lightning_modules.systems import system_named
from lightning_modules.upgrade import sentences_trained_on

RECORD, WEIGHTS = "model.json", "weights.safetensors"
OWN_ENCODER = "encoder"  # the subfolder of a CNN that no hub has
IN_CHECKPOINT = "model_folder"  # the key of all files but the weights, or of why a checkpoint lacks them
_SIDES = {"translation": ["source", "target"], "captioning": ["target"], "reverse-copy": []}

_BUILTIN = Path(__file__).parents[1] / "builtin"
_HUB_NAME = re.compile(r"hf://(?P<repo>[^/@]+/[^/@]+)/?(?:@(?P<revision>.+))?")
# Whatever else a repository or a checkpoint holds, such as code or pickles, is never taken.
_VOCABULARY_FILES = ["source.vocab.json", "target.vocab.json", "source.spm", "target.spm"]
_SMALL_FILES = [RECORD, "README.md", "trained-on.npz", *_VOCABULARY_FILES]
_MODEL_FILES = [*_SMALL_FILES, WEIGHTS, "encoder/encoder.json", "encoder/encoder.safetensors"]
_Name = Annotated[str, Field(max_length=60)]


class ModelRecord(BaseModel):
    model_config = ConfigDict(strict=True)

    format: int = 1
    system: _Name
    sizes: Annotated[list[Count], Field(min_length=1, max_length=2)]  # the network's first arguments
    shape: dict[str, Any]  # its settings
    kernels: Literal["fast", "plain"] = "fast"  # what the recipe asked for
    kernels_used: Literal["fast", "plain"] | None = None  # what trained it
    length_ratio: Annotated[float, Field(gt=0, le=10_000)] = 2.0  # see Network.length_caps
    most_sentences: Count = 1  # in one of its training sources
    probe: list[float] | None = None  # what the code that trained it computed; see probe.py
    langs: Annotated[list[_Name], Field(max_length=2)]
    encoder: str | None  # what `load_encoder` takes, for a captioner
    vocabularies: dict[str, str]  # the fingerprints of "source" and "target", where the system has them
    weights_sha256: str


class ModelDescription(ModelRecord):
    folder: Path
    settings: ModelSettings

    def load_vocabularies(self) -> dict[str, Vocabulary]:
        found = {side: load_vocabulary(self.folder, side) for side in self.vocabularies}
        for side, vocabulary in found.items():
            size = self.sizes[0 if side == "source" else -1]
            if vocabulary.fingerprint != self.vocabularies[side] or len(vocabulary) > size:
                raise damaged(self.folder, f"its {side} vocabulary is another model's")
        return found


def damaged(folder: Path, cause: str) -> DamagedError:
    return DamagedError(f"The model in {folder} is damaged: {cause.rstrip('.')}.")


def describe_model(model: str | Path) -> ModelDescription:
    """`model` is a folder or a name that `locate_model` knows."""
    folder = locate_model(model)
    if not (folder / RECORD).is_file():
        raise DataError(f"{model} is not a model folder: it has no {RECORD}.")
    record = read_record(folder / RECORD, ModelRecord)
    try:
        system = system_named(record.system)
    except DataError:
        raise DataError(
            f"The model in {folder} belongs to the system {record.system!r}, which is not built in. Name the "
            "file that defines it with --plugin FILE. A model folder never loads code by itself."
        ) from None
    if record.vocabularies.keys() != set(_SIDES[system.task]):
        raise damaged(folder, f"{RECORD} does not list the vocabularies of a {system.name} model")
    try:
        settings = checked(system.settings, record.shape, stored=True)
    except (ValueError, RecursionError) as error:
        raise damaged(folder, f"in {RECORD}, {error}") from None
    record.shape = asdict(settings)
    if system.task == "captioning":
        record.encoder = record.encoder or str(folder / OWN_ENCODER)
    if "most_sentences" not in record.model_fields_set:
        record.most_sentences = sentences_trained_on(folder, record.weights_sha256)
    return ModelDescription.model_construct(folder=folder, settings=settings, **dict(record))


def locate_model(name: str | Path) -> Path:
    """The folder of `builtin:NAME`, `hf://USER/REPO[@REVISION]` or a checkpoint. Else `name` is a folder."""
    if isinstance(name, str) and name.startswith("builtin:"):
        folders = {f"builtin:{found.parent.name}": found.parent for found in _BUILTIN.glob(f"*/{RECORD}")}
        if name not in folders:
            raise DataError(f"There is no built-in model {name!r}. Choose from {', '.join(sorted(folders))}.")
        return folders[name]
    if isinstance(name, str) and name.startswith("hf:"):
        if not (parts := _HUB_NAME.fullmatch(name)):
            raise DataError(f"{name!r} is not of the form hf://USER/REPO or hf://USER/REPO@REVISION.")
        return from_hub(name, parts["repo"], parts["revision"], _MODEL_FILES)
    return _from_checkpoint(Path(name)) if Path(name).is_file() else Path(name)


def _from_checkpoint(path: Path) -> Path:
    """Unpacks it once, into a folder that is named after its content."""
    folder = data_home() / "checkpoints" / file_sha256(path)[:16]
    if folder.is_dir():
        return folder
    import torch
    from safetensors.torch import save_file

    try:
        checkpoint = torch.load(path, "cpu", weights_only=True)
        files, state = checkpoint.get(IN_CHECKPOINT, "it names no vocabularies"), checkpoint["state_dict"]
    except Exception as error:  # each kind of wrong file fails in its own way
        raise DataError(f"{path} is neither a model folder nor a checkpoint of plain types.") from error
    if not isinstance(files, dict) or RECORD not in files:
        advice = "Open it by `load_from_checkpoint`, and write a folder by `save_model`"
        raise DataError(f"The checkpoint {path} holds no whole model ({str(files)[:300]}). {advice}.")
    with replacing(folder) as unpacked:
        unpacked.mkdir()
        for name in files.keys() & _SMALL_FILES:
            (unpacked / name).write_bytes(files[name])
        save_file(network_weights(state), unpacked / WEIGHTS)
        record = json.loads(files[RECORD]) | {"weights_sha256": file_sha256(unpacked / WEIGHTS)}
        (unpacked / RECORD).write_text(json.dumps(record, indent=1) + "\n", "utf-8")
    return folder


def network_weights(state: dict[str, Any]) -> dict[str, Any]:
    """From a LightningModule's state. They are copies, since safetensors refuses tied weights and cuDNN's."""
    return {
        name.removeprefix("network."): tensor.to("cpu", copy=True).contiguous()
        for name, tensor in state.items()
        if name.startswith("network.") and not name.startswith("network.cnn.")
    }


def from_hub(name: str, repo: str, revision: str | None, files: list[str], advice: str = "") -> Path:
    """A folder with those of the repository's `files` that exist. `name` is what the user called it."""
    from huggingface_hub import errors, snapshot_download

    options: Any = {"allow_patterns": files, "cache_dir": data_home() / "hub", "local_files_only": offline()}
    try:
        return Path(snapshot_download(repo, revision=revision, **options))
    except errors.HFValidationError as error:
        raise DataError(f"{name} is neither a folder nor a repository's name: {error}") from error
    except errors.RevisionNotFoundError as error:
        raise DataError(f"{repo} on the Hub has no revision {revision!r}.") from error
    except errors.RepositoryNotFoundError as error:
        raise DataError(f"The Hub does not show {name}. If it is private, run `hf auth login`.") from error
    except Exception as error:  # the HTTP library's own, whose classes change with the Hub client's version
        cause = "SEQREPRO_OFFLINE forbids downloads" if offline() else f"its download failed: {error}"
        raise DataUnavailableError(f"{name} is not here, and {cause.rstrip('.')}.{advice}") from error
