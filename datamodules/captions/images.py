"""Opening an image file as a viewer would show it."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from datamodules.errors import DataError

MAX_PIXELS = 120_000_000
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif"}
)
# Naming the decoders keeps out those that hand a file to another program, such as EPS.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_HEIC_BRANDS = (b"ftypheic", b"ftypheix")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_warning_filters = threading.Lock()


def load_image(path: str | Path) -> Image.Image:
    """The image upright, in 8-bit sRGB, with anything transparent laid on white."""
    return decode_image(Path(path), str(path))


def is_image(path: Path) -> bool:
    """Whether the file begins as an image in any format that is read, whatever it is called."""
    try:
        with path.open("rb") as stream:
            _open(stream)
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
    return True


def decode_image(content: Path | bytes, name: str, *, rough: bool = False) -> Image.Image:
    """`rough` lets a JPEG decode at an eighth of its size, which still finds a damaged file."""
    try:
        with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as stream:
            image = _open(stream)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if rough:
                image.draft(None, (1, 1))
            _rescale_transparent_colour(image)
            image.load()
            return _as_srgb(_upright(image))
    except Image.DecompressionBombError:
        raise DataError(f"{name} is too large: the limit is {MAX_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        raise DataError(
            f"{name} is damaged, or not an image in a known format ({', '.join(_FORMATS)})"
        ) from None
    except Exception as error:  # Pillow's decoders raise many types for a damaged file.
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"{name} cannot be read as an image: {cause}") from error


@contextmanager
def _quietly() -> Iterator[None]:
    """Our own limit replaces Pillow's warning about size, and damaged metadata is harmless."""
    with _warning_filters, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _open(stream: io.BufferedIOBase) -> ImageFile.ImageFile:
    if stream.read(12)[4:] in _HEIC_BRANDS:
        raise ValueError("it is in the HEIC format; export it as JPEG")
    with _quietly():
        Image.init()
        return Image.open(stream, formats=[name for name in _FORMATS if name in Image.OPEN])  # type: ignore[arg-type]


def _rescale_transparent_colour(image: ImageFile.ImageFile) -> None:
    """Pillow brings these PNGs' pixels to 8 bits, but not the colour that stands for transparency."""
    if image.format != "PNG" or "transparency" not in image.info:
        return
    colour, stored_as = image.info["transparency"], image.tile[0][3]
    if stored_as in ("L;2", "L;4") and colour < 16:
        image.info["transparency"] = colour * (85 if stored_as == "L;2" else 17)
    elif stored_as == "RGB;16B" and max(colour) > 255:
        image.info["transparency"] = tuple(channel >> 8 for channel in colour)


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` also rewrites the EXIF block, and so fails on any one faulty tag."""
    try:
        with _quietly():
            turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a picture whose EXIF block is damaged as it is stored.
        return image
    return image if turn is None else image.transpose(turn)


def _as_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_eight_bits(image)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA")
        alpha = image.getchannel("A")
    if image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("L" if image.mode in ("1", "LA") else "RGB")
    image = _apply_profile(image, profile) if profile else image.convert("RGB")
    if alpha is not None:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    image.info = {}  # The orientation and profile are spent; saving them again would apply them twice.
    return image


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greyscale instead of scaling it."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    if image.mode.startswith("I;16"):
        white = 65535.0
    else:  # 32-bit files state no range.
        peak = float(values.max())
        white = next((level for level in (1.0, 255.0, 65535.0) if peak <= level), peak)
    grey = Image.fromarray(np.clip(values * (255 / white) + 0.5, 0, 255).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _apply_profile(image: Image.Image, profile: bytes) -> Image.Image:
    from PIL import ImageCms

    try:
        srgb = ImageCms.createProfile("sRGB")
        converted = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")  # type: ignore[arg-type]
    except ImageCms.PyCMSError:  # Viewers ignore a damaged or mismatched profile too.
        converted = None
    return converted or image.convert("RGB")
