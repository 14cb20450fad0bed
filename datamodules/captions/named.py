"""The caption sets that have a name: the synthetic pictures, a subset of COCO, and COCO."""

from dataclasses import dataclass, replace

from datamodules.captions import coco_download, synthetic
from datamodules.captions.discovery import open_captions
from datamodules.captions.reading import identified
from datamodules.captions.source import CaptionSource
from datamodules.errors import DataError
from datamodules.storage.download import data_home
from datamodules.text.splits import SPLITS

_DEFAULT_IMAGES = {"synthetic": 600, "coco-subset": 2000, "coco": coco_download.IMAGES}
_MOST_SYNTHETIC_IMAGES = 100_000
_SYNTHETIC_IMAGE_BYTES = 4096  # one disk block


@dataclass(frozen=True)
class CaptionFacts:
    images: int
    captions: int
    download_bytes: int
    disk_bytes: int
    present: bool


def _image_count(name: str, images: int | None) -> int:
    if name not in _DEFAULT_IMAGES:
        raise DataError(f"unknown caption set {name!r}: choose from {', '.join(_DEFAULT_IMAGES)}")
    if images is None or name == "coco":
        return _DEFAULT_IMAGES[name]
    if images < len(SPLITS):
        raise DataError(f"{images} images are too few: training, validation and test need one each")
    if name == "synthetic" and images > _MOST_SYNTHETIC_IMAGES:
        raise DataError(f"{images:,} synthetic images are too many: the limit is {_MOST_SYNTHETIC_IMAGES:,}")
    return images if name == "synthetic" else min(images, coco_download.IMAGES)


def caption_facts(name: str, images: int | None = None) -> CaptionFacts:
    """Sizes for planning, known without the data. A subset's bytes are estimates."""
    count = _image_count(name, images)
    if name == "synthetic":
        return CaptionFacts(
            count, count * synthetic.CAPTIONS_PER_IMAGE, 0, count * _SYNTHETIC_IMAGE_BYTES, True
        )
    image_bytes = count * coco_download.MEAN_IMAGE_BYTES
    return CaptionFacts(
        images=count,
        captions=round(count * coco_download.CAPTIONS / coco_download.IMAGES),
        download_bytes=coco_download.download_bytes(count),
        disk_bytes=coco_download.SPLIT_FILE_BYTES + image_bytes,
        present=coco_download.seems_present(data_home() / "coco", count),
    )


def locate_captions(name: str, images: int | None = None) -> CaptionSource:
    """Download what is missing. `images` counts all three splits, and does not apply to "coco"."""
    count = _image_count(name, images)
    if name == "synthetic":
        note = (
            "The data is synthetic: generated pictures of coloured shapes with generated captions, not COCO."
        )
        return CaptionSource(
            name, name, True, (note,), f"synthetic-{synthetic.VERSION}-{count}", images=count
        )
    root, limit = data_home() / "coco", None if name == "coco" else count
    if coco_download.is_official_layout(root):
        source = open_captions([root])
        source = identified(replace(source, limit=limit)) if limit else source
        notes = []
    else:
        split_file = coco_download.fetch(root, limit)
        source = identified(
            CaptionSource(name, "karpathy", files=(str(split_file),), root=str(root), limit=limit)
        )
        notes = ["Splits are Karpathy and Fei-Fei's; the paper held out 4,000 validation images of its own."]
    if source.images < coco_download.IMAGES:
        notes.append(f"The data is {source.images:,} of COCO's {coco_download.IMAGES:,} captioned images.")
    return replace(source, name=name, notes=tuple(notes))
