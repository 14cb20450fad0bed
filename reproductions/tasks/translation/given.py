"""Jobs that take in what no job made: a stored model, and a test set. Their content is their key."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

from datamodules.errors import DataError
from datamodules.storage.checksums import file_sha256
from lightning_modules.description import describe_model
from reproductions.jobs.files import MODEL, write_lines
from reproductions.jobs.job import Job, JobContext
from reproductions.tasks.translation.scoring import SCORING, Items, write_items

_MODEL_FILES = ("model.json", "*.safetensors", "*.vocab.json", "*.spm")


def taken_in(folder: Path, name: str = "") -> Job:
    """Like a training job, its folder holds the model, which results can therefore outlive."""
    extras: dict[str, Any] = {
        "folder": str(folder.absolute()),
        "kind": name,
        "systems": [describe_model(folder).system],
    }
    extras["bytes"] = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
    return Job(
        "copy", f"copy {name or 'the model'}", f"{__name__}:copy_model", _checksums(folder), extras=extras
    )


def given_items(items: Items) -> Job:
    content = hashlib.sha256(json.dumps(items).encode()).hexdigest()
    return Job(
        "items",
        "store the test set",
        f"{__name__}:store_items",
        {"content": content},
        extras={"items": items},
    )


def copy_model(context: JobContext) -> dict[str, Any]:
    source, copy = Path(context.extras["folder"]), context.folder / MODEL
    copy.mkdir(exist_ok=True)
    for name in context.settings:
        shutil.copyfile(source / name, copy / name)
    if _checksums(copy) != context.settings:
        raise DataError(f"The model in {source} changed while it was read. Run the command again.")
    return {}


def store_items(context: JobContext) -> dict[str, Any]:
    items = Items(*context.extras["items"])
    write_items(context.folder, items)
    write_lines(context.folder / SCORING, [json.dumps([items.lang, items.tokenize])])
    return {}


def _checksums(folder: Path) -> dict[str, str]:
    return {path.name: file_sha256(path) for pattern in _MODEL_FILES for path in folder.glob(pattern)}
