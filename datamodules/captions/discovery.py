"""From the paths that a user gives to a CaptionSource: the form of the set, and its fingerprint."""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from datamodules.captions.images import IMAGE_SUFFIXES, path_from, sidecars
from datamodules.captions.ptb import beyond_official
from datamodules.captions.readers import first_rows, is_header, names_image, read_listings, split_in_name
from datamodules.captions.source import CaptionSource
from datamodules.errors import DataError
from datamodules.storage.prepared import unchanged
from datamodules.storage.stored import file_sha256
from datamodules.text.lines import code_page_note, code_page_of, read_lines, refuse_pipe, visible_files
from datamodules.text.names import SPLITS
from datamodules.text.tables import open_columnar

Paths = Sequence[str | Path]

_SHARD_SUFFIXES = (".parquet", ".arrow")
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".token", ".jsonl")
_PEEK_BYTES, _TAIL_BYTES, _HASH_WHOLE_BYTES = 1 << 16, 1 << 12, 1 << 30
_MAX_TABLES_TRIED = 200
_SIDECARS_TRIED = 20


def looks_like_captions(paths: Paths) -> bool:
    """Whether the paths hold images with captions, not parallel text. Reads little and never raises."""
    try:
        given = _existing(paths)
        return any(_found_files([path]) for path in given) or any(map(_is_mostly_images, given))
    except (DataError, OSError):
        return False


def open_captions(paths: Paths) -> CaptionSource:
    """A folder, or caption files and the folder of their images, in any order."""
    given = _existing(paths)
    files = [path for path in given if not path.is_dir()]
    folders = [path for path in given if path.is_dir()]
    found = _named_files(files) if files else _found_files(folders)
    if found is None:
        raise DataError(
            f"found no captions in {' or '.join(map(str, folders))}: expected COCO's annotations/, "
            "a Karpathy dataset_*.json, Parquet files, a CSV or TSV of image names and captions, "
            "or a .txt beside each image"
        )
    kind, files = found if files else (found[0], _chosen(*found, folders))
    with_images = [folder for folder in folders if any(map(_is_image, visible_files(folder)))]
    beside = [file.parent.parent if file.parent.name == "annotations" else file.parent for file in files]
    alone = len(folders) == 1 and folders[0].name != "annotations"
    root = Path(os.path.commonpath(with_images or (folders if alone else beside)))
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


def _found_files(paths: list[Path]) -> tuple[str, list[Path]] | None:
    files = [file for path in paths for file in (visible_files(path, depth=2) if path.is_dir() else [path])]
    files = [file for file in dict.fromkeys(files) if not _is_image(file) and file.is_file()]
    kinds = {file: _json_kind(file) for file in files if _suffix(file) == ".json"}
    for wanted in ("karpathy", "coco"):
        if wanted in kinds.values():
            return wanted, [file for file, kind in kinds.items() if kind == wanted]
    shards = [one for one in files if _suffix(one) in _SHARD_SUFFIXES and not one.name.startswith("cache-")]
    if any(map(_is_caption_shard, shards)):
        return "huggingface", shards
    beside_images = {path: texts for path in paths if (texts := _usual_sidecars(path))}
    not_tables = {text for texts in beside_images.values() for text in texts}
    candidates = [file for file in files if _suffix(file) in _TABLE_SUFFIXES and file not in not_tables]
    candidates.sort(key=lambda file: len(file.parts))
    # JSON lists come last, because a results file in COCO's submission format is such a list too.
    for tried in (candidates[:_MAX_TABLES_TRIED], [file for file, kind in kinds.items() if kind == "table"]):
        if tables := list(filter(_is_caption_table, tried)):
            return "table", tables
    if folders := [folder for folder, texts in beside_images.items() if _hold_sentences(texts)]:
        return "sidecar", folders
    return None


def _is_caption_shard(path: Path) -> bool:
    with suppress(DataError), open_columnar(path, 1) as (schema, _, _):
        return is_header(schema.names)
    return False


def _is_caption_table(path: Path) -> bool:
    """Whether the file's first rows pair image names with something else."""
    try:
        rows = [row for row in first_rows(path) if sum(map(bool, row)) > 1]
    except DataError:
        return False
    naming = sum(any(map(names_image, row)) for row in rows)
    headers = " ".join(cell for row in filter(is_header, rows) for cell in row)
    # Parallel text may have columns called "name" and "text" too.
    headed = headers and (naming or re.search("(?i)image|img|photo|picture|caption", headers))
    return bool(headed) or 2 * naming > len(rows)


