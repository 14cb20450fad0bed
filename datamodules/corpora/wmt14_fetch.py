"""Getting WMT'14 onto disk: from Hugging Face through `datasets`, or out of the selection's archives."""

import json
import os
import shutil
import sys
import tarfile
import zlib
from pathlib import Path

import platformdirs

from datamodules.checksums import file_sha256
from datamodules.download import connect, offline
from datamodules.errors import DataError, DataUnavailableError
from datamodules.text import plain_name

SELECTED = ("ep7_pc45", "nc9", "dev08_11", "crawl", "ccb2_pc30", "un2000_pc34")
_HUB_DATASET = "wmt/wmt14"
_MANIFEST = "huggingface.json"
_FORMAT = 1

ArrowFiles = dict[str, tuple[list[Path], int]]  # each split's files and pairs


def cached(folder: Path) -> ArrowFiles | None:
    """What an earlier download left, found without importing `datasets` or asking the network."""
    try:
        stored = json.loads((folder / _MANIFEST).read_bytes())
        newer = stored["format"] > _FORMAT
        splits = {} if newer else stored["splits"]
        found = {split: ([folder / name for name in e["files"]], e["pairs"]) for split, e in splits.items()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
    if newer:
        raise DataError(f"{folder / _MANIFEST} was written by a newer seqrepro. Upgrade to read it.")
    return found if found and all(path.is_file() for paths, _ in found.values() for path in paths) else None


def download(folder: Path) -> ArrowFiles:
    try:
        if offline():
            raise DataUnavailableError("SEQREPRO_OFFLINE forbids downloads.")
        # `datasets` retries for minutes before it admits that there is no network.
        connect(os.environ.get("HF_ENDPOINT", "https://huggingface.co")).close()
        found = _load(folder)
    except DataUnavailableError as error:
        raise DataUnavailableError(
            f"WMT'14 is not in {folder}. {error} To supply it, put there the fr-en/ Parquet files of Hugging "
            "Face's wmt/wmt14, or WMT's unpacked archives (training/, dev/, test-full/), or the papers' "
            "bitexts.tgz and dev+test.tgz; or set SEQREPRO_DATA to a folder that holds wmt14/."
        ) from error
    return found


def _load(folder: Path) -> ArrowFiles:
    print(f"Downloading {_HUB_DATASET} (fr-en) into {folder}", file=sys.stderr)
    import datasets

    try:
        loaded = datasets.load_dataset(_HUB_DATASET, "fr-en", cache_dir=str(folder / "huggingface"))
        found = {
            str(split): ([Path(file["filename"]) for file in rows.cache_files], len(rows))
            for split, rows in loaded.items()
        }
        splits = {
            split: {"files": [os.path.relpath(path, folder) for path in paths], "pairs": size}
            for split, (paths, size) in found.items()
        }
        partial = folder / f"{_MANIFEST}.{os.getpid()}.part"
        partial.write_text(json.dumps({"format": _FORMAT, "splits": splits}), "utf-8")
        partial.replace(folder / _MANIFEST)
    except Exception as error:  # the Hub client, its HTTP library and Arrow share no base class
        reason = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        raise DataUnavailableError(f"The download failed ({type(error).__name__}: {reason}).") from error
    return found


def unpack_selection(files: dict[str, Path]) -> dict[str, Path]:
    """The selection's files from whichever of its archives is still packed, unpacked once into the cache."""
    unpacked: dict[str, Path] = {}
    for archive, stems in {"bitexts.tgz": SELECTED, "dev+test.tgz": ("ntst1213", "ntst14")}.items():
        wanted = {f"{stem}.{lang}" for stem in stems for lang in ("en", "fr")}
        if archive in files and not wanted <= files.keys():
            unpacked |= {plain_name(path): path for path in _unpack(files[archive], wanted).iterdir()}
    return unpacked


def _unpack(archive: Path, wanted: set[str]) -> Path:
    from filelock import FileLock

    target = platformdirs.user_cache_path("seqrepro-unpacked") / file_sha256(archive)[:16]
    partial = target.with_suffix(".part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_suffix(".lock")):
            if not target.is_dir():
                print(f"Unpacking {archive} into {target}", file=sys.stderr)
                partial.mkdir(exist_ok=True)
                with tarfile.open(archive, "r|*") as members:
                    for member in members:
                        name = Path(member.name).name  # never the member's own path
                        if (
                            member.isfile()
                            and plain_name(name) in wanted
                            and (data := members.extractfile(member))
                        ):
                            with (partial / name).open("wb") as sink:
                                shutil.copyfileobj(data, sink)
                partial.replace(target)
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise DataError(f"Cannot unpack {archive} into {target.parent}: {error}.") from error
    return target
