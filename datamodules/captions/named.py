"""The caption sets that have a name: the synthetic pictures, a subset of COCO 2014, and all of it."""

import re
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from datamodules.captions import synthetic
from datamodules.captions.discovery import identified, open_captions
from datamodules.captions.images import is_image
from datamodules.captions.readers import karpathy_listings
from datamodules.captions.source import CaptionSource
from datamodules.errors import DataError, DataUnavailableError
from datamodules.storage.download import Remote, data_home, download, offline
from datamodules.storage.passes import progress
from datamodules.storage.stored import write_atomically

# COCO publishes plain HTTP addresses, so the archives are checked by their sums.
_IMAGE_HOST = "http://images.cocodataset.org"
_ARCHIVES = {
    "splits": Remote(
        "https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip",
        "4cfd70132527b80933105e5829dc9034eaab9573482e2e680abbab6130244817",
    ),
    "train2014": Remote(
        f"{_IMAGE_HOST}/zips/train2014.zip",
        "ede4087e640bddba550e090eae701092534b554b42b05ac33f0300b984b31775",
    ),
    "val2014": Remote(
        f"{_IMAGE_HOST}/zips/val2014.zip",
        "fe9be816052049c34717e077d9e34aa60814a55679f804cd043e3cbee3b9fde0",
    ),
}
_ARCHIVE_BYTES = {"splits": 36_745_453, "train2014": 13_510_573_713, "val2014": 6_645_013_297}
_SHARES = {"train2014": 0.585, "val2014": 0.415}  # of a subset
_SPLIT_FILE, _SPLIT_FILE_BYTES = "dataset_coco.json", 144_186_139
_IMAGES, _MEAN_IMAGE_BYTES = 123_287, 163_485
_ONE_BY_ONE_UP_TO = 20_000  # images of one folder; for more, its archive is quicker
_CONNECTIONS = 8
_DEFAULT_IMAGES = {"synthetic": 600, "coco-subset": 2000, "coco": _IMAGES}
_MOST_SYNTHETIC_IMAGES = 100_000


class CaptionFacts(NamedTuple):
    images: int
    download_bytes: int
    disk_bytes: int
    present: bool


def _image_count(name: str, images: int | None) -> int:
    if name not in _DEFAULT_IMAGES:
        raise DataError(f"unknown caption set {name!r}: choose from {', '.join(_DEFAULT_IMAGES)}")
    if images is None or name == "coco":
        return _DEFAULT_IMAGES[name]
    if images < 3:
        raise DataError(f"{images} images are too few: training, validation and test need one each")
    if name == "synthetic" and images > _MOST_SYNTHETIC_IMAGES:
        raise DataError(f"{images:,} synthetic images are too many: the limit is {_MOST_SYNTHETIC_IMAGES:,}")
    return min(images, _IMAGES)


def caption_facts(name: str, images: int | None = None) -> CaptionFacts:
    """Sizes for planning, known without the data. A subset's bytes are estimates."""
    count = _image_count(name, images)
    if name == "synthetic":
        return CaptionFacts(count, 0, 0, True)
    archives = [_ARCHIVE_BYTES[part] for part, share in _SHARES.items() if share * count > _ONE_BY_ONE_UP_TO]
    singles = sum(share * count for share in _SHARES.values() if share * count <= _ONE_BY_ONE_UP_TO)
    transfer = _ARCHIVE_BYTES["splits"] + sum(archives) + round(singles * _MEAN_IMAGE_BYTES)
    disk = _SPLIT_FILE_BYTES + count * _MEAN_IMAGE_BYTES + max(archives, default=0)  # one archive at a time
    root = data_home() / "coco"
    return CaptionFacts(count, transfer, disk, _is_official_layout(root) or _seems_complete(root, count))


