"""Recognising the form of a user's caption set from the paths they give."""

import filecmp
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from datamodules.captions.images import IMAGE_SUFFIXES, sidecars
from datamodules.captions.readers import caption_files, identified
from datamodules.captions.source import CaptionSource
from datamodules.captions.tables import (
    TABLE_SUFFIXES,
    has_caption_header,
    is_caption_table,
    is_header,
    split_in_name,
)
from datamodules.errors import DataError
from datamodules.text.lines import code_page_note, code_page_of, read_lines, refuse_pipe, visible_files
from datamodules.text.tables import open_columnar

Paths = Sequence[str | Path]

_SHARD_SUFFIXES = (".parquet", ".arrow")
_PEEK_BYTES = 1 << 16
_MAX_TABLES_TRIED = 200
_SIDECARS_TRIED = 20


def looks_like_captions(paths: Paths) -> bool:
    """Whether the paths hold images with captions, not parallel text. Reads little and never raises."""
    try:
        given = _existing(paths)
        return any(_caption_files([path]) for path in given) or any(map(_is_mostly_images, given))
    except (DataError, OSError):
        return False


def open_captions(paths: Paths) -> CaptionSource:
    """A folder, or caption files and the folder of their images, in any order."""
    given = _existing(paths)
    files = [path for path in given if not path.is_dir()]
    folders = [path for path in given if path.is_dir()]
    found = _named_files(files) if files else _caption_files(folders)
    if found is None:
        raise DataError(
            f"found no captions in {' or '.join(map(str, folders))}: expected COCO's annotations/, "
            "a Karpathy dataset_*.json, Parquet files, a CSV or TSV of image names and captions, "
            "or a .txt beside each image"
        )
    kind, files = found if files or found[0] != "table" else ("table", _chosen_tables(found[1]))
    root = Path(os.path.commonpath(_image_folders(folders, files)))
    name = root.name or "captions"
    notes = [f"The images and captions are those of {name}, not the paper's own division of COCO."]
    source = identified(CaptionSource(name, kind, files=tuple(map(str, files)), root=str(root)))
    if kind != "huggingface":
        code_pages = {code_page_of(file): file for file in caption_files(source)}
        notes += [code_page_note(file.name, page) for page, file in code_pages.items() if page]
    return replace(source, notes=(*notes, *source.notes))


def _existing(paths: Paths) -> list[Path]:
    if not paths:
        raise DataError("no path to images and captions was given")
    # Not resolved: in a hub cache, every file is a link to one without a name or an extension.
    given = [Path(os.path.abspath(Path(path).expanduser())) for path in paths]  # noqa: PTH100
    for path, typed in zip(given, paths, strict=True):
        refuse_pipe(typed)
        if not os.path.exists(path):  # noqa: PTH110  (Path.exists raises on an overlong name)
            raise DataError(f"{path} does not exist")
    return list(dict.fromkeys(given))


def _image_folders(folders: list[Path], files: list[Path]) -> list[Path]:
    with_images = [folder for folder in folders if any(map(_is_image, visible_files(folder)))]
    beside = [file.parent.parent if file.parent.name == "annotations" else file.parent for file in files]
    return with_images or (folders if len(folders) == 1 and folders[0].name != "annotations" else beside)


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def _is_mostly_images(path: Path) -> bool:
    files = list(visible_files(path, depth=1)) if path.is_dir() else [path]
    images = sum(map(_is_image, files))
    return 2 * images > len(files) or (images > 1 and bool(_usual_sidecars(path)))


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _json_kind(path: Path) -> str | None:
    """Judged from the file's two ends, because COCO's folder holds hundreds of megabytes of other JSON."""
    with path.open("rb") as stream:
        ends = stream.read(_PEEK_BYTES)
        stream.seek(max(path.stat().st_size - _PEEK_BYTES, 0))
        ends = (ends + stream.read()).replace(b"\0", b"")
    if re.match(rb"[^\w{\[]*\[\s*{", ends):
        return "table"
    if b'"sentences"' in ends and b'"filename"' in ends:
        return "karpathy"
    if b'"caption"' in ends and (b'"file_name"' in ends or b'"annotations"' in ends):
        return "coco"
    named = re.match(r"(dataset)_(coco|flickr)|captions_(train|val)\d{4}\.", path.name.lower())
    return None if named is None else "karpathy" if named[1] else "coco"


def _named_files(files: list[Path]) -> tuple[str, list[Path]]:
    """Files that the user chose are read as what they seem to be, so that the reader says what is wrong."""
    kinds = set()
    for file in files:
        if _is_image(file) or _suffix(file) in (".zip", ".tar", ".tgz"):
            raise DataError(f"{file} is not a captions file: give an unpacked folder of images and captions")
        if _suffix(file) == ".json":
            kinds.add(_json_kind(file) or "coco")
        else:
            kinds.add("huggingface" if _suffix(file) in _SHARD_SUFFIXES else "table")
    if len(kinds) > 1:
        raise DataError(f"the captions files are of different forms ({', '.join(sorted(kinds))}): give one")
    return kinds.pop(), files


