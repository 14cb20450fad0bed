"""`score`: BLEU and chrF of anyone's translations, and whether they differ by more than chance."""

import argparse
import json
import re
import sys
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.checks import mark_warnings
from datamodules.corpora.side_by_side import read_side_by_side
from datamodules.languages import language_of_text
from datamodules.text import clean_line
from reports.escape import safe_text
from reproductions.cli.flags import add_json
from reproductions.metrics.significance import paired_bootstrap
from reproductions.metrics.translation import (
    as_published,
    bleu_from_statistics,
    bleu_statistics,
    score_translations,
    tokenizer_for,
)

_FORMAT = 1
# Codes for which Moses or sacreBLEU has rules of its own. Any other language is scored by its script.
_LANGUAGE_CODE = re.compile(
    "ar|bn|ca|cs|de|el|en|es|et|fa|fi|fr|ga|he|hi|hu|is|it|ja|ko|lt|lv|nl|pl|pt|ro|ru|sk|sl|sv|ta|th|ur|zh"
)
_FEW_SENTENCES = 20
_INVISIBLE_SHARE = 0.01  # of lines
_VERDICT_WORDS = {"holds": "better", "contradicted": "worse", "unresolved": "unresolved"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--hyp",
        type=Path,
        nargs="+",
        action="extend",
        required=True,
        metavar="FILE",
        help="later ones are tested against the first",
    )
    add("--ref", type=Path, nargs="+", action="extend", required=True, metavar="FILE")
    add("--lang", metavar="CODE", help="the target language (default: guessed)")
    add("--tokenize", choices=["13a", "intl", "zh", "char", "none"], help="default: what suits the language")
    add("--smooth", choices=["exp", "none", "floor", "add-k"], help="default: exp")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    files = [*((path, "ref") for path in args.ref), *((path, "hyp") for path in args.hyp)]
    lang = args.lang or _language_of_name(args.ref[0])
    found = read_side_by_side(files, target=lang)
    references = [lines for versions in found[: len(args.ref)] for lines in versions]
    outputs = [lines for (lines,) in found[len(args.ref) :]]
    lang = lang or language_of_text(references[0])
    tokenize = args.tokenize or tokenizer_for(lang, references)
    for warning in _warnings({path: own[0] for (path, _), own in zip(files, found, strict=True)}, tokenize):
        print(f"warning: {safe_text(warning)}", file=sys.stderr)

    systems = [
        {
            "file": str(path),
            **asdict(score_translations(lines, references, lang, tokenize, args.smooth, as_published)),
        }
        for path, lines in zip(args.hyp, outputs, strict=True)
    ]
    if len(systems) > 1:
        if len(references[0]) < _FEW_SENTENCES:
            print(f"warning: intervals are too narrow below {_FEW_SENTENCES} sentences.", file=sys.stderr)
        first, *others = (
            bleu_statistics(lines, references, lang, tokenize, as_published) for lines in outputs
        )
        for system, statistics in zip(systems[1:], others, strict=True):
            system["against_first"] = _compare(statistics, first, args.smooth)

    result = {"format": _FORMAT, "lang": lang, "sentences": len(references[0]), "systems": systems}
    print(json.dumps(result, indent=2) if args.json else _describe(result))


def _warnings(texts: Mapping[Path, list[str]], tokenize: str) -> Iterator[str]:
    """What changes a score and is easily overlooked."""
    for path, lines in texts.items():
        yield from mark_warnings(path, lines)
        if 2 * sum(line.rstrip().endswith(" .") for line in lines) > len(lines) and tokenize != "none":
            yield f"{path} looks tokenised. Detokenise it, or give --tokenize none if every file is."
        if not all(unicodedata.is_normalized("NFC", line) for line in lines):
            yield f"{path} is scored in Unicode's NFC form, so sacreBLEU's own command gives another score."
        if tabbed := sum("\t" in line.strip() for line in lines):
            yield f"{path} has a tab in {tabbed:,} lines. Each is scored as one sentence, not as columns."
        marked = sum(clean_line(line) != as_published(" ".join(line.split())) for line in lines)
        if marked > _INVISIBLE_SHARE * len(lines):
            yield f"{path} has invisible characters in {marked:,} lines, which keep words from matching."


def _language_of_name(path: Path) -> str | None:
    """Reads names such as newstest2014.fr, ref.fr.txt.gz and test.en-fr, whose last code is the target."""
    for suffix in reversed(path.suffixes):
        code = suffix[1:].lower().rpartition("-")[2]
        if _LANGUAGE_CODE.fullmatch(code):
            return code
    return None


def _compare(statistics: np.ndarray, first: np.ndarray, smooth: str | None) -> dict[str, Any]:
    estimate = paired_bootstrap(
        {"this": statistics, "first": first},
        lambda sums: bleu_from_statistics(sums["this"], smooth) - bleu_from_statistics(sums["first"], smooth),
    )
    return {"effect": estimate.effect, "interval": [estimate.low, estimate.high], "verdict": estimate.verdict}


def _describe(result: Mapping[str, Any]) -> str:
    systems = result["systems"]
    compared = len(systems) > 1
    # File names come last, where their width cannot misalign a column.
    rows = [["BLEU", "tokenised", "chrF", "length", *["BLEU against the first (95%)"] * compared, "file"]]
    for system in systems:
        cells = [f"{system[key]:.2f}" for key in ("bleu", "bleu_tokenized", "chrf")]
        difference = _describe_difference(system.get("against_first"))
        rows.append([*cells, f"{system['length_ratio']:.3f}", *[difference] * compared, system["file"]])
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]) - 1)]
    lines = ["  ".join([*map(str.rjust, row, widths), safe_text(row[-1])]) for row in rows]
    language = safe_text(result["lang"] or "not recognised (name it with --lang)")
    footer = [
        f"Sentences: {result['sentences']:,}. Language: {language}.",
        f"BLEU: {systems[0]['signature']}",
    ]
    return "\n".join([*lines, "", *footer])


def _describe_difference(difference: Mapping[str, Any] | None) -> str:
    if difference is None:
        return ""
    low, high = difference["interval"]
    return f"{difference['effect']:+.2f} [{low:+.2f}, {high:+.2f}] {_VERDICT_WORDS[difference['verdict']]}"
