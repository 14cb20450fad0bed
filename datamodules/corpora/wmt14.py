"""WMT'14 English-French: Parquet shards, unpacked archives, the papers' selection, or News Commentary."""

import os
import re
import shutil
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from filelock import FileLock

from datamodules.corpora.columns import inspect_parquet
from datamodules.corpora.readers import read_aligned
from datamodules.corpora.source import CorpusSource, Part
from datamodules.corpora.upgrade import arrow_download
from datamodules.errors import DataError, DataUnavailableError
from datamodules.storage.download import Remote, data_home, download_any, offline
from datamodules.storage.stored import file_sha256, replacing
from datamodules.text.lines import plain_name, visible_files
from datamodules.text.names import Langs

PAIRS = 40_836_715
_TEST_PAIRS = 3003
_NAME = "WMT'14"
NEWS_COMMENTARY_URL = "http://www.statmt.org/wmt14/training-parallel-nc-v9.tgz"
_NEWS = "news-commentary-v9.fr-en"
_NEWS_YEARS = {"valid": 2013, "test": 2014}
_OFFICIAL = ("europarl-v7.fr-en", "commoncrawl.fr-en", "undoc.2000.fr-en", _NEWS, "giga-fren.release2")
_SELECTED = ("ep7_pc45", "nc9", "dev08_11", "crawl", "ccb2_pc30", "un2000_pc34")
_SELECTED_HELD_OUT = {"valid": "ntst1213", "test": "ntst14"}
_HUB_DATASET, _HUB_REVISION = "wmt/wmt14", "b199e406369ec1b7634206d3ded5ba45de2fe696"  # of April 2024
_TRAINING = re.compile(r"(.+\.fr-en|giga-fren.*)\.(?:en|fr)")
_SHARD = re.compile(r"(train|validation|test)(?:-\d+-of-(\d+).*)?\.parquet")
_SPLITS = {"train": "train", "validation": "valid", "test": "test"}

Files = dict[str, Path]  # by name, without any compression suffix


def present() -> bool:
    folder = data_home() / "wmt14"
    files = _files_in(folder)
    training = any(_TRAINING.fullmatch(name) or _SHARD.fullmatch(name) for name in files)
    return training or _is_selection(files) or bool(arrow_download(folder, ("en", "fr")))


def locate(langs: Langs) -> CorpusSource:
    folder = data_home() / "wmt14"
    if not present():
        _download_shards(folder)
    return _open(folder, _files_in(folder), langs)


def open_folder(folder: Path, langs: Langs | None) -> CorpusSource | None:
    """The corpus in `folder` if its layout is one of WMT'14's. Other WMT years and languages are not."""
    if langs is not None and set(langs) != {"en", "fr"}:
        return None
    files = _files_in(folder)
    shards = [path for name, path in files.items() if _SHARD.fullmatch(name)]
    from_hub = any(path.parent.name == "fr-en" and "wmt14" in str(path).lower() for path in shards)
    unpacked = any(name.startswith("newstest2014") for name in files) and any(map(_TRAINING.fullmatch, files))
    if from_hub or unpacked or _is_selection(files):
        return _open(folder, files, langs or ("en", "fr"))
    return None


def _open(folder: Path, files: Files, langs: Langs) -> CorpusSource:
    if _is_selection(files):
        return _selection(folder, _unpack_selection(files) | files, langs)
    stems = sorted({found[1] for name in files if (found := _TRAINING.fullmatch(name))})
    sharded = any(map(_SHARD.fullmatch, files))
    if stems and not sharded:
        parts = [_aligned(folder, files, "train", stem, langs) for stem in stems]
        parts += _held_out(folder, files, langs)
        absent = [corpus for corpus in _OFFICIAL if not any(stem.startswith(corpus) for stem in stems)]
        whole = not absent
        lack = f"Training uses only {', '.join(stems)}: it lacks WMT'14's {', '.join(absent)}"
    else:
        parts = _parquet_parts(folder, files, langs) if sharded else arrow_download(folder, langs)
        size = sum(part.pairs or 0 for part in parts if part.split == "train")
        whole, lack = size >= PAIRS, f"The files hold {size:,} of WMT'14's {PAIRS:,} pairs"
    name = _NAME
    notes = ["The training pairs come from all of WMT'14, not from the papers' own 12M-pair selection."]
    if not whole:
        name, notes = f"{_NAME} (part)", [f"{lack}, so scores are not comparable with the papers'."]
    if earlier := _newstest(files, "valid", 2012, langs):
        parts.insert(0, earlier)
    else:
        notes.append("Validation uses newstest2013 alone, where the papers use newstest2012 and 2013.")
    return CorpusSource.of(name, "wmt14", langs, parts, notes + _test_notes(parts))


