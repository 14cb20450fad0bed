"""Fetching COCO 2014: Karpathy and Fei-Fei's file of captions and splits, then the images it names."""

import re
import shutil
import sys
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from rich.filesize import decimal

from datamodules.captions.coco_files import karpathy_listings
from datamodules.captions.images import is_image
from datamodules.errors import DataError, DataUnavailableError
from datamodules.storage.download import download, offline
from datamodules.storage.progress import progress
from datamodules.storage.stored import write_atomically


@dataclass(frozen=True)
class Archive:
    url: str
    size: int
    sha256: str


# COCO publishes plain HTTP addresses, so the archives are checked by their sums.
IMAGE_HOST = "http://images.cocodataset.org"
SPLIT_ARCHIVE = Archive(
    "https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip",
    36_745_453,
    "4cfd70132527b80933105e5829dc9034eaab9573482e2e680abbab6130244817",
)
IMAGE_ARCHIVES = {
    "train2014": Archive(
        f"{IMAGE_HOST}/zips/train2014.zip",
        13_510_573_713,
        "ede4087e640bddba550e090eae701092534b554b42b05ac33f0300b984b31775",
    ),
    "val2014": Archive(
        f"{IMAGE_HOST}/zips/val2014.zip",
        6_645_013_297,
        "fe9be816052049c34717e077d9e34aa60814a55679f804cd043e3cbee3b9fde0",
    ),
}
SPLIT_FILE, SPLIT_FILE_BYTES = "dataset_coco.json", 144_186_139
IMAGES, CAPTIONS = 123_287, 616_767
MEAN_IMAGE_BYTES = sum(archive.size for archive in IMAGE_ARCHIVES.values()) // IMAGES

_ONE_BY_ONE_UP_TO = 20_000  # images of one folder; for more, its archive is quicker
_SHARES_OF_A_SUBSET = {"train2014": 0.585, "val2014": 0.415}
_CONNECTIONS = 8
_IMAGE_NAME = re.compile(r"(train|val)2014/\w[\w.-]*")


def download_bytes(images: int) -> int:
    """Roughly, for a subset of this size. A large one comes in whole archives, though only a part is kept."""
    total = SPLIT_ARCHIVE.size
    for part, share in _SHARES_OF_A_SUBSET.items():
        singly = share * images <= _ONE_BY_ONE_UP_TO
        total += round(share * images * MEAN_IMAGE_BYTES) if singly else IMAGE_ARCHIVES[part].size
    return total


def is_official_layout(root: Path) -> bool:
    """Whether the user has put COCO here as its site gives it, without Karpathy's file."""
    if (root / SPLIT_FILE).is_file():
        return False
    parts = [file.stem.removeprefix("captions_") for file in root.glob("annotations/captions_*.json")]
    return any((root / part).is_dir() or (root / "images" / part).is_dir() for part in parts)


def seems_present(root: Path, images: int) -> bool:
    """Judged without parsing the split file, unless it is a small one."""
    split_file = root / SPLIT_FILE
    if not split_file.is_file():
        return is_official_layout(root)
    if split_file.stat().st_size < SPLIT_FILE_BYTES // 10:
        return not _missing(root, images)
    folders = [base / part for base in (root, root / "images") for part in IMAGE_ARCHIVES]
    return sum(1 for folder in folders for _ in folder.glob("*.jpg")) >= images


def fetch(root: Path, limit: int | None) -> Path:
    """Complete `root` for all of COCO or for a subset, and return the split file."""
    split_file = root / SPLIT_FILE
    if split_file.is_file() and not _missing(root, limit):
        return split_file  # without a lock, since the folder may be read-only
    advice = f"Put {SPLIT_FILE}, train2014/ and val2014/ in {root}, or set SEQREPRO_DATA, or use --data."
    if offline():
        state = "is incomplete" if split_file.is_file() else "is not on disk"
        raise DataUnavailableError(f"COCO {state}, and SEQREPRO_OFFLINE forbids downloads. {advice}")
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / ".download.lock"):
            if not split_file.is_file():
                total = download_bytes(limit or IMAGES)
                what = f"{limit or IMAGES:,} COCO images with captions"
                print(f"Downloading {what}, about {decimal(total)}, to {root}", file=sys.stderr)
                _unpack(SPLIT_ARCHIVE, [SPLIT_FILE], root)
            _fetch_images(_missing(root, limit), root)
    except OSError as error:
        raise DataUnavailableError(f"Cannot write to {root}: {error.strerror or error}. {advice}") from error
    except DataUnavailableError as error:
        raise DataUnavailableError(f"{error} {advice}") from error
    return split_file


def _missing(root: Path, limit: int | None) -> list[str]:
    names = [listing.name for listing in karpathy_listings(root / SPLIT_FILE, limit)]
    return [name for name in names if not ((root / name).is_file() or (root / "images" / name).is_file())]


def _fetch_images(names: list[str], root: Path) -> None:
    if odd := [name for name in names if not _IMAGE_NAME.fullmatch(name)]:
        raise DataError(
            f"{root / SPLIT_FILE} lists {odd[0]!r}, which is neither on disk nor an image of COCO 2014"
        )
    parts = {part: [name for name in names if name.startswith(part)] for part in IMAGE_ARCHIVES}
    archived = [
        part for part in parts if len(parts[part]) > _ONE_BY_ONE_UP_TO or (root / f"{part}.zip").is_file()
    ]
    singles = [name for part in parts if part not in archived for name in parts[part]]
    sizes = [IMAGE_ARCHIVES[part].size for part in archived]
    held = sum(path.stat().st_size for part in archived for path in root.glob(f"{part}.zip*"))
    transfer = max(sum(sizes) - held, 0) + len(singles) * MEAN_IMAGE_BYTES
    needed = len(names) * MEAN_IMAGE_BYTES + max(max(sizes, default=0) - held, 0)
    free = shutil.disk_usage(root).free
    cost = f"about {decimal(transfer)} to download, {decimal(needed)} of disk"
    print(f"Fetching {len(names):,} COCO images: {cost}", file=sys.stderr)
    if needed > free:
        raise DataUnavailableError(
            f"COCO needs about {decimal(needed)}, and {root} has {decimal(free)} free."
        )
    for part in archived:
        _unpack(IMAGE_ARCHIVES[part], parts[part], root)

    def fetch_one(name: str) -> None:
        target = download(f"{IMAGE_HOST}/{name}", root / name, shown=False)
        target.with_name(f".{target.name}.lock").unlink(missing_ok=True)
        # Single images have no checksum, and a Wi-Fi login page answers any plain HTTP request.
        if not is_image(target):
            target.unlink()
            raise DataUnavailableError(f"{IMAGE_HOST}/{name} answered with something other than an image.")

    pool = ThreadPoolExecutor(_CONNECTIONS)
    try:
        with progress("Fetching COCO", len(singles), "images") as advance:
            for _ in pool.map(fetch_one, singles):
                advance(1)
    finally:
        pool.shutdown(cancel_futures=True)


def _unpack(archive: Archive, names: Sequence[str], root: Path) -> None:
    """Only the named members are written. An archive that was downloaded for this is then deleted."""
    path = root / archive.url.rpartition("/")[2]
    users_own = path.is_file()
    download(archive.url, path, archive.sha256, archive.size)
    with zipfile.ZipFile(path) as members, progress(f"Unpacking {path.name}", len(names), "files") as advance:
        if absent := set(names) - set(members.namelist()):
            raise DataError(f"{path} does not hold {min(absent)!r}")
        for name in names:
            write_atomically(root / name, members.read(name))
            advance(1)
    if not users_own:
        path.unlink()