def locate_captions(name: str, images: int | None = None) -> CaptionSource:
    """Download what is missing. `images` counts all three splits, and does not apply to "coco"."""
    count = _image_count(name, images)
    if name == "synthetic":
        return synthetic.locate(count)
    root, limit, notes = data_home() / "coco", None if name == "coco" else count, []
    if _is_official_layout(root):
        source = open_captions([root])
    else:
        if not (root / _SPLIT_FILE).is_file() or _missing(root, limit):
            _fetch(root, limit)
        source = CaptionSource(name, "karpathy", files=(str(root / _SPLIT_FILE),), root=str(root))
        notes = ["Splits are Karpathy and Fei-Fei's; the paper held out 4,000 validation images of its own."]
    source = identified(replace(source, name=name, limit=limit, as_published=True))
    if source.images < _IMAGES:
        notes.append(f"The data is {source.images:,} of COCO's {_IMAGES:,} captioned images.")
    return replace(source, notes=tuple(notes))


def _is_official_layout(root: Path) -> bool:
    """Whether the user has put COCO here as its site gives it, without Karpathy's file."""
    parts = [file.stem.removeprefix("captions_") for file in root.glob("annotations/captions_*.json")]
    has_images = any((root / part).is_dir() or (root / "images" / part).is_dir() for part in parts)
    return has_images and not (root / _SPLIT_FILE).is_file()


def _seems_complete(root: Path, images: int) -> bool:
    """Judged without parsing the split file, unless it is a small one."""
    if not (root / _SPLIT_FILE).is_file():
        return False
    if (root / _SPLIT_FILE).stat().st_size < _SPLIT_FILE_BYTES // 10:
        return not _missing(root, images)
    folders = [root / under / part for under in ("", "images") for part in _SHARES]
    return sum(1 for folder in folders for _ in folder.glob("*.jpg")) >= images


def _missing(root: Path, limit: int | None) -> list[str]:
    names = [listing.name for listing in karpathy_listings(root / _SPLIT_FILE, limit)]
    return [name for name in names if not ((root / name).is_file() or (root / "images" / name).is_file())]


def _fetch(root: Path, limit: int | None) -> None:
    """Karpathy and Fei-Fei's file of captions and splits, then the images that it names."""
    try:
        if offline():
            raise DataUnavailableError("SEQREPRO_OFFLINE forbids downloads.")
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / ".download.lock"):
            if not (root / _SPLIT_FILE).is_file():
                _unpack("splits", [_SPLIT_FILE], root)
            _fetch_images(_missing(root, limit), root)
    except (OSError, DataUnavailableError) as error:
        advice = f"Put {_SPLIT_FILE}, train2014/ and val2014/ in {root}, or set SEQREPRO_DATA, or use --data."
        raise DataUnavailableError(f"COCO is not available. {error} {advice}") from error


def _fetch_images(names: list[str], root: Path) -> None:
    if odd := [name for name in names if not re.fullmatch(r"(train|val)2014/\w[\w.-]*", name)]:
        raise DataError(f"{root / _SPLIT_FILE} lists {odd[0]!r}, neither on disk nor an image of COCO 2014")
    parts = {part: [name for name in names if name.startswith(part)] for part in _SHARES}
    archived = [p for p in parts if len(parts[p]) > _ONE_BY_ONE_UP_TO or (root / f"{p}.zip").is_file()]
    for part in archived:
        _unpack(part, parts[part], root)
    singles = [name for part in parts if part not in archived for name in parts[part]]

    def fetch_one(name: str) -> None:
        # Single images have no checksum, and a Wi-Fi login page answers any plain HTTP request.
        image = download(Remote(f"{_IMAGE_HOST}/{name}", is_image), (root / name).parent, shown=False)
        image.with_name(f".{image.name}.lock").unlink(missing_ok=True)

    with ThreadPoolExecutor(_CONNECTIONS) as pool, progress("Fetching", len(singles), "images") as bar:
        for _ in pool.map(fetch_one, singles):
            bar.update()


def _unpack(archive: str, names: Sequence[str], root: Path) -> None:
    """Only the named members are written. An archive that was downloaded for this is then deleted."""
    users_own = _ARCHIVES[archive].path_in(root).is_file()
    path = download(_ARCHIVES[archive], root)
    with zipfile.ZipFile(path) as members, progress(f"Unpacking {path.name}", len(names), "files") as bar:
        if absent := set(names) - set(members.namelist()):
            raise DataError(f"{path} does not hold {min(absent)!r}")
        for name in names:
            write_atomically(root / name, members.read(name))
            bar.update()
    if not users_own:
        path.unlink()
