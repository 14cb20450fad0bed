import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from datamodules.captions import load_image
from datamodules.captions.images import decode_image
from datamodules.errors import DataError

ORIENTATION = 0x0112
# Four different quarters on a wide canvas, so that every turn and mirror image shows.
SCENE = np.array([[(200, 30, 30), (30, 200, 30)], [(30, 30, 200), (220, 220, 220)]], np.uint8)
SCENE = SCENE.repeat(16, 0).repeat(32, 1)
GREY = np.array([[0, 85], [170, 255]], np.uint8).repeat(16, 0).repeat(32, 1)
# How a camera stores the upright scene under each EXIF orientation.
STORED = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}


def saved(image, form, **options):
    content = io.BytesIO()
    image.save(content, form, **options)
    return content.getvalue()


def png(width, height, depth, colour_type, rows, **chunks):
    """Pillow cannot write every kind of PNG."""
    parts = {
        "IHDR": struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0),
        **chunks,
        "IDAT": zlib.compress(b"".join(b"\0" + row for row in rows)),
        "IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I4s", len(body), name.encode())
        + body
        + struct.pack(">I", zlib.crc32(name.encode() + body))
        for name, body in parts.items()
    )


def assert_shows(content, expected, tolerance=6):
    image = decode_image(content, "picture")
    assert (image.mode, image.size) == ("RGB", expected.shape[1::-1])
    difference = np.asarray(image, float) - np.atleast_3d(expected)
    assert np.abs(difference[8::16, 8::16]).max() <= tolerance  # lossy formats blur the edges


def pixels_of(content):
    return np.asarray(decode_image(content, "picture")).reshape(-1, 3).tolist()


def exif(orientation):
    tags = Image.Exif()
    tags[ORIENTATION] = orientation
    return tags


@pytest.mark.parametrize(
    ("form", "mode"),
    [
        *(("JPEG", mode) for mode in ("RGB", "CMYK", "YCbCr")),
        *(("PNG", mode) for mode in ("RGB", "RGBA", "P")),
        *(("WEBP", mode) for mode in ("RGB", "RGBA")),
        *(("TIFF", mode) for mode in ("RGB", "CMYK")),
        ("GIF", "P"),
        ("BMP", "RGB"),
    ],
)
def test_colour_modes(form, mode):
    image = Image.fromarray(SCENE).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert_shows(saved(image, form), SCENE)


@pytest.mark.parametrize(
    ("form", "values"),
    [
        ("JPEG", GREY),
        ("PNG", GREY),
        ("PNG", np.dstack([GREY, np.full_like(GREY, 255)])),
        ("PNG", GREY.astype(np.uint16) * 257),
        ("TIFF", GREY.astype(np.uint16) * 257),
        ("TIFF", (GREY.astype(np.uint16) * 257).astype(">u2")),
        ("TIFF", GREY.astype(np.int32) * 257),
        ("TIFF", GREY.astype(np.float32) / 255),
    ],
)
def test_greyscale_of_any_depth(form, values):
    assert_shows(saved(Image.fromarray(values), form), GREY)


def test_lab_colour():
    assert_shows(
        saved(Image.fromarray(SCENE).convert("LAB"), "TIFF"), SCENE, tolerance=16
    )  # 8-bit Lab is coarse


def test_shallow_and_deep_pngs():
    assert pixels_of(png(2, 1, 1, 0, [b"\x40"])) == [[0] * 3, [255] * 3]
    assert pixels_of(png(2, 1, 2, 0, [b"\x60"])) == [[85] * 3, [170] * 3]
    assert pixels_of(png(1, 1, 16, 0, [b"\x00\xff"])) == [[1] * 3]  # dark, not an 8-bit white
    assert pixels_of(png(1, 1, 16, 2, [b"\xc8\xc8\x1e\x1e\x50\x50"])) == [[200, 30, 80]]
    assert pixels_of(png(1, 1, 16, 4, [b"\x50\x50\xff\xff"])) == [[80] * 3]


