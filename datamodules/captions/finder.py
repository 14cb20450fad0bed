"""Finding the file that a caption set means by an image's name."""

import filecmp
import os
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath

from datamodules.captions.images import IMAGE_SUFFIXES
from datamodules.errors import DataError
from datamodules.text.files import visible_files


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
        self._root = root

    def find(self, name: str, *likely_folders: Path | str) -> Path | None:
        name = name.replace("\\", "/")
        for folder in (*likely_folders, ""):
            path = self._root / folder / name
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

    def name_of(self, path: Path) -> str:
        """One name for a file, however the captions spell it."""
        return path_from(self._root, path)

    @cached_property
    def _index(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in visible_files(self._root):
            if path.suffix.lower() in IMAGE_SUFFIXES:
                index[_folded(path.name)].append(path)
                index[_folded(path.stem)].append(path)
        return index
