"""What a corpus holds, without preparing it."""

import os
from pathlib import Path
from typing import Any

from datamodules.corpora.holdout import held_out_size
from datamodules.corpora.languages import UNKNOWN_LANGS
from datamodules.corpora.readers import read_part
from datamodules.corpora.select import Selection
from datamodules.corpora.source import SPLITS, CorpusOptions, CorpusSource, Part
from datamodules.text import open_binary

_EXAMPLES = 3
_SAMPLE_BYTES = 16 << 20
_FORMS = {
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
    return summary | {"read": read, "examples": examples, "warnings": corpus_warnings(source, summary)}


def estimate_pairs(source: CorpusSource) -> int:
    """Roughly how many training pairs there are, from no more than the first megabytes of each file."""
    read = sum(_estimate(part, source) for part in source.parts if part.split == "train")
    return max(1, read - len(source.missing_splits) * held_out_size(read))


def _estimate(part: Part, source: CorpusSource) -> int:
    if part.pairs is not None:
        return part.pairs
    with open_binary(part.paths[0]) as stream:
        sample = stream.read(_SAMPLE_BYTES)
        share = os.lseek(stream.fileno(), 0, os.SEEK_CUR) / max(1, Path(part.paths[0]).stat().st_size)
    marks = sample.replace(b"\0", b"").count(b"</tu>" if part.form == "tmx" else b"\n")
    if marks < 2 or part.form == "jsonl" and sample.lstrip().startswith(b"["):  # lines are not records
        return sum(1 for _ in read_part(part, source))
    return round(marks / share)


def _form(part: Part) -> str:
    if part.form == "table":
        source, target = (int(column) + 1 for column in part.fields)
        skipped = f", below {part.header_rows} header row(s)" if part.header_rows else ", no header"
        return f"table, columns {source} and {target} of {part.width}{skipped}"
    return _FORMS[part.form] + (f", {' and '.join(part.fields)}" if part.fields else "")


def corpus_warnings(source: CorpusSource, summary: dict[str, Any]) -> list[str]:
    warnings = []
    if set(source.langs) & set(UNKNOWN_LANGS):
        warnings.append("The files do not name both languages. Give --langs, so that tokenising suits them.")
    if summary["dropped"].get("empty side") and any(part.form == "aligned" for part in source.parts):
        warnings.append("Some lines are blank in one file only. Check that the lines after them still match.")
    return warnings
