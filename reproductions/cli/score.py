"""`score`: BLEU and chrF of anyone's translations, and whether they differ by more than chance."""

import argparse
import json
import sys
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.corpora.side_by_side import read_side_by_side
from datamodules.text.checks import mark_warnings
from datamodules.text.languages import language_in_name, language_of_text
from datamodules.text.lines import clean_line, is_pipe
from reports.escape import safe_text
from reproductions.cli.flags import add_json
from reproductions.errors import UsageError
from reproductions.scoring.bleu import (
    as_published,
    bleu_from_statistics,
    bleu_parts,
    bleu_statistics,
    score_translations,
    tokenizer_for,
)
from reproductions.scoring.significance import paired_bootstrap

_FORMAT = 1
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
        help="later ones are tested against the first; - is standard input",
    )
    add("--ref", type=Path, nargs="+", action="extend", required=True, metavar="FILE")
    add("--lang", metavar="CODE", help="the target language (default: guessed)")
    add("--tokenize", choices=["13a", "intl", "zh", "char", "none"], help="default: what suits the language")
    add("--smooth", choices=["exp", "none", "floor", "add-k"], help="default: exp")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    files = [*((path, "ref") for path in args.ref), *((path, "hyp") for path in args.hyp)]
    pipes = [path for path, _ in files if is_pipe(path)]
    if len(set(pipes)) < len(pipes):
        raise UsageError("The same pipe is named twice, and can be read only once. Save it to a file.")
    lang = args.lang or language_in_name(args.ref[0].name)
    found = read_side_by_side(files, target=lang)
    references = [lines for versions in found[: len(args.ref)] for lines in versions]
    outputs = [lines for (lines,) in found[len(args.ref) :]]
    lang = lang or language_of_text(references[0])
    tokenize = args.tokenize or tokenizer_for(lang, references)
    texts = {path: versions[0] for (path, _), versions in zip(files, found, strict=True)}
    for warning in _warnings(texts, tokenize):
        print(f"warning: {safe_text(warning)}", file=sys.stderr)

    if len(outputs) > 1 and len(references[0]) < _FEW_SENTENCES:
        print(f"warning: intervals are too narrow below {_FEW_SENTENCES} sentences.", file=sys.stderr)

    statistics = [bleu_statistics(lines, references, lang, tokenize, as_published) for lines in outputs]
    systems: list[dict[str, Any]] = []
    for path, lines, counts in zip(args.hyp, outputs, statistics, strict=True):
        scores = score_translations(lines, references, lang, tokenize, args.smooth, as_published)
        system = {"file": str(path), **asdict(scores), **asdict(bleu_parts(counts.sum(axis=0)))}
        if systems:
            system["against_first"] = _compare(counts, statistics[0], args.smooth)
        systems.append(system)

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


def _compare(statistics: np.ndarray, first: np.ndarray, smooth: str | None) -> dict[str, Any]:
    estimate = paired_bootstrap(
        {"this": statistics, "first": first},
        lambda sums: bleu_from_statistics(sums["this"], smooth) - bleu_from_statistics(sums["first"], smooth),
    )
    return {"effect": estimate.effect, "interval": [estimate.low, estimate.high], "verdict": estimate.verdict}


def _describe(result: Mapping[str, Any]) -> str:
    systems = result["systems"]
    scores = [["BLEU", "tokenised", "chrF", "length"]]
    parts = [["1-grams", "2-grams", "3-grams", "4-grams", "brevity penalty"]]
    for system in systems:
        cells = [f"{system[key]:.2f}" for key in ("bleu", "bleu_tokenized", "chrf")]
        scores.append([*cells, f"{system['length_ratio']:.3f}"])
        orders = zip(system["matches"], system["ngrams"], system["precisions"], strict=True)
        cells = [f"{matches}/{ngrams} = {precision:.1f}%" for matches, ngrams, precision in orders]
        parts.append([*cells, f"{system['brevity_penalty']:.3f}"])
    if len(systems) > 1:
        scores[0].append("BLEU against the first (95%)")
        for row, system in zip(scores[1:], systems, strict=True):
            row.append(_describe_difference(system.get("against_first")))
    names = ["file", *(safe_text(system["file"]) for system in systems)]
    language = safe_text(result["lang"] or "not recognised (name it with --lang)")
    footer = f"Sentences: {result['sentences']:,}. Language: {language}.\nBLEU: {systems[0]['signature']}"
    return "\n\n".join([_table(scores, names), _table(parts, names), footer])


def _table(rows: list[list[str]], names: list[str]) -> str:
    """File names come last, where their width cannot misalign a column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row, name in zip(rows, names, strict=True):
        cells = [cell.rjust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join([*cells, name]))
    return "\n".join(lines)


def _describe_difference(difference: Mapping[str, Any] | None) -> str:
    if difference is None:
        return ""
    low, high = difference["interval"]
    return f"{difference['effect']:+.2f} [{low:+.2f}, {high:+.2f}] {_VERDICT_WORDS[difference['verdict']]}"
