"""`data`: what would be read from the user's files, what would be dropped and why. Nothing is trained."""

import argparse
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from datamodules.captions import describe_captions, looks_like_captions, open_captions
from datamodules.corpora import describe_corpus, open_corpus
from reports.words import safe_text
from reproductions.cli.flags import add_json, add_langs

_FORMAT = 1
_MOST_WORKERS = 4  # one process reads the files, and cannot feed more
_EXAMPLE_CHARACTERS = 100
_SKIPPED_SHOWN = 10

Facts = Mapping[str, Any]
Sections = dict[str, list[str]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH")
    add_langs(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    if looks_like_captions(args.paths):
        facts, describe = describe_captions(open_captions(args.paths)), _of_captions
    else:
        workers = min(os.cpu_count() or 1, _MOST_WORKERS)
        facts, describe = describe_corpus(open_corpus(args.paths, args.langs), workers=workers), _of_corpus
    if args.json:
        print(json.dumps({"format": _FORMAT, **facts}, indent=2))
    else:
        print("\n".join(map(safe_text, _lines(*describe(facts), facts))))


def _of_corpus(facts: Facts) -> tuple[str, list[str], list[str], Sections]:
    """The headline, what was read, what was kept, and the sections that only this kind of data has."""
    source, target = facts["langs"]
    read = [
        f"{p['split']:<5} {p['pairs']:>10,}  {' + '.join(p['files'])} ({p['form']})" for p in facts["read"]
    ]
    kept = [f"{split:<5} {size:>10,}" for split, size in facts["sizes"].items()]
    kept += [
        "{source:.1f} source and {target:.1f} target words in a training pair".format(**facts["mean_words"])
    ]
    sides = (side for pair in facts["examples"]["train"] for side in zip(facts["langs"], pair, strict=True))
    first = [f"{lang}: {_shortened(text)}" for lang, text in sides]
    return f"{facts['pairs']:,} pairs, {source} to {target}", read, kept, {"First training pairs": first}


def _of_captions(facts: Facts) -> tuple[str, list[str], list[str], Sections]:
    sizes, skipped = facts["sizes"], facts["skipped"][:_SKIPPED_SHOWN]
    kept = [
        f"{split:<5} {sizes[split]:>10,} images {facts['captions'][split]:>10,} captions" for split in sizes
    ]
    if more := len(facts["skipped"]) - len(skipped):
        skipped.append(f"and {more:,} more, which --json lists")
    first = [f"{row['image']}: {_shortened(row['caption'])}" for row in facts["examples"]]
    headline = f"{sum(sizes.values()):,} images, {facts['pairs']:,} captions"
    return headline, facts["files"], kept, {"Skipped": skipped, "First captions": first}


def _lines(headline: str, read: list[str], kept: list[str], own: Sections, facts: Facts) -> Iterator[str]:
    dropped = [f"{count:>16,}  {reason}" for reason, count in facts["dropped"].items()] or ["nothing"]
    sections = {"Read": read, "Not read": facts["unread"], "Kept": kept, "Dropped": dropped, **own}
    sections |= {"Notes": facts["notes"], "Warnings": facts["warnings"], "SHA-256": [facts["sha256"]]}
    yield f"{facts['name']}: {headline}"
    for title, lines in sections.items():
        if lines:
            yield from ("", title, *(f"  {line}" for line in lines))


def _shortened(text: str) -> str:
    return text if len(text) <= _EXAMPLE_CHARACTERS else text[: _EXAMPLE_CHARACTERS - 3] + "..."
