"""Generated pictures of coloured shapes, with captions: a caption set that needs no download."""

import io
import random
from collections.abc import Iterator

from PIL import Image, ImageDraw

from datamodules.captions.source import CaptionSource, Listing

_VERSION = 1  # Part of the fingerprint: raise it when a picture or caption changes.
_SIDE = 96
_COLOURS = {
    "red": (220, 40, 40),
    "green": (40, 170, 60),
    "blue": (40, 80, 225),
    "yellow": (240, 210, 30),
    "purple": (160, 50, 200),
}
_BACKGROUNDS = {"white": (245, 245, 245), "black": (15, 15, 15)}
_PLACES = {"left": (0.24, 0.5), "right": (0.76, 0.5), "top": (0.5, 0.24), "bottom": (0.5, 0.76)}
_SIZES = {"small": 0.12, "large": 0.2}
_SHAPES = ("circle", "square", "triangle", "cross")
_SENTENCES = (
    "A {size} {colour} {shape} at the {place} of a {background} picture.",
    "A {colour} {shape} on a {background} background.",
    "There is a {size} {colour} {shape} at the {place}.",
    "A {size} {colour} {shape} at the {place}.",
    "The {shape} at the {place} is {size} and {colour}.",
    "A {background} picture with a {colour} {shape} at the {place}.",
    "A {size} {colour} {shape} on a {background} background.",
    "A drawing of a {colour} {shape} near the {place} edge.",
)


def locate(images: int) -> CaptionSource:
    note = "The data is synthetic: generated pictures of coloured shapes with generated captions, not COCO."
    fingerprint = f"synthetic-{_VERSION}-{images}"
    return CaptionSource("synthetic", "synthetic", True, (note,), fingerprint, images=images)


def read_synthetic(images: int) -> Iterator[Listing]:
    """Picture N depends on N alone. One in ten is for validation and one in ten for testing."""
    for number in range(images):
        rng = random.Random(number)
        scene = {
            "shape": rng.choice(_SHAPES),
            "colour": rng.choice(list(_COLOURS)),
            "background": rng.choice(list(_BACKGROUNDS)),
            "place": rng.choice(list(_PLACES)),
            "size": rng.choice(list(_SIZES)),
        }
        captions = [sentence.format(**scene) for sentence in rng.sample(_SENTENCES, 5)]
        split = {1: "valid", 2: "test"}.get(number % 10, "train")
        yield Listing(f"synthetic-{number:06d}.png", _draw(scene, rng), captions, split, number)


def _draw(scene: dict[str, str], rng: random.Random) -> bytes:
    picture = Image.new("RGB", (_SIDE, _SIDE), _BACKGROUNDS[scene["background"]])
    pen = ImageDraw.Draw(picture)
    x, y = (_SIDE * (centre + rng.uniform(-0.03, 0.03)) for centre in _PLACES[scene["place"]])
    radius = _SIDE * _SIZES[scene["size"]] * rng.uniform(0.93, 1.05)
    colour = tuple(channel + rng.randint(-12, 12) for channel in _COLOURS[scene["colour"]])
    left, top, right, bottom = x - radius, y - radius, x + radius, y + radius
    if scene["shape"] == "circle":
        pen.ellipse((left, top, right, bottom), colour)
    elif scene["shape"] == "square":
        pen.rectangle((left, top, right, bottom), colour)
    elif scene["shape"] == "triangle":
        pen.polygon([(x, top), (right, bottom), (left, bottom)], colour)
    else:
        pen.rectangle((left, y - radius / 4, right, y + radius / 4), colour)
        pen.rectangle((x - radius / 4, top, x + radius / 4, bottom), colour)
    content = io.BytesIO()
    picture.save(content, "PNG")
    return content.getvalue()
