"""What earlier releases left on disk, in the terms of this one."""

from pathlib import Path

from pydantic import BaseModel

from datamodules.corpora.source import CorpusSource, Part
from datamodules.storage.prepared import Info, read_info
from datamodules.storage.stored import DamagedError, read_record
from datamodules.text.names import Langs


class _ArrowSplit(BaseModel):
    files: list[str]
    pairs: int


class _Manifest(BaseModel):
    format: int = 1
    splits: dict[str, _ArrowSplit]


def arrow_download(folder: Path, langs: Langs) -> list[Part]:
    """WMT'14 as the Arrow files of `datasets`, if a huggingface.json in `folder` lists them and all exist."""
    try:
        splits = read_record(folder / "huggingface.json", _Manifest).splits
    except DamagedError:
        return []
    parts = [
        Part(split.replace("validation", "valid"), "arrow", (str(folder / name),), langs, pairs=pairs)
        for split, held in splits.items()
        for name, pairs in zip(held.files, [held.pairs, *[0] * len(held.files)], strict=False)
    ]
    return parts if all(Path(part.paths[0]).is_file() for part in parts) else []


def earlier_preparation(info_file: Path, source: CorpusSource, options: Info) -> Info | None:
    """A folder from before keys named the tokeniser stays, since a user's checkpoints depend on its ids."""
    if source.corrections or not info_file.exists():
        return None
    info = read_info(info_file)
    return info if (info.get("fingerprint"), info.get("options")) == (source.fingerprint, options) else None
