"""`data`: what would be read from the user's files, what would be dropped and why. Nothing is trained."""

import argparse
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from datamodules.captions import describe_captions, looks_like_captions, open_captions
from datamodules.corpora import describe_corpus, open_corpus
from reports.escape import safe_text
from reproductions.cli.flags import add_json, add_langs

_FORMAT = 1
_MOST_WORKERS = 4  # one process reads the files, and cannot feed more
_EXAMPLE_CHARACTERS = 100
_SKIPPED_SHOWN = 10

Facts = Mapping[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH")
    add_langs(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    if looks_like_captions(args.paths):
        facts, describe = describe_captions(open_captions(args.paths)), _caption_lines
    else:
        workers = min(os.cpu_count() or 1, _MOST_WORKERS)
        facts, describe = describe_corpus(open_corpus(args.paths, args.langs), workers=workers), _corpus_lines
    if args.json:
        print(json.dumps({"format": _FORMAT, **facts}, indent=2))
    else:
        print("\n".join(map(safe_text, describe(facts))))


def _corpus_lines(facts: Facts) -> Iterator[str]:
    source, target = facts["langs"]
    yield f"{facts['name']}: {facts['pairs']:,} pairs, {source} to {target}"
    yield from _section(
        "Read",
        *(
            f"{part['split']:<5} {part['pairs']:>10,}  {' + '.join(part['files'])} ({part['form']})"
            for part in facts["read"]
        ),
    )
    yield from _section("Not read", *facts["unread"])
    yield from _section(
        "Kept",
        *(f"{split:<5} {size:>10,}" for split, size in facts["sizes"].items()),
        "{source:.1f} source and {target:.1f} target words in a training pair".format(**facts["mean_words"]),
    )
    yield from _dropped(facts)
    examples = (
        side for pair in facts["examples"]["train"] for side in zip(facts["langs"], pair, strict=True)
    )
    yield from _section("First training pairs", *(f"{lang}: {_shortened(text)}" for lang, text in examples))
    yield from _section("Notes", *facts["notes"])
    yield from _section("Warnings", *facts["warnings"])
    yield from _section("SHA-256 of the kept text", facts["sha256"])


def _caption_lines(facts: Facts) -> Iterator[str]:
    yield f"{facts['name']}: {sum(facts['sizes'].values()):,} images, {facts['pairs']:,} captions"
    yield from _section("Read", *facts["files"])
    yield from _section("Not read", *facts["unread"])
    yield from _section(
        "Kept",
        *(
            f"{split:<5} {size:>10,} images {facts['captions'][split]:>10,} captions"
            for split, size in facts["sizes"].items()
        ),
    )
    yield from _dropped(facts)
    more = len(facts["skipped"]) - _SKIPPED_SHOWN
    rest = [f"and {more:,} more, which --json lists"] if more > 0 else []
    yield from _section("Skipped", *facts["skipped"][:_SKIPPED_SHOWN], *rest)
    yield from _section(
        "First captions", *(f"{row['image']}: {_shortened(row['caption'])}" for row in facts["examples"])
    )
    yield from _section("Notes", *facts["notes"])
    yield from _section("Warnings", *facts["warnings"])
    yield from _section("SHA-256", facts["sha256"])


def _dropped(facts: Facts) -> Iterator[str]:
    reasons = [f"{count:>16,}  {reason}" for reason, count in facts["dropped"].items()]
    return _section("Dropped", *reasons or ["nothing"])


def _section(title: str, *lines: str) -> Iterator[str]:
    if lines:
        yield from ("", title, *(f"  {line}" for line in lines))


def _shortened(text: str) -> str:
    return text if len(text) <= _EXAMPLE_CHARACTERS else text[: _EXAMPLE_CHARACTERS - 3] + "..."
