"""From the name of a model or of a CNN to its folder. Imports no torch."""

import re
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

from datamodules.errors import DataError, DataUnavailableError
from datamodules.storage.download import data_home, offline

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
_ENCODER_FILES = ["config.json", "preprocessor_config.json", "model*.safetensors"]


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
    from huggingface_hub import errors

    if not (parts := _HUB_NAME.fullmatch(name)):
        raise DataError(f"{name!r} is not of the form hf://USER/REPO or hf://USER/REPO@REVISION.")
    try:
        snapshot = _newest_whole_snapshot(parts["repo"], parts["revision"])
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


def _newest_whole_snapshot(repo: str, revision: str | None) -> str:
    from huggingface_hub import HfApi, errors, snapshot_download

    fetch = partial(snapshot_download, repo, allow_patterns=_MODEL_FILES, cache_dir=data_home() / "hub")
    if offline():
        return fetch(revision=revision, local_files_only=True)
    try:
        # Asked for by name, the client would point the name at the new commit before it has its files.
        fetch(revision=HfApi().model_info(repo, revision=revision).sha)
        return fetch(revision=revision)
    except errors.RevisionNotFoundError:
        raise
    except Exception:
        with suppress(errors.LocalEntryNotFoundError):
            snapshot = fetch(revision=revision, local_files_only=True)
            message = f"hf://{repo} could not be updated, so the copy on this machine is used."
            warnings.warn(message, stacklevel=1)
            return snapshot
        raise


def locate_encoder(name_or_folder: str | Path) -> Path:
    """The folder itself, or the hub's NAME[@REVISION]. A cached copy comes first, so that features stay."""
    from huggingface_hub import errors, snapshot_download

    name = str(name_or_folder)
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser()
    repo, _, revision = name.partition("@")
    files = [*_ENCODER_FILES, "model.safetensors.index.json"]
    fetch = partial(snapshot_download, repo, revision=revision or None, allow_patterns=files)
    try:
        for cache in (data_home() / "hub", None):  # the second is where `hf download` puts it
            with suppress(errors.LocalEntryNotFoundError):
                if not missing_encoder_files(folder := Path(fetch(cache_dir=cache, local_files_only=True))):
                    return folder
        if not offline():
            return Path(fetch(cache_dir=data_home() / "hub"))
        cause = "it is not in the hub cache, and SEQREPRO_OFFLINE=1 forbids downloads"
    except errors.HFValidationError:
        raise DataError(f"the image encoder {name} is neither a folder nor a hub model's name") from None
    except Exception as error:  # the HTTP library's own
        cause = f"the download failed ({str(error).strip().partition(chr(10))[0]})"
    command = f"hf download {repo}{f' --revision {revision}' if revision else ''}"
    raise DataUnavailableError(
        f"the image encoder {name} is unavailable: {cause}. On a machine with a connection, run "
        f"`{command} --cache-dir FOLDER`, and copy what that folder holds into {data_home() / 'hub'}"
    )


def encoder_revision(name_or_folder: str) -> str | None:
    """The commit that a hub name stands for on this machine. Other encoders have none."""
    if name_or_folder == "random" or Path(name_or_folder).expanduser().is_dir():
        return None
    return locate_encoder(name_or_folder).name


def pinned_encoder(name: str, revision: str | None) -> str:
    return f"{name.partition('@')[0]}@{revision}" if revision else name


def missing_encoder_files(folder: Path) -> list[str]:
    return [pattern for pattern in _ENCODER_FILES if not any(folder.glob(pattern))]