def _caption_files(paths: list[Path]) -> tuple[str, list[Path]] | None:
    files = [file for path in paths for file in (visible_files(path, depth=2) if path.is_dir() else [path])]
    files = [file for file in dict.fromkeys(files) if not _is_image(file) and file.is_file()]
    kinds = {file: _json_kind(file) for file in files if _suffix(file) == ".json"}
    if karpathy := [file for file, kind in kinds.items() if kind == "karpathy"]:
        return "karpathy", [_karpathy_file(karpathy, paths)]
    if coco := [file for file, kind in kinds.items() if kind == "coco"]:
        return "coco", _one_coco_release(coco, paths)
    shards = [one for one in files if _suffix(one) in _SHARD_SUFFIXES and not one.name.startswith("cache-")]
    if any(map(_is_caption_shard, shards)):
        return "huggingface", shards
    beside_images = {path: texts for path in paths if (texts := _usual_sidecars(path))}
    not_tables = {text for texts in beside_images.values() for text in texts}
    candidates = [file for file in files if _suffix(file) in TABLE_SUFFIXES and file not in not_tables]
    candidates.sort(key=lambda file: len(file.parts))
    if tables := [file for file in candidates[:_MAX_TABLES_TRIED] if is_caption_table(file)]:
        return "table", tables
    # After tables, because a results file in COCO's submission format is such a list too.
    if lists := [file for file, kind in kinds.items() if kind == "table" and is_caption_table(file)]:
        return "table", lists
    if folders := [folder for folder, texts in beside_images.items() if _hold_sentences(texts)]:
        return "sidecar", folders
    return None


def _is_caption_shard(path: Path) -> bool:
    with suppress(DataError), open_columnar(path, 1) as (schema, _, _):
        return is_header(schema.names)
    return False


def _usual_sidecars(path: Path) -> list[Path]:
    """The text files beside a folder's images, if most of its images have one."""
    images = sidecars(path)
    texts = [text for text in images.values() if text]
    return texts if len(texts) > 1 and 2 * len(texts) > len(images) else []


def _hold_sentences(texts: list[Path]) -> bool:
    """Object detectors' labels lie beside their images too, and are all numbers."""
    lines = (line for text in texts[:_SIDECARS_TRIED] for line in islice(read_lines(text), 3))
    return any(re.search(r"[^\W\d_]{2}", line) for line in lines)


def _karpathy_file(files: list[Path], paths: list[Path]) -> Path:
    """Karpathy's archive unpacks to three files, for COCO, Flickr8k and Flickr30k."""
    folders = [*paths, *(child for path in paths for child in path.glob("*/"))]
    names = " ".join(folder.name for folder in folders).lower()
    names = re.sub("[-_]", "", names).replace("flicker", "flickr")
    matching = [file for file in files if file.stem.lower().removeprefix("dataset_") in names]
    return min(matching or files, key=lambda file: ("coco" not in file.name.lower(), len(file.parts)))


def _one_coco_release(files: list[Path], paths: list[Path]) -> list[Path]:
    """2014 and 2017 divide the same photographs differently, so reading both would leak test images."""
    releases: dict[str, list[Path]] = {}
    for file in files:
        if named := re.fullmatch(r"captions_((?:train|val)(\d{4}))\.json(\.gz)?", file.name.lower()):
            folders = (at / sub / named[1] for at in (file.parent.parent, *paths) for sub in ("", "images"))
            if any(map(Path.is_dir, folders)) or any(path.name == named[1] for path in paths):
                releases.setdefault(named[2], []).append(file)
    return max(releases.values(), key=len) if releases else files


def _is_copy(table: Path, other: Path) -> bool:
    same_place = (table.name, split_in_name(table)) == (other.name, split_in_name(other))
    return same_place and filecmp.cmp(table, other)


def _chosen_tables(tables: list[Path]) -> list[Path]:
    """One table, or one for each split. Flickr8k's folder also holds lemmas and relevance judgements."""
    tables = [one for one in tables if not re.search("lemma|(Expert|CrowdFlower)Annot", one.name)] or tables
    tables = [one for one in tables if has_caption_header(one)] or tables
    tables = [one for n, one in enumerate(tables) if not any(_is_copy(one, other) for other in tables[:n])]
    splits = [split_in_name(table) for table in tables]
    if len(tables) > 1 and (None in splits or len(set(splits)) < len(splits)):
        raise DataError(f"both {tables[0]} and {tables[1]} look like captions: give one, and the images")
    return tables
