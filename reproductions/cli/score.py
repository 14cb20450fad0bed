"""`score`: the scores of anyone's translations or captions, and whether they differ by more than chance."""

import argparse
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from datamodules.corpora.side_by_side import Versions, read_side_by_side, undo_marks
from datamodules.text.lines import clean_line, is_pipe
from datamodules.text.names import language_in_name, language_of_text
from reports.words import safe_text
from reproductions.cli.flags import add_json
from reproductions.errors import UsageError
from reproductions.scoring import bleu, captions
from reproductions.scoring.significance import paired_bootstrap

_FORMAT = 1
_FEWEST_FOR_AN_INTERVAL = 20  # sentences; with fewer, resampling gives one that is too narrow
_INVISIBLE_SHARE = 0.01  # of lines; published scores count the few that their test sets have
_VERDICT_WORDS = {"holds": "better", "contradicted": "worse", "unresolved": "unresolved"}
_COLUMNS = {"bleu": "BLEU", "bleu_tokenized": "tokenised", "chrf": "chrF", "length_ratio": "length"}
_COLUMNS |= {f"bleu{n}": f"BLEU-{n}" for n in (1, 2, 3, 4)} | {"cider": "CIDEr-D", "rouge_l": "ROUGE-L"}

_Scored = list[tuple[dict[str, Any], np.ndarray]]  # each system's scores, and BLEU's counts [N, 10]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    later = "later ones are tested against the first; - is standard input"
    add("--hyp", type=Path, nargs="+", action="extend", required=True, metavar="FILE", help=later)
    add("--ref", type=Path, nargs="+", action="extend", required=True, metavar="FILE")
    add("--lang", metavar="CODE", help="the target language (default: guessed)")
    add("--tokenize", choices=bleu.TOKENIZERS, help="default: what suits the language")
    add("--smooth", choices=bleu.SMOOTHINGS, help="default: exp")
    add("--as-is", action="store_true", help="score the text as it stands, with any subword marks or <unk>")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    files = [*((path, "ref") for path in args.ref), *((path, "hyp") for path in args.hyp)]
    pipes = [path for path, _ in files if is_pipe(path)]
    if len(set(pipes)) < len(pipes):
        raise UsageError("The same pipe is named twice, and can be read only once. Save it to a file.")
    lang = args.lang or language_in_name(args.ref[0].name)
    found, of_images = read_side_by_side(files, target=lang)
    lang = lang or language_of_text(found[0][0])
    if of_images and (args.tokenize or args.smooth):
        raise UsageError(
            "Captions are scored by COCO's conventions, so --tokenize and --smooth do not apply."
        )
    for (path, _), versions in [] if args.as_is else zip(files, found, strict=True):
        undo_marks(path, versions, lang, "never" if of_images or args.tokenize == "none" else "always")
    references = [lines for versions in found[: len(args.ref)] for lines in versions]
    outputs = [lines for (lines,) in found[len(args.ref) :]]
    scored = _captions(outputs, references) if of_images else _translations(outputs, references, lang, args)

    systems = [{"file": str(path), **scores} for path, (scores, _) in zip(args.hyp, scored, strict=True)]
    for system, (_, counts) in zip(systems[1:], scored[1:], strict=True):
        system["against_first"] = _compare(counts, scored[0][1], "none" if of_images else args.smooth)
    result = {"format": _FORMAT, "lang": lang, "sentences": len(references[0]), "systems": systems}
    print(json.dumps(result, indent=2) if args.json else _describe(result))


def _translations(
    outputs: Versions, references: Versions, lang: str | None, args: argparse.Namespace
) -> _Scored:
    def invisible(lines: list[str]) -> bool:
        marked = sum(clean_line(line) != bleu.as_published(" ".join(line.split())) for line in lines)
        return marked > _INVISIBLE_SHARE * len(lines)

    scored = []
    for lines in outputs:
        normalise = (
            clean_line if not args.as_is and any(map(invisible, [lines, *references])) else bleu.as_published
        )
        scores, counts = bleu.score_with_statistics(
            lines, references, lang, args.tokenize, args.smooth, normalise
        )
        scored.append((asdict(scores) | asdict(bleu.bleu_parts(counts["bleu"].sum(axis=0))), counts["bleu"]))
    return scored


def _captions(outputs: Versions, references: Versions) -> _Scored:
    groups = [list(filter(None, group)) for group in zip(*references, strict=True)]
    return [
        (captions.score_captions(lines, groups), captions.bleu_per_image(lines, groups)) for lines in outputs
    ]


def _compare(statistics: np.ndarray, first: np.ndarray, smooth: str | None) -> dict[str, Any]:
    def difference(sums: Mapping[str, np.ndarray]) -> np.ndarray:
        return bleu.bleu_from_statistics(sums["this"], smooth) - bleu.bleu_from_statistics(
            sums["first"], smooth
        )

    estimate = paired_bootstrap({"this": statistics, "first": first}, difference)
    if len(first) < _FEWEST_FOR_AN_INTERVAL:
        return {"effect": estimate.effect, "interval": None, "verdict": "unresolved"}
    return {"effect": estimate.effect, "interval": [estimate.low, estimate.high], "verdict": estimate.verdict}


def _describe(result: Mapping[str, Any]) -> str:
    systems, scores, parts = result["systems"], [], []
    for system in systems:
        # File names come last, where their width cannot misalign a column.
        file = {"file": safe_text(system["file"])}
        row = {
            n: f"{system[key]:.{3 if n == 'length' else 2}f}" for key, n in _COLUMNS.items() if key in system
        }
        if len(systems) > 1:
            row["BLEU against the first (95%)"] = _describe_difference(system.get("against_first"))
        scores.append(row | file)
        if "matches" in system:
            orders = enumerate(zip(system["matches"], system["ngrams"], system["precisions"], strict=True), 1)
            row = {
                f"{n}-grams": f"{matches}/{ngrams} = {share:.1f}%" for n, (matches, ngrams, share) in orders
            }
            parts.append(row | {"brevity penalty": f"{system['brevity_penalty']:.3f}"} | file)
    tables = [
        tabulate(rows, "keys", "plain", disable_numparse=True, colalign=["right"] * (len(rows[0]) - 1))
        for rows in filter(None, (scores, parts))
    ]
    if not parts:
        return f"{tables[0]}\n\nImages: {result['sentences']:,}. Scored by COCO's conventions."
    language = safe_text(result["lang"] or "not recognised (name it with --lang)")
    footer = f"Sentences: {result['sentences']:,}. Language: {language}.\nBLEU: {systems[0]['signature']}"
    return "\n\n".join([*tables, footer])


def _describe_difference(difference: Mapping[str, Any] | None) -> str:
    if difference is None:
        return ""
    interval = (
        "[{:+.2f}, {:+.2f}]".format(*difference["interval"])
        if difference["interval"]
        else "(too few to test)"
    )
    return f"{difference['effect']:+.2f} {interval} {_VERDICT_WORDS[difference['verdict']]}"
