"""From a source to its listings, and to the fingerprint of its content."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from datamodules.captions.coco_files import read_coco, read_karpathy
from datamodules.captions.finder import ImageFinder, path_from, sidecars
from datamodules.captions.huggingface import read_huggingface
from datamodules.captions.ptb import beyond_official
from datamodules.captions.source import CaptionSource, Listing, choose_subset
from datamodules.captions.synthetic import read_synthetic
from datamodules.captions.tables import read_table
from datamodules.errors import DataError
from datamodules.storage.prepared import unchanged
from datamodules.text.lines import read_lines
from datamodules.text.splits import split_named

_HASH_WHOLE_BYTES = 2**30
_SAMPLE_BYTES = 4096


def _read_sidecars(folder: Path, finder: ImageFinder) -> Iterator[Listing]:
    """Each line of an image's own text file is a caption. A blank stands for none, so that it is counted."""
    for image, text in sidecars(folder).items():
        captions = [line for line in read_lines(text) if line.strip()] if text else []
        split = None if image.parent == folder else split_named(image.relative_to(folder).parts[0])
        yield Listing(finder.name_of(image), image, captions or [""], split)


_READERS: dict[str, Callable[[Path, ImageFinder], Iterator[Listing]]] = {
    "karpathy": read_karpathy,
    "coco": read_coco,
    "table": read_table,
    "huggingface": read_huggingface,
    "sidecar": _read_sidecars,
}


def read_listings(source: CaptionSource) -> Iterator[Listing]:
    if source.kind == "synthetic":
        return read_synthetic(source.images)
    finder = ImageFinder(Path(source.root))
    if source.kind == "karpathy" and len(source.files) == 1:  # A subset need not look for the other images.
        return read_karpathy(Path(source.files[0]), finder, source.limit)
    listings = (listing for file in source.files for listing in _READERS[source.kind](Path(file), finder))
    return listings if source.limit is None else iter(choose_subset(list(listings), source.limit))


def identified(source: CaptionSource) -> CaptionSource:
    """The source with its images counted and its fingerprint taken."""
    digest = hashlib.sha256(source.kind.encode())
    names, found, budget = set(), set(), _HASH_WHOLE_BYTES
    for listing in read_listings(source):
        image = listing.image
        place = path_from(source.root, image) if isinstance(image, Path) else image is None
        digest.update(
            ascii((listing.name, place, listing.split, listing.image_id, listing.captions)).encode()
        )
        if any(map(beyond_official, listing.captions)):
            digest.update(b"tokens 2")  # so that a store with the official tokens of such text is not reused
        names.add(listing.name)
        if image is None or listing.name in found:
            continue
        found.add(listing.name)
        # Every command takes the fingerprint, and reading all of COCO would cost minutes each time.
        content = image if isinstance(image, bytes) else _file_content(image, whole=budget > 0)
        budget -= len(content)
        digest.update(hashlib.sha256(content).digest())
    if not names:
        raise DataError(f"{source.files[0]} lists no captioned images")
    if not found:
        raise DataError(
            f"no image that {source.files[0]} lists, such as {max(names)!r}, is under {source.root}: "
            "give the folder of images as a second path"
        )
    return replace(source, fingerprint=digest.hexdigest(), images=len(names))


def caption_files(source: CaptionSource) -> list[Path]:
    if source.kind != "sidecar":
        return [Path(file) for file in source.files]
    return [text for folder in source.files for text in sidecars(Path(folder)).values() if text]


def unchanged_captions(source: CaptionSource) -> AbstractContextManager[None]:
    """Refuses the block's work unless the captions and images that it read are those of the fingerprint."""
    images = (listing.image for listing in read_listings(source) if isinstance(listing.image, Path))
    return unchanged(
        source.name,
        [*caption_files(source), *dict.fromkeys(images if source.files else ())],
        lambda: source.synthetic or identified(source).fingerprint == source.fingerprint,
    )


def _file_content(path: Path, whole: bool) -> bytes:
    """The file, or just its size and its end."""
    try:
        with path.open("rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            if whole and size < _HASH_WHOLE_BYTES:
                return stream.read()
            stream.seek(max(size - _SAMPLE_BYTES, 0))
            return b"%d " % size + stream.read()
    except OSError:  # Preparation names and counts it.
        return b""
