"""`score`: BLEU and chrF of anyone's translations, and whether they differ by more than chance."""

import argparse
import json
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.text import read_lines
from reports.escape import safe_text
from reproductions.cli.flags import (
    add_json,
)
from reproductions.errors import UsageError
from reproductions.metrics.significance import paired_bootstrap
from reproductions.metrics.translation import (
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
_COMMON_WORDS = {
    "en": "the and of is with are that",
    "fr": "le les des une et est dans sur du pour",
    "it": "di che della per gli è sono",
    "de": "der die und das ist ein eine mit",
    "es": "el los las y por está",
}
_SAMPLE_LINES = 200
_FEW_SENTENCES = 20
_COMMON_WORD_SHARE = 0.04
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
    paths = [*args.ref, *args.hyp]
    texts = {path: list(read_lines(path)) for path in paths}
    _align(texts)
    references = [texts[path] for path in args.ref]
    lang = args.lang or _language_of_name(args.ref[0]) or _language_of_text(references[0])
    tokenize = args.tokenize or tokenizer_for(lang, references)
    for warning in _warnings(texts, tokenize):
        print(f"warning: {safe_text(warning)}", file=sys.stderr)

    systems = [
        {
            "file": str(path),
            **asdict(score_translations(texts[path], references, lang, tokenize, args.smooth)),
        }
        for path in args.hyp
    ]
    if len(systems) > 1:
        if len(references[0]) < _FEW_SENTENCES:
            print(f"warning: intervals are too narrow below {_FEW_SENTENCES} sentences.", file=sys.stderr)
        first, *others = (bleu_statistics(texts[path], references, lang, tokenize) for path in args.hyp)
        for system, statistics in zip(systems[1:], others, strict=True):
            system["against_first"] = _compare(statistics, first, args.smooth)

    result = {"format": _FORMAT, "lang": lang, "sentences": len(references[0]), "systems": systems}
    print(json.dumps(result, indent=2) if args.json else _describe(result))


def _align(texts: Mapping[Path, list[str]]) -> None:
    """Requires equal lengths, once the blank lines that some files have beyond the others' end are gone."""
    shortest = min(map(len, texts.values()))
    (reference, expected), *others = texts.items()
    if not any(line.strip() for line in expected):
        raise UsageError(f"{reference} is empty.")
    if any(line.strip() for lines in texts.values() for line in lines[shortest:]):
        path, lines = next((path, lines) for path, lines in others if len(lines) != len(expected))
        raise UsageError(
            f"{path} has {len(lines):,} lines, but {reference} has {len(expected):,}. "
            "Line N of every file must belong to the same sentence."
        )
    for lines in texts.values():
        del lines[shortest:]


def _warnings(texts: Mapping[Path, list[str]], tokenize: str) -> Iterator[str]:
    """Text is scored untouched, as sacreBLEU does, so differences that the eye misses are pointed out."""
    for path, lines in texts.items():
        if 2 * sum(line.rstrip().endswith(" .") for line in lines) > len(lines) and tokenize != "none":
            yield f"{path} looks tokenised. Detokenise it, or give --tokenize none if every file is."
    composed = {path: all(unicodedata.is_normalized("NFC", x) for x in texts[path]) for path in texts}
    if any(composed.values()):
        for path in (path for path in texts if not composed[path]):
            yield f"{path} is not in Unicode's NFC form, so its accented words may fail to match."


def _language_of_name(path: Path) -> str | None:
    """Reads names such as newstest2014.fr, ref.fr.txt.gz and test.en-fr, whose last code is the target."""
    for suffix in reversed(path.suffixes):
        code = suffix[1:].lower().rpartition("-")[2]
        if _LANGUAGE_CODE.fullmatch(code):
            return code
    return None


def _language_of_text(lines: Sequence[str]) -> str | None:
    words = Counter(re.findall(r"\w+", " ".join(lines[:_SAMPLE_LINES]).lower()))
    votes = {lang: sum(words[word] for word in common.split()) for lang, common in _COMMON_WORDS.items()}
    best = max(votes, key=votes.__getitem__)
    return best if votes[best] > _COMMON_WORD_SHARE * words.total() else None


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