def _files_in(folder: Path) -> Files:
    """Two levels deep. The complete test set wins over the filtered one, a plain file over its gzip."""
    paths = [path for path in visible_files(folder, depth=2) if path.is_file()]
    paths = [path for path in paths if not re.fullmatch(r"(?!fr-en)[a-z]{2}-en", path.parent.name)]
    paths.sort(key=lambda path: (path.parent.name == "test-full", plain_name(path) == path.name, path))
    return {plain_name(path): path for path in paths}


def _is_selection(files: Files) -> bool:
    telling = set(_SELECTED) - {"crawl"}  # anyone might have a crawl.en
    return "bitexts.tgz" in files or any(f"{stem}.en" in files for stem in telling)


def _selection(folder: Path, files: Files, langs: Langs) -> CorpusSource:
    stems = [stem for stem in _SELECTED if any(f"{stem}.{lang}" in files for lang in langs)]
    parts = [_aligned(folder, files, "train", stem, langs) for stem in stems or _SELECTED]
    parts += [_aligned(folder, files, split, stem, langs) for split, stem in _SELECTED_HELD_OUT.items()]
    notes = ["The selection comes tokenised, references included, so only its tokenised BLEU is meaningful."]
    if absent := [stem for stem in _SELECTED if stem not in stems]:
        notes.append(f"The selection lacks {', '.join(absent)}.")
    notes += _test_notes(parts)
    name = f"{_NAME} (the papers' selection)"
    # Version 2 retires the jobs whose scores tokenised this text a second time.
    return CorpusSource.of(name, "wmt14", langs, parts, notes, tokenized=True, version="2")


def _shards(files: Files, hub_split: str) -> tuple[list[Path], int]:
    """A split's files, and how many their names say that there are."""
    names = [found for name in sorted(files) if (found := _SHARD.fullmatch(name)) and found[1] == hub_split]
    return [files[found[0]] for found in names], int(names[0][2] or 1) if names else 1


def _parquet_parts(folder: Path, files: Files, langs: Langs) -> list[Part]:
    parts = []
    for hub_split, split in _SPLITS.items():
        shards, expected = _shards(files, hub_split)
        if len(shards) < expected and (split != "train" or not shards):
            raise DataError(f"{folder} has {len(shards)} of WMT'14's {expected} {hub_split}-*.parquet files.")
        parts += [inspect_parquet(shard, split, langs)[0] for shard in shards]
    return parts


def _aligned(folder: Path, files: Files, split: str, stem: str, langs: Langs) -> Part:
    for name in (f"{stem}.{lang}" for lang in langs):
        if name not in files:
            raise DataError(f"{folder} lacks {name}, which this form of WMT'14 needs.")
    return Part(split, "aligned", tuple(str(files[f"{stem}.{lang}"]) for lang in langs))


def _newstest(files: Files, split: str, year: int, langs: Langs) -> Part | None:
    for forms in ("{}.{}", "{}-fren-src.{}.sgm {}-fren-ref.{}.sgm", "{}-src.{}.sgm {}-ref.{}.sgm"):
        names = ([form.format(f"newstest{year}", lang) for form in forms.split()] for lang in langs)
        sides = [[files[name] for name in side if name in files] for side in names]
        if all(sides):
            return Part(split, "aligned", (str(sides[0][0]), str(sides[1][-1])))
    return None


def _held_out(folder: Path, files: Files, langs: Langs) -> list[Part]:
    parts = [_newstest(files, split, year, langs) for split, year in _NEWS_YEARS.items()]
    if None in parts:
        missing = "test-full/newstest2014-fren-*.sgm" if parts[0] else "dev/newstest2013.en and .fr"
        raise DataError(f"{folder} has training files but lacks {missing}. Unpack that archive there.")
    return list(filter(None, parts))


def _test_notes(parts: list[Part]) -> list[str]:
    tests = (part for part in parts if part.split == "test")
    size = sum(len([*read_aligned(part.paths)]) if part.pairs is None else part.pairs for part in tests)
    if size == _TEST_PAIRS:
        return []
    return [f"The test set has {size:,} sentences, not newstest2014's {_TEST_PAIRS:,}."]


def news_commentary_present() -> bool:
    return not _news_missing(_news_files())


