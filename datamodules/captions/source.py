"""What names a caption set, and the one record that every reader of such a set yields."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class CaptionSource:
    """Where a caption set is and how to read it. Cheap to pass to another process."""

    name: str
    kind: str  # synthetic, karpathy, coco, table or huggingface
    synthetic: bool = False
    notes: tuple[str, ...] = ()  # departures from the paper, as sentences
    fingerprint: str = ""  # of the content, wherever it lies
    files: tuple[str, ...] = ()  # those that hold the captions
    root: str = ""  # the folder under which images are looked for
    images: int = 0  # how many are listed, readable or not
    limit: int | None = None  # read a fixed subset of this many images

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "notes": list(self.notes), "files": list(self.files)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "CaptionSource":
        return cls(**{**stored, "notes": tuple(stored["notes"]), "files": tuple(stored["files"])})


def estimate_images(source: CaptionSource) -> int:
    """Images in all splits, before any is checked."""
    return source.images


@dataclass
class Listing:
    """An image as its data set lists it. Listings with the same name are the same image."""

    name: str
    image: Path | bytes | None  # a file, a file's content, or None if it was not found
    captions: list[str] = field(default_factory=list)
    split: str | None = None
    image_id: int | None = None
