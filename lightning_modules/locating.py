"""From a model's name to its folder. Imports no torch."""

import re
from pathlib import Path

from datamodules.download import data_home, offline
from datamodules.errors import DataError, DataUnavailableError

_BUILTIN, _HUB = "builtin:", "hf:"
_BUILTIN_MODELS = Path(__file__).with_name("builtin")
_HUB_NAME = re.compile(r"hf://(?P<repo>[^/@]+/[^/@]+)/?(?:@(?P<revision>.+))?")
# Whatever else a repository holds, such as code or pickles, is never fetched.
_MODEL_FILES = [
    "README.md",
    "model.json",
    "weights.safetensors",
    "source.vocab.json",
    "target.vocab.json",
    "source.spm",
    "target.spm",
    "encoder/encoder.json",
    "encoder/encoder.safetensors",
]


def locate_model(name: str | Path) -> Path:
    """The folder of `builtin:NAME`, or of `hf://USER/REPO[@REVISION]`. Any other name is a folder itself."""
    if isinstance(name, str) and name.startswith(_BUILTIN):
        return _builtin(name)
    if isinstance(name, str) and name.startswith(_HUB):
        return _from_hub(name)
    return Path(name)


def _builtin(name: str) -> Path:
    folders = {_BUILTIN + found.parent.name: found.parent for found in _BUILTIN_MODELS.glob("*/model.json")}
    if name not in folders:
        raise DataError(f"There is no built-in model {name!r}. Choose from {', '.join(sorted(folders))}.")
    return folders[name]


def _from_hub(name: str) -> Path:
    from huggingface_hub import errors, snapshot_download

    if not (parts := _HUB_NAME.fullmatch(name)):
        raise DataError(f"{name!r} is not of the form hf://USER/REPO or hf://USER/REPO@REVISION.")
    try:
        snapshot = snapshot_download(
            parts["repo"],
            revision=parts["revision"],
            allow_patterns=_MODEL_FILES,
            cache_dir=data_home() / "hub",
            local_files_only=offline(),
        )
    except errors.HFValidationError as error:
        raise DataError(f"{name} cannot be a repository's name: {error}") from error
    except errors.RevisionNotFoundError as error:
        raise DataError(f"hf://{parts['repo']} has no revision {parts['revision']!r}.") from error
    except errors.RepositoryNotFoundError as error:
        raise DataError(f"The Hub does not show {name}. If it is private, run `hf auth login`.") from error
    except Exception as error:  # the HTTP library's own, whose classes change with the Hub client's version
        cause = "SEQREPRO_OFFLINE forbids downloads" if offline() else f"its download failed: {error}"
        raise DataUnavailableError(f"{name} is not on this machine, and {cause.rstrip('.')}.") from error
    if not (Path(snapshot) / "model.json").is_file():
        raise DataError(f"{name} is not a seqrepro model: it has no model.json at its top.")
    return Path(snapshot)
