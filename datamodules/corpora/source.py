"""What a corpus is made of, and how it is to be prepared. Plain values that survive JSON."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from pydantic import TypeAdapter

from datamodules.errors import DataError
from datamodules.storage.stored import file_sha256
from datamodules.text.names import SPLITS, Langs
from datamodules.tokens import SPECIAL_TOKENS

# Part of every fingerprint. To change what only some files yield, give their parts another form instead.
_FORMAT = 1

# A source that these hold out with several translations is one item. The others are scored as published.
GROUPED_KINDS = ("own", "tatoeba")

Pair = tuple[str, str]


@dataclass(frozen=True)
class Part:
    """One file, or two aligned ones, and how to read them."""

    split: str
    form: str  # aligned, marked, segments, table, jsonl, tmx, parquet, arrow or synthetic
    paths: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()  # column numbers, keys or languages: source, target and any split
    header_rows: int = 0
    width: int = 0  # a table's columns
    pairs: int | None = None  # where known without reading


@dataclass(frozen=True)
class CorpusSource:
    name: str
    kind: str  # synthetic, multi30k, tatoeba, news-commentary, wmt14 or own
    synthetic: bool
    langs: Langs
    notes: tuple[str, ...]
    fingerprint: str
    parts: tuple[Part, ...] = ()
    tokenized: bool = False
    version: str = ""
    unread: tuple[str, ...] = field(default=(), compare=False)  # the other files of a user's folder
    corrections: tuple[str, ...] = ()  # marks, overlap, parent: why a user's pairs are not used as they stand
    parents: tuple[str, ...] = field(default=(), compare=False)  # folders that tell what was trained on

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
        synthetic = kind == "synthetic"
        return cls(name, kind, synthetic, langs, tuple(notes), fingerprint, parts, tokenized, version)

    def matches_files(self) -> bool:
        """Whether the files still have the content that was fingerprinted."""
        if self.kind == "tatoeba":
            return True  # its reader checks the content each time
        now = self.of(self.name, self.kind, self.langs, self.parts, (), self.tokenized, self.version)
        return now.fingerprint == self.fingerprint

    def content_key(self, vocabulary: str) -> str:
        """Identifies all that preparation's result depends on, apart from its options."""
        reversible = ["reversible"] if vocabulary == "words" and self.tokenizer == "reversible" else []
        return "-".join([self.fingerprint, *reversible, *self.corrections])

    @property
    def tokenizer(self) -> str:
        """Of word vocabularies. The papers' benchmarks keep the papers' tokens."""
        return "whitespace" if self.tokenized else "reversible" if self.kind == "own" else "moses"

    @property
    def crawled(self) -> bool:
        """Whether its training text is WMT's, whose noise is dropped and not refused."""
        return self.kind in ("wmt14", "news-commentary")

    @property
    def missing_splits(self) -> tuple[str, ...]:
        """The splits that have to be drawn from the training pairs."""
        return tuple(split for split in SPLITS if all(part.split != split for part in self.parts))

    def to_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "CorpusSource":
        return TypeAdapter(cls).validate_python(stored)


@dataclass(frozen=True)
class CorpusOptions:
    vocabulary: Literal["words", "pieces"] = "pieces"
    source_size: int = 2000
    target_size: int = 2000
    max_words: int | None = None  # on either side, of training pairs only
    max_pairs: int | None = None  # training pairs, drawn after cleaning
    seed: int = 1
    selection: Literal["random", "cross-entropy"] = "random"  # of `max_pairs`

    def __post_init__(self) -> None:
        if self.vocabulary not in ("words", "pieces"):
            raise DataError(f"The vocabulary must be 'words' or 'pieces', not {self.vocabulary!r}.")
        if self.selection not in ("random", "cross-entropy"):
            raise DataError(f"The selection must be 'random' or 'cross-entropy', not {self.selection!r}.")
        size = len(SPECIAL_TOKENS) + 2
        least = {"source_size": size, "target_size": size, "max_words": 1, "max_pairs": 1, "seed": 0}
        for name, minimum in least.items():
            if (value := getattr(self, name)) is not None and value < minimum:
                raise DataError(f"{name} must be at least {minimum}, not {value}.")