@pytest.mark.parametrize(
    "content",
    [
        png(2, 1, 8, 6, [b"\0\0\0\0UUU\xff"]),
        png(2, 1, 8, 4, [b"\0\0U\xff"]),
        png(2, 1, 16, 6, [bytes(8) + b"UUUUUU\xff\xff"]),
        png(2, 1, 8, 3, [b"\0\1"], PLTE=b"\0\0\0UUU", tRNS=b"\0"),
        png(2, 1, 8, 2, [b"\1\2\3UUU"], tRNS=b"\0\1\0\2\0\3"),
        png(2, 1, 8, 0, [b"\7U"], tRNS=b"\0\7"),
        saved(Image.frombytes("RGBA", (2, 1), b"\0\0\0\0UUU\xff"), "WEBP", lossless=True),
    ],
    ids=[
        "rgba",
        "la",
        "rgba16",
        "palette",
        "rgb-key",
        "grey-key",
        "webp",
    ],
)
def test_what_is_transparent_shows_as_white(content):
    assert pixels_of(content) == [[255] * 3, [85] * 3]


def test_half_transparency_blends():
    assert pixels_of(png(1, 1, 8, 6, [b"\xff\0\0\x80"])) == [[255, 127, 127]]


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", STORED)
def test_camera_orientations(form, orientation):
    assert_shows(saved(Image.fromarray(STORED[orientation](SCENE)), form, exif=exif(orientation)), SCENE)


def test_a_deep_image_is_turned_too():
    assert_shows(saved(Image.fromarray(np.rot90(GREY).astype(np.uint16) * 257), "PNG", exif=exif(6)), GREY)


def test_a_faulty_tag_does_not_cost_the_orientation():
    text_as_resolution = struct.pack("<HHI4s", 0x011A, 2, 3, b"72\0\0")
    tags = (
        b"Exif\0\0II*\0" + struct.pack("<IHHHII", 8, 2, ORIENTATION, 3, 1, 6) + text_as_resolution + bytes(4)
    )
    assert_shows(saved(Image.fromarray(np.rot90(SCENE)), "JPEG", exif=tags), SCENE)


@pytest.mark.parametrize("options", [{"exif": b"Exif\0\0junk"}, {"exif": exif(0)}, {"icc_profile": b"junk"}])
@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP"])
def test_damaged_metadata_is_ignored(form, options):
    assert_shows(saved(Image.fromarray(SCENE), form, **options), SCENE)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP"])
def test_a_colour_profile_is_applied(form):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_is_blue = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    assert_shows(saved(Image.fromarray(SCENE[..., ::-1]), form, icc_profile=red_is_blue), SCENE)


@pytest.mark.parametrize("form", ["PNG", "WEBP", "GIF", "MPO"])
def test_of_several_frames_the_first_is_shown(form):
    frames = {"save_all": True, "append_images": [Image.fromarray(255 - SCENE)]}
    assert_shows(saved(Image.fromarray(SCENE), form, **frames), SCENE)


def test_content_decides_the_format_not_the_name(tmp_path):
    (tmp_path / "été.JPG").write_bytes(saved(Image.fromarray(SCENE), "PNG"))
    assert np.array_equal(load_image(tmp_path / "été.JPG"), SCENE)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "not an image"),
        (b"<html>404</html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC.*JPEG"),
        (saved(Image.fromarray(SCENE), "JPEG")[:-10], "truncated"),
        (png(90_000, 90_000, 8, 2, []), "8100000000 pixels"),
    ],
    ids=["missing", "empty", "html", "eps", "heic", "truncated", "huge"],
)
def test_an_unusable_image_is_named_with_the_cause(content, cause, tmp_path, recwarn):
    if content is not None:
        (tmp_path / "holiday.jpg").write_bytes(content)
    with pytest.raises(DataError, match=f"holiday.jpg.*{cause}"):
        load_image(tmp_path / "holiday.jpg")
    assert not recwarn


def loads(content, rough):
    try:
        return decode_image(content, "picture", rough=rough).mode == "RGB"
    except DataError:
        return False


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP"])
@given(data=st.data())
def test_the_quick_check_passes_a_damaged_file_only_if_it_loads(form, data):
    content = bytearray(saved(Image.fromarray(SCENE), form, exif=exif(6)))
    start = data.draw(st.integers(0, len(content)))
    content[start : start + data.draw(st.sampled_from([1, 4, 10**6]))] = data.draw(st.binary(max_size=4))
    assert loads(bytes(content), rough=True) == loads(bytes(content), rough=False)