def _usual_sidecars(path: Path) -> list[Path]:
    """The text files beside a folder's images, if most of its images have one."""
    images = sidecars(path)
    texts = [text for text in images.values() if text]
    return texts if len(texts) > 1 and 2 * len(texts) > len(images) else []


def _hold_sentences(texts: list[Path]) -> bool:
    """Object detectors' labels lie beside their images too, and are all numbers."""
    lines = (line for text in texts[:_SIDECARS_TRIED] for line in islice(read_lines(text), 3))
    return any(re.search(r"[^\W\d_]{2}", line) for line in lines)


def _chosen(kind: str, files: list[Path], folders: list[Path]) -> list[Path]:
    """Of a folder's files of one form, those to read."""
    if kind == "coco":
        return _one_coco_release(files, folders)
    if kind == "karpathy":  # whose archive unpacks to files for COCO, Flickr8k and Flickr30k
        names = " ".join(path.name for folder in folders for path in (folder, *folder.glob("*/")))
        names = re.sub("[-_]", "", names.lower()).replace("flicker", "flickr")
        files = [file for file in files if file.stem.lower().removeprefix("dataset_") in names] or files
        return [min(files, key=lambda file: ("coco" not in file.name.lower(), len(file.parts)))]
    return _one_table_a_split(files) if kind == "table" else files


def _one_coco_release(files: list[Path], paths: list[Path]) -> list[Path]:
    """2014 and 2017 divide the same photographs differently, so reading both would leak test images."""
    releases: dict[str, list[Path]] = {}
    for file in files:
        if named := re.fullmatch(r"captions_((?:train|val)(\d{4}))\.json(\.gz)?", file.name.lower()):
            folders = (at / sub / named[1] for at in (file.parent.parent, *paths) for sub in ("", "images"))
            if any(map(Path.is_dir, folders)) or any(path.name == named[1] for path in paths):
                releases.setdefault(named[2], []).append(file)
    return max(releases.values(), key=len) if releases else files


def _one_table_a_split(tables: list[Path]) -> list[Path]:
    """Flickr8k's folder also holds lemmas and relevance judgements, and Kaggle's holds everything twice."""
    tables = [one for one in tables if not re.search("lemma|(Expert|CrowdFlower)Annot", one.name)] or tables
    tables = [one for one in tables if any(map(is_header, first_rows(one)))] or tables
    contents = [(split_in_name(table), file_sha256(table)) for table in tables]
    tables = [tables[contents.index(content)] for content in dict.fromkeys(contents)]
    splits = [split_in_name(table) for table in tables]
    if len(tables) > 1 and (None in splits or len(set(splits)) < len(splits)):
        raise DataError(f"both {tables[0]} and {tables[1]} look like captions: give one, and the images")
    return tables


def identified(source: CaptionSource) -> CaptionSource:
    """The source with its images counted and its fingerprint taken."""
    digest = hashlib.sha256(source.kind.encode())
    names, found, budget = set(), set(), _HASH_WHOLE_BYTES
    contents: dict[str, set[bytes]] = {split: set() for split in SPLITS}
    listings, marks = read_listings(source)
    for listing in listings:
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
        digest.update(content_digest := hashlib.sha256(content).digest())
        contents[listing.split or "train"].add(content_digest)
    copies = contents["train"] & (contents["valid"] | contents["test"])
    if copies and all(contents.values()) and not source.as_published:
        digest.update(b"copies dropped")  # so that a store that trained on them is not reused
    if not names:
        raise DataError(f"{source.files[0]} lists no captioned images")
    if not found:
        raise DataError(
            f"no image that {source.files[0]} lists, such as {max(names)!r}, is under {source.root}: "
            "give the folder of images as a second path"
        )
    notes = (*source.notes, marks.note(source.name)) if marks else source.notes
    return replace(source, fingerprint=digest.hexdigest(), images=len(names), notes=notes)


def caption_files(source: CaptionSource) -> list[Path]:
    if source.kind != "sidecar":
        return [Path(file) for file in source.files]
    return [text for folder in source.files for text in sidecars(Path(folder)).values() if text]


def unchanged_captions(source: CaptionSource) -> AbstractContextManager[None]:
    """Refuses the block's work unless the captions and images that it read are those of the fingerprint."""
    images = (one.image for one in read_listings(source)[0] if isinstance(one.image, Path))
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
            stream.seek(max(size - _TAIL_BYTES, 0))
            return b"%d " % size + stream.read()
    except OSError:  # Preparation names and counts it.
        return b""