def locate_news_commentary(langs: Langs) -> CorpusSource:
    """One of WMT'14's corpora: validated on newstest2013, and scored on newstest2014."""
    folder, files = data_home() / "news-commentary", _news_files()
    for split in _news_missing(files):
        remotes, members = _news_archives(split)
        archive = download_any(remotes, folder, os.environ.get("SEQREPRO_NEWS_COMMENTARY_URL"))
        files |= _unpack(archive, members, folder / archive.stem)
    parts = [_aligned(folder, files, "train", _NEWS, langs), *_held_out(folder, files, langs)]
    note = "Training uses News Commentary v9 alone, under 1% of WMT'14, so scores are far below the papers'."
    return CorpusSource.of("News Commentary v9", "news-commentary", langs, parts, [note, *_test_notes(parts)])


def _news_files() -> Files:
    """Whatever a copy of WMT'14 already holds is not fetched again."""
    return _files_in(data_home() / "wmt14") | _files_in(data_home() / "news-commentary")


def _news_missing(files: Files) -> list[str]:
    missing = [name for name, year in _NEWS_YEARS.items() if not _newstest(files, name, year, ("en", "fr"))]
    return missing if {f"{_NEWS}.en", f"{_NEWS}.fr"} <= files.keys() else ["train", *missing]


def _news_archives(split: str) -> tuple[list[Remote], set[str]]:
    """The archives that hold a split, in order of preference, and its files' names."""
    if split != "train":
        from sacrebleu.dataset import DATASETS

        known: Any = DATASETS["wmt13" if split == "valid" else "wmt14/full"]
        return [Remote(known.data[0], known.md5[0])], {Path(name).name for name in known.langpairs["en-fr"]}
    zipped = f"{_hub_url()}/datasets/{_HUB_DATASET}/resolve/main-zip/training-parallel-nc-v9.zip"
    return [
        Remote(zipped, "ce199f93ec56ff480137ba29f0819f9a22e70d88be6d7458f112303d67d623d5"),
        Remote(NEWS_COMMENTARY_URL, "cb8953f292298e6877ae433c98912b927cb0766b303f4540512ddd286c748485"),
    ], {f"{_NEWS}.en", f"{_NEWS}.fr"}


def _hub_url() -> str:
    return os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")


def _download_shards(folder: Path) -> None:
    """They appear in `folder` together, so that a part is never taken for the corpus."""
    from huggingface_hub import snapshot_download

    if offline():
        raise DataUnavailableError("SEQREPRO_OFFLINE forbids downloads.")
    hidden = folder / ".hub"
    try:
        hidden.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".download.lock"):
            if any(folder.glob("fr-en/*.parquet")):  # another command has just fetched them
                return
            snapshot_download(
                _HUB_DATASET,
                repo_type="dataset",
                revision=_HUB_REVISION,
                allow_patterns="fr-en/*.parquet",
                local_dir=hidden,
                endpoint=_hub_url(),
            )
            # Without a connection, the client returns whatever an earlier attempt left.
            if any(len(found) < count for found, count in (_shards(_files_in(hidden), s) for s in _SPLITS)):
                raise ConnectionError("some files did not arrive")
            (hidden / "fr-en").replace(folder / "fr-en")
    except Exception as error:  # the HTTP library's own, whose classes change with the Hub client's version
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise DataUnavailableError(f"Cannot download {_HUB_DATASET} from {_hub_url()} ({cause}).") from error


def _unpack_selection(files: Files) -> Files:
    """The selection's files from whichever of its archives is still packed."""
    unpacked: Files = {}
    for archive, stems in {"bitexts.tgz": _SELECTED, "dev+test.tgz": [*_SELECTED_HELD_OUT.values()]}.items():
        wanted = {f"{stem}.{lang}" for stem in stems for lang in ("en", "fr")}
        if archive in files and not wanted <= files.keys():
            target = data_home() / "unpacked" / file_sha256(files[archive])[:16]
            unpacked |= _unpack(files[archive], wanted, target)
    return unpacked


def _unpack(archive: Path, wanted: set[str], target: Path) -> Files:
    """The `wanted` members by name, unpacked once into `target` and never to a member's own path."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_name(f".{target.name}.lock")):
            if not target.is_dir():
                print(f"Unpacking {archive} into {target}", file=sys.stderr)
                with replacing(target) as partial:
                    partial.mkdir()
                    for name, content in _members(archive):
                        if plain_name(name) in wanted:
                            with (partial / Path(name).name).open("wb") as sink:
                                shutil.copyfileobj(content, sink)
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"Cannot unpack {archive} into {target.parent}: {error}.") from error
    return {plain_name(path): path for path in target.iterdir()}


def _members(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    yield entry.filename, zipped.open(entry)
        return
    with tarfile.open(archive, "r|*") as members:
        for member in members:
            if member.isfile() and (content := members.extractfile(member)):
                yield member.name, content
