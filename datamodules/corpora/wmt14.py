"""WMT'14 English-French on disk: Parquet shards, the unpacked archives, or the papers' selection."""

import re
from collections.abc import Sequence
from pathlib import Path

from datamodules.corpora import wmt14_fetch
from datamodules.corpora.aligned import read_aligned
from datamodules.corpora.records import inspect_parquet
from datamodules.corpora.source import CorpusSource, Part
from datamodules.errors import DataError
from datamodules.storage.download import data_home
from datamodules.text.languages import Langs
from datamodules.text.lines import plain_name

PAIRS = 40_836_715
_TEST_PAIRS = 3003
_NAME = "WMT'14"
_OFFICIAL = (
    "europarl-v7.fr-en",
    "commoncrawl.fr-en",
    "undoc.2000.fr-en",
    "news-commentary-v9.fr-en",
    "giga-fren.release2",
)
_TRAINING = re.compile(r"(.+\.fr-en|giga-fren.*)\.(?:en|fr)")
_SHARD = re.compile(r"(train|validation|test)(?:-\d+-of-(\d+).*)?\.parquet")
_SPLITS = {"train": "train", "validation": "valid", "test": "test"}
_NOT_THE_SELECTION = (
    "The training pairs come from all of WMT'14, not from the papers' own 12M-pair selection."
)

Files = dict[str, Path]  # by name, without any compression suffix


def present() -> bool:
    folder = data_home() / "wmt14"
    files = files_in(folder)
    training = any(_TRAINING.fullmatch(name) or _SHARD.fullmatch(name) for name in files)
    return training or _is_selection(files) or wmt14_fetch.cached(folder) is not None


def locate(langs: Langs) -> CorpusSource:
    require_english_french(langs)
    folder = data_home() / "wmt14"
    files = files_in(folder)
    if source := _open(folder, files, langs):
        return source
    if not (arrow := wmt14_fetch.cached(folder)):
        wmt14_fetch.download_shards(folder)
        files = files_in(folder)
        return _from_hub_parts(_parquet_parts(folder, files, langs), files, langs)
    parts = [
        Part(_SPLITS[split], "arrow", (str(path),), langs, pairs=size if index == 0 else 0)
        for split, (paths, size) in arrow.items()
        for index, path in enumerate(paths)
    ]
    return _from_hub_parts(parts, files, langs)


def open_folder(folder: Path, langs: Langs | None) -> CorpusSource | None:
    """The corpus in `folder` if its layout is one of WMT'14's. Other WMT years and languages are not."""
    if langs is not None and set(langs) != {"en", "fr"}:
        return None
    files = files_in(folder)
    shards = [path for name, path in files.items() if _SHARD.fullmatch(name)]
    from_hub = any(path.parent.name == "fr-en" and "wmt14" in str(path).lower() for path in shards)
    unpacked = any(name.startswith("newstest2014") for name in files) and any(map(_TRAINING.fullmatch, files))
    if from_hub or unpacked or _is_selection(files):
        return _open(folder, files, langs or ("en", "fr"))
    return None


def _open(folder: Path, files: Files, langs: Langs) -> CorpusSource | None:
    if _is_selection(files):
        return _selection(folder, wmt14_fetch.unpack_selection(files) | files, langs)
    if any(map(_SHARD.fullmatch, files)):
        return _from_hub_parts(_parquet_parts(folder, files, langs), files, langs)
    if stems := sorted({found[1] for name in files if (found := _TRAINING.fullmatch(name))}):
        return _unpacked(folder, files, stems, langs)
    return None


def files_in(folder: Path) -> Files:
    """Two levels deep. The complete test set wins over the filtered one, a plain file over its gzip."""
    paths = [path for pattern in ("*", "*/*", "*/*/*") for path in folder.glob(pattern) if path.is_file()]
    paths = [path for path in paths if not re.fullmatch(r"(?!fr-en)[a-z]{2}-en", path.parent.name)]
    paths.sort(key=lambda path: (path.parent.name == "test-full", plain_name(path) == path.name, path))
    return {
        plain_name(path): path
        for path in paths
        if not re.search(r"(^|/)\.", path.relative_to(folder).as_posix())
    }


def _is_selection(files: Files) -> bool:
    telling = set(wmt14_fetch.SELECTED) - {"crawl"}  # anyone might have a crawl.en
    return "bitexts.tgz" in files or any(f"{stem}.en" in files for stem in telling)


