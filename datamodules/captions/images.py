"""Finding the file that a caption set means by an image's name, and opening it as a viewer would show it."""

import filecmp
import io
import os
import unicodedata
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from datamodules.errors import DataError
from datamodules.text.lines import visible_files

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif"}
# Naming the decoders keeps out those that hand a file to another program, such as EPS.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")


def load_image(path: str | Path) -> Image.Image:
    """The image upright, in 8-bit sRGB, with anything transparent laid on white."""
    return decode_image(Path(path), str(path))


def is_image(path: Path) -> bool:
    """Whether the file begins as an image in any format that is read, whatever it is called."""
    with suppress(OSError, Image.DecompressionBombError), Image.open(path, formats=_FORMATS):
        return True
    return False


def decode_image(content: Path | bytes, name: str, *, rough: bool = False) -> Image.Image:
    """`rough` lets a JPEG decode at an eighth of its size, which still finds a damaged file."""
    file = io.BytesIO(content) if isinstance(content, bytes) else content
    try:
        with Image.open(file, formats=_FORMATS) as image:
            if rough:
                image.draft(None, (1, 1))
            image.load()
            with suppress(Exception):  # it turns the picture first, and only then fails on a faulty EXIF tag
                ImageOps.exif_transpose(image, in_place=True)
            return _as_srgb(image)
    except UnidentifiedImageError:
        known = f"{', '.join(_FORMATS)}; export HEIC as JPEG"
        raise DataError(f"{name} is damaged, or not an image in a known format ({known})") from None
    except Exception as error:  # Pillow's decoders raise many types for a damaged or enormous file.
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"{name} cannot be read as an image: {cause}") from error


def _as_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    image = image.convert({"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB"))
    if profile:
        with suppress(ImageCms.PyCMSError):  # Viewers ignore a damaged or mismatched profile too.
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image  # type: ignore[arg-type]
    shown = Image.new("RGB", image.size, "white")
    shown.paste(image.convert("RGB"), mask=alpha)
    return shown


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greyscale instead of scaling it. 32-bit files state no range."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    peak = 65535.0 if image.mode.startswith("I;16") else float(values.max())
    white = next((level for level in (1.0, 255.0, 65535.0) if peak <= level), peak)
    return Image.fromarray(np.clip(values * (255 / white) + 0.5, 0, 255).astype(np.uint8))


def path_from(root: str | Path, image: Path) -> str:
    """The form in which a path is stored, so that the folder can move."""
    return (image.relative_to(root) if image.is_relative_to(root) else image).as_posix()


def sidecars(folder: Path) -> dict[Path, Path | None]:
    """Each image under `folder`, with the .txt beside it that is called dog.txt or dog.jpg.txt."""
    files = list(visible_files(folder, depth=2))
    texts = {path.with_suffix(""): path for path in files if path.suffix.lower() == ".txt"}
    images = (path for path in files if path.suffix.lower() in IMAGE_SUFFIXES)
    return {image: texts.get(image) or texts.get(image.with_suffix("")) for image in images}


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class ImageFinder:
    """Looks where the name points, then anywhere under the root, as forgivingly as Windows and macOS do."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def find(self, name: str, *likely_folders: Path | str) -> Path | None:
        name = name.replace("\\", "/")
        for folder in (*likely_folders, ""):
            path = self.root / folder / name
            if os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises on an overlong name)
                return path
        wanted = PurePosixPath(_folded(name))
        matches = self._index.get(wanted.name, [])
        for parts in range(2, len(wanted.parts) + 1):
            tail = "/" + "/".join(wanted.parts[-parts:])
            matches = [path for path in matches if _folded(path.as_posix()).endswith(tail)] or matches
        # Kaggle's Flickr30k holds every image twice.
        if other := next((path for path in matches[1:] if not filecmp.cmp(matches[0], path)), None):
            raise DataError(
                f"the image {name!r} could be {matches[0]} or {other}: "
                "give its folder and extension in the captions file"
            )
        return matches[0] if matches else None

    @cached_property
    def _index(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in visible_files(self.root):
            if path.suffix.lower() in IMAGE_SUFFIXES:
                index[_folded(path.name)].append(path)
                index[_folded(path.stem)].append(path)
        return index
