"""What a corpus is made of, and how it is to be prepared. Plain values that survive JSON."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from datamodules.checksums import file_sha256
from datamodules.errors import DataError
from datamodules.tokens import SPECIAL_TOKENS

SPLITS = ("train", "valid", "test")
# Part of every fingerprint: raise it when reading, cleaning or splitting would give other pairs.
_FORMAT = 1

Pair = tuple[str, str]
Langs = tuple[str, str]


@dataclass(frozen=True)
class Part:
    """One file, or two aligned ones, and how to read them."""

    split: str
    form: str  # aligned, table, jsonl, tmx, parquet, arrow or synthetic
    paths: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()  # the source's and the target's column number, key or language
    header_rows: int = 0
    width: int = 0  # a table's columns
    pairs: int | None = None  # where known without reading


@dataclass(frozen=True)
class CorpusSource:
    name: str
    kind: str  # synthetic, multi30k, wmt14 or own
    synthetic: bool
    langs: Langs
    notes: tuple[str, ...]
    fingerprint: str
    parts: tuple[Part, ...] = ()
    tokenized: bool = False

    @classmethod
    def of(
        cls,
        name: str,
        kind: str,
        langs: Langs,
        parts: Iterable[Part],
        notes: Iterable[str] = (),
        tokenized: bool = False,
        version: str = "",
    ) -> "CorpusSource":
        """Fingerprint the parts by their content, so that moving the files changes nothing."""
        parts = tuple(sorted(parts, key=lambda part: SPLITS.index(part.split)))
        content = [asdict(replace(part, paths=tuple(map(file_sha256, part.paths)))) for part in parts]
        identity = json.dumps([_FORMAT, version, kind, langs, tokenized, content], sort_keys=True)
        fingerprint = hashlib.sha256(identity.encode()).hexdigest()
        return cls(name, kind, kind == "synthetic", langs, tuple(notes), fingerprint, parts, tokenized)

    @property
    def missing_splits(self) -> tuple[str, ...]:
        """The splits that have to be drawn from the training pairs."""
        return tuple(split for split in SPLITS if all(part.split != split for part in self.parts))

    def to_json(self) -> dict[str, Any]:
        return json.loads(json.dumps({"format": _FORMAT, **asdict(self)}))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "CorpusSource":
        values = _with_tuples(stored)
        if values.pop("format") > _FORMAT:
            raise DataError("This corpus was described by a newer seqrepro. Upgrade to read it.")
        values["parts"] = tuple(Part(**_with_tuples(part)) for part in values["parts"])
        return cls(**values)


@dataclass(frozen=True)
class CorpusOptions:
    vocabulary: Literal["words", "pieces"] = "pieces"
    source_size: int = 2000
    target_size: int = 2000
    max_words: int | None = None  # on either side, of training pairs only
    max_pairs: int | None = None  # training pairs, drawn after cleaning
    seed: int = 1

    def __post_init__(self) -> None:
        if self.vocabulary not in ("words", "pieces"):
            raise DataError(f"The vocabulary must be 'words' or 'pieces', not {self.vocabulary!r}.")
        size = len(SPECIAL_TOKENS) + 2
        least = {"source_size": size, "target_size": size, "max_words": 1, "max_pairs": 1, "seed": 0}
        for name, minimum in least.items():
            if (value := getattr(self, name)) is not None and value < minimum:
                raise DataError(f"{name} must be at least {minimum}, not {value}.")


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