def _selection(folder: Path, files: Files, langs: Langs) -> CorpusSource:
    stems = [stem for stem in wmt14_fetch.SELECTED if any(f"{stem}.{lang}" in files for lang in langs)]
    parts = [aligned(folder, files, "train", stem, langs) for stem in stems or wmt14_fetch.SELECTED]
    parts += [
        aligned(folder, files, "valid", "ntst1213", langs),
        aligned(folder, files, "test", "ntst14", langs),
    ]
    notes = ["The selection comes tokenised, references included, so only its tokenised BLEU is meaningful."]
    if absent := [stem for stem in wmt14_fetch.SELECTED if stem not in stems]:
        notes.append(f"The selection lacks {', '.join(absent)}.")
    notes += test_notes(parts)
    name = f"{_NAME} (the papers' selection)"
    # Version 2 retires the jobs whose scores tokenised this text a second time.
    return CorpusSource.of(name, "wmt14", langs, parts, notes, tokenized=True, version="2")


def _unpacked(folder: Path, files: Files, stems: Sequence[str], langs: Langs) -> CorpusSource:
    parts = [aligned(folder, files, "train", stem, langs) for stem in stems]
    years = [year for year in (2012, 2013) if newstest(files, "valid", year, langs)]
    test = newstest(files, "test", 2014, langs)
    if not years or test is None:
        missing = "dev/newstest2013.en and .fr" if test else "test-full/newstest2014-fren-*.sgm"
        raise DataError(f"{folder} has WMT'14 training files but lacks {missing}. Unpack that archive there.")
    parts += [part for year in years if (part := newstest(files, "valid", year, langs))] + [test]
    name, notes = _NAME, [_NOT_THE_SELECTION]
    if absent := [corpus for corpus in _OFFICIAL if not any(stem.startswith(corpus) for stem in stems)]:
        name = f"{_NAME} (part)"
        notes = [
            f"Training uses only {', '.join(stems)}: it lacks WMT'14's {', '.join(absent)}, "
            "so scores are not comparable with the papers'."
        ]
    if len(years) == 1:
        notes.append(_one_year(years[0]))
    return CorpusSource.of(name, "wmt14", langs, parts, notes + test_notes(parts))


def _parquet_parts(folder: Path, files: Files, langs: Langs) -> list[Part]:
    parts = []
    for hub_split, split in _SPLITS.items():
        shards = [
            found for name in sorted(files) if (found := _SHARD.fullmatch(name)) and found[1] == hub_split
        ]
        expected = int(shards[0][2] or 1) if shards else 1
        if len(shards) < expected and (split != "train" or not shards):
            raise DataError(
                f"{folder} has {len(shards)} of {expected} {hub_split}-*.parquet files of WMT'14."
            )
        parts += [inspect_parquet(files[found[0]], split, langs)[0] for found in shards]
    return parts


def _from_hub_parts(parts: list[Part], files: Files, langs: Langs) -> CorpusSource:
    name, notes = _NAME, [_NOT_THE_SELECTION]
    size = sum(part.pairs or 0 for part in parts if part.split == "train")
    if size < PAIRS:
        name = f"{_NAME} (part)"
        notes = [
            f"The files hold {size:,} of WMT'14's {PAIRS:,} pairs, "
            "so scores are not comparable with the papers'."
        ]
    if earlier := newstest(files, "valid", 2012, langs):
        parts = [earlier, *parts]
    else:
        notes.append(_one_year(2013))
    return CorpusSource.of(name, "wmt14", langs, parts, notes + test_notes(parts))


def aligned(folder: Path, files: Files, split: str, stem: str, langs: Langs) -> Part:
    for name in (f"{stem}.{lang}" for lang in langs):
        if name not in files:
            raise DataError(f"{folder} lacks {name}, which this form of WMT'14 needs.")
    return Part(split, "aligned", tuple(str(files[f"{stem}.{lang}"]) for lang in langs))


def newstest(files: Files, split: str, year: int, langs: Langs) -> Part | None:
    for forms in (
        ["{}.{}"],
        ["{}-fren-src.{}.sgm", "{}-fren-ref.{}.sgm"],
        ["{}-src.{}.sgm", "{}-ref.{}.sgm"],
    ):
        sides = [
            [files[n] for form in forms if (n := form.format(f"newstest{year}", lang)) in files]
            for lang in langs
        ]
        if all(sides):
            return Part(split, "aligned", (str(sides[0][0]), str(sides[1][-1])))
    return None


def _one_year(year: int) -> str:
    return f"Validation uses newstest{year} alone, where the papers use newstest2012 and 2013."


def test_notes(parts: list[Part]) -> list[str]:
    tests = [part for part in parts if part.split == "test"]
    size = sum(
        sum(1 for _ in read_aligned(part.paths)) if part.pairs is None else part.pairs for part in tests
    )
    if size == _TEST_PAIRS:
        return []
    return [f"The test set has {size:,} sentences, not newstest2014's {_TEST_PAIRS:,}."]


def require_english_french(langs: Langs) -> None:
    if set(langs) != {"en", "fr"}:
        raise DataError(
            f"Only WMT'14's English-French is known by name. Give {'-'.join(langs)} files with --data."
        )
