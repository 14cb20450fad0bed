"""What names a caption set, and the one record that every reader of such a set yields."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from datamodules.errors import DataError

FORMAT = 1
SPLITS = ("train", "valid", "test")

_SPLIT_NAMES = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "valid"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def split_named(word: str) -> str | None:
    """Our name for the split that a data set calls `word`, if it is one."""
    return _SPLIT_NAMES.get(word.strip().lower())


def check_format(stored: Any, what: object) -> None:
    """Refuse a stored record that this release cannot read."""
    version = stored.get("format") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise DataError(f"{what} is damaged: it has no format version")
    if version > FORMAT:
        raise DataError(
            f"{what} has format {version}, and this release reads up to {FORMAT}: upgrade seqrepro"
        )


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
        return {"format": FORMAT, **asdict(self), "notes": list(self.notes), "files": list(self.files)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "CaptionSource":
        check_format(stored, "the description of a caption set")
        fields = {key: value for key, value in stored.items() if key != "format"}
        return cls(**{**fields, "notes": tuple(stored["notes"]), "files": tuple(stored["files"])})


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
