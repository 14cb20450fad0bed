"""What a corpus holds, without preparing it."""

import os
import statistics
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from datamodules.corpora.holdout import held_out_size
from datamodules.corpora.readers import read_part
from datamodules.corpora.select import Selection
from datamodules.corpora.source import CorpusOptions, CorpusSource, Part
from datamodules.corpora.warnings import corpus_warnings
from datamodules.corpora.words import count_words
from datamodules.text.lines import clean_line, open_binary
from datamodules.text.splits import SPLITS

_EXAMPLES = 3
_SAMPLE_BYTES = 16 << 20
_MEASURED_PAIRS, _MEASURED_STEP = 250_000, 23
_FORMS = {
    "marked": "aligned, without their markup",
    "segments": "XML",
    "aligned": "aligned lines",
    "table": "table",
    "jsonl": "JSON",
    "tmx": "TMX",
    "parquet": "Parquet",
    "arrow": "Arrow",
    "synthetic": "generated",
}


def describe_corpus(
    source: CorpusSource, options: CorpusOptions | None = None, workers: int = 1
) -> dict[str, Any]:
    """Read everything as prepare_corpus would, and write nothing."""
    selection = Selection(source, options or CorpusOptions(), workers)
    examples: dict[str, list[list[str]]] = {split: [] for split in SPLITS}
    for split, lines, _ in selection:
        examples[split] += [line.split("\t") for line in lines[: _EXAMPLES - len(examples[split])]]
    summary = selection.summary()
    read = [
        {
            "split": part.split,
            "files": list(part.paths),
            "form": _form(part),
            "pairs": selection.pairs_read(part),
        }
        for part in source.parts
    ]
    warnings = corpus_warnings(source, summary)
    return summary | {"read": read, "unread": list(source.unread), "examples": examples, "warnings": warnings}


def estimate_pairs(source: CorpusSource) -> int:
    """Roughly how many training pairs there are, from no more than the first megabytes of each file."""
    read = sum(_estimate(part, source) for part in source.parts if part.split == "train")
    return max(1, read - len(source.missing_splits) * held_out_size(read))


def estimate_words(source: CorpusSource) -> float:
    """Roughly the mean words of a training sentence, from across the first pairs: files come sorted."""
    parts = [part for part in source.parts if part.split == "train"]
    lengths: list[int] = []
    for part in parts:
        pairs = enumerate(islice(read_part(part, source), _MEASURED_PAIRS // len(parts)))
        lengths += (count_words(clean_line(s)) for n, pair in pairs if not n % _MEASURED_STEP for s in pair)
    return max(1.0, statistics.fmean(lengths or [1]))


def _estimate(part: Part, source: CorpusSource) -> int:
    if part.pairs is not None:
        return part.pairs
    with open_binary(part.paths[0]) as stream:
        sample = stream.read(_SAMPLE_BYTES)
        share = os.lseek(stream.fileno(), 0, os.SEEK_CUR) / max(1, Path(part.paths[0]).stat().st_size)
    marks = sample.replace(b"\0", b"").count(b"</tu>" if part.form == "tmx" else b"\n")
    array = part.form == "jsonl" and sample.lstrip().startswith(b"[")
    if marks < 2 or array or part.form == "segments" or part.fields[2:]:  # lines are not this part's records
        return sum(1 for _ in read_part(part, source))
    return round(marks / share)


def _form(part: Part) -> str:
    if part.fields[2:]:
        return f"{_form(replace(part, fields=part.fields[:2]))}, by its split column"
    if part.form == "table":
        source, target = (int(column) + 1 for column in part.fields)
        skipped = f", below {part.header_rows} header row(s)" if part.header_rows else ", no header"
        return f"table, columns {source} and {target} of {part.width}{skipped}"
    return _FORMS[part.form] + (f", {' and '.join(part.fields)}" if part.fields else "")
