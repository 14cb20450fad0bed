"""Getting WMT's files onto disk: Hugging Face's Parquet shards, and members of archives."""

import os
import shutil
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from pydantic import BaseModel

from datamodules.errors import DataError, DataUnavailableError
from datamodules.storage.checksums import file_sha256
from datamodules.storage.download import connect, data_home, download, offline
from datamodules.storage.stored import DamagedError, read_record, replacing
from datamodules.text.lines import plain_name

SELECTED = ("ep7_pc45", "nc9", "dev08_11", "crawl", "ccb2_pc30", "un2000_pc34")
_HUB_DATASET, _PAIR = "wmt/wmt14", "fr-en"

ArrowFiles = dict[str, tuple[list[Path], int]]  # each split's files and pairs


class _ArrowSplit(BaseModel):
    files: list[str]
    pairs: int


class _Manifest(BaseModel):
    format: int = 1
    splits: dict[str, _ArrowSplit]


def cached(folder: Path) -> ArrowFiles | None:
    """The Arrow files of `datasets`, where a huggingface.json in `folder` lists them."""
    try:
        splits = read_record(folder / "huggingface.json", _Manifest).splits
    except DamagedError:
        return None
    found = {split: ([folder / name for name in held.files], held.pairs) for split, held in splits.items()}
    return found if found and all(path.is_file() for paths, _ in found.values() for path in paths) else None


def hub_url() -> str:
    return os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")


def download_shards(folder: Path) -> None:
    """Into `folder` and nowhere else. They appear together, so that a part is never taken for the corpus."""
    from filelock import FileLock

    hidden = folder / f".{_PAIR}"
    try:
        if offline():
            raise DataUnavailableError("SEQREPRO_OFFLINE forbids downloads.")
        shards = _listed_shards()
        print(f"Downloading {_HUB_DATASET} ({_PAIR}) into {folder}", file=sys.stderr)
        hidden.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".download.lock"):
            if not any((folder / _PAIR).glob("*.parquet")):  # else another command has just fetched them
                for name, checksum, size in shards:
                    url = f"{hub_url()}/datasets/{_HUB_DATASET}/resolve/main/{_PAIR}/{name}"
                    download(url, hidden / name, checksum, size)
                hidden.replace(folder / _PAIR)
    except (DataUnavailableError, OSError) as error:
        raise DataUnavailableError(
            f"WMT'14 is not in {folder}. {error} To supply it, put there the fr-en/ Parquet files of Hugging "
            "Face's wmt/wmt14, or WMT's unpacked archives (training/, dev/, test-full/), or the papers' "
            "bitexts.tgz and dev+test.tgz; or set SEQREPRO_DATA to a folder that holds wmt14/."
        ) from error


def _listed_shards() -> list[tuple[str, str | None, int]]:
    """Each one's name, SHA-256 and size."""
    url = f"{hub_url()}/api/datasets/{_HUB_DATASET}/tree/main/{_PAIR}"
    with connect(url) as response:
        try:
            files = [entry for entry in response.json() if entry["path"].endswith(".parquet")]
            return [(Path(file["path"]).name, file.get("lfs", {}).get("oid"), file["size"]) for file in files]
        except (ValueError, TypeError, KeyError, AttributeError):
            raise DataUnavailableError(
                f"{url} lists no files (HTTP status {response.status_code})."
            ) from None


def unpack_selection(files: dict[str, Path]) -> dict[str, Path]:
    """The selection's files from whichever of its archives is still packed."""
    unpacked: dict[str, Path] = {}
    for archive, stems in {"bitexts.tgz": SELECTED, "dev+test.tgz": ("ntst1213", "ntst14")}.items():
        wanted = {f"{stem}.{lang}" for stem in stems for lang in ("en", "fr")}
        if archive in files and not wanted <= files.keys():
            target = data_home() / "unpacked" / file_sha256(files[archive])[:16]
            unpacked |= unpack(files[archive], wanted, target)
    return unpacked


def unpack(archive: Path, wanted: set[str], target: Path) -> dict[str, Path]:
    """The `wanted` members by name, unpacked once into `target` and never to a member's own path."""
    from filelock import FileLock

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_name(f".{target.name}.lock")):
            if not target.is_dir():
                print(f"Unpacking {archive} into {target}", file=sys.stderr)
                with replacing(target) as partial:
                    partial.mkdir()
                    for name, content in _members(archive):
                        if plain_name(name) in wanted:
                            with (partial / Path(name).name).open("wb") as sink:
                                shutil.copyfileobj(content, sink)
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"Cannot unpack {archive} into {target.parent}: {error}.") from error
    return {plain_name(path): path for path in target.iterdir()}


def _members(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    yield entry.filename, zipped.open(entry)
        return
    with tarfile.open(archive, "r|*") as members:
        for member in members:
            if member.isfile() and (content := members.extractfile(member)):
                yield member.name, content
