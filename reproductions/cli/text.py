"""`data`, `score` and `rescore`: the commands that read a user's own text, and train nothing."""

import argparse
import os
import sys
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from datamodules.captions import describe_captions, looks_like_captions, open_captions
from datamodules.corpora import describe_corpus, open_corpus
from datamodules.corpora.side_by_side import Versions, read_side_by_side, read_test_set
from datamodules.text.lines import clean_line, is_pipe
from datamodules.text.names import language_in_name, language_of_text
from datamodules.text.tokenizers import JoinTokens
from reports.words import safe_text
from reproductions.cli.decoding import add_accelerator, named_models, plain_warnings, prepared_device
from reproductions.cli.flags import MODELS_HELP, add_json, add_langs, add_out, answer, bounded
from reproductions.errors import UsageError
from reproductions.scoring import bleu, captions
from reproductions.scoring.significance import paired_bootstrap
from reproductions.tasks.phrase_based.nbest import (
    Weights,
    combined_scores,
    detokenize_lists,
    format_nbest,
    read_nbest,
    with_feature,
)

_MOST_WORKERS = 4  # one process reads the files, and cannot feed more
_EXAMPLE_CHARACTERS, _SKIPPED_SHOWN = 100, 10
_FEWEST_FOR_AN_INTERVAL = 20  # sentences; with fewer, resampling gives one that is too narrow
_INVISIBLE_SHARE = 0.01  # of lines; published scores count the few that their test sets have
_VERDICT_WORDS = {"holds": "better", "contradicted": "worse", "unresolved": "unresolved"}
_COLUMNS = {"bleu": "BLEU", "bleu_tokenized": "tokenised", "chrf": "chrF", "length_ratio": "length"}
_COLUMNS |= {f"bleu{n}": f"BLEU-{n}" for n in (1, 2, 3, 4)} | {"cider": "CIDEr-D", "rouge_l": "ROUGE-L"}

_Sections = dict[str, list[str]]  # lines by title
_Scored = list[tuple[dict[str, Any], np.ndarray]]  # each system's scores, and BLEU's counts [N, 10]


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH")
    add_langs(parser)
    add_json(parser)


def run_data(args: argparse.Namespace) -> None:
    if of_images := looks_like_captions(args.paths):
        facts = describe_captions(open_captions(args.paths))
    else:
        workers = min(os.cpu_count() or 1, _MOST_WORKERS)
        facts = describe_corpus(open_corpus(args.paths, args.langs), workers=workers)
    headline, sections = _of_captions(facts) if of_images else _of_corpus(facts)
    sections["Dropped"] = [f"{n:>16,}  {reason}" for reason, n in facts["dropped"].items()] or ["nothing"]
    sections |= {"Not read": facts["unread"], "Notes": facts["notes"], "Warnings": facts["warnings"]}
    lines = [f"{facts['name']}: {headline}"]
    for title, entries in (sections | {"SHA-256": [facts["sha256"]]}).items():
        lines += ["", title, *(f"  {entry}" for entry in entries)] if entries else []
    answer(args, facts, lines)


def _of_corpus(facts: Mapping[str, Any]) -> tuple[str, _Sections]:
    langs, words = facts["langs"], facts["mean_words"]
    read = ["{split:<5} {pairs:>10,}  {} ({form})".format(" + ".join(p["files"]), **p) for p in facts["read"]]
    kept = [f"{split:<5} {size:>10,}" for split, size in facts["sizes"].items()]
    kept.append(f"{words['source']:.1f} source and {words['target']:.1f} target words in a training pair")
    first = [_example(*side) for pair in facts["examples"]["train"] for side in zip(langs, pair, strict=True)]
    headline = f"{facts['pairs']:,} pairs, {langs[0]} to {langs[1]}"
    return headline, {"Read": read, "First training pairs": first, "Kept": kept}


def _of_captions(facts: Mapping[str, Any]) -> tuple[str, _Sections]:
    sizes, skipped = facts["sizes"], facts["skipped"][:_SKIPPED_SHOWN]
    kept = [f"{name:<5} {sizes[name]:>10,} images {facts['captions'][name]:>10,} captions" for name in sizes]
    if more := len(facts["skipped"]) - len(skipped):
        skipped.append(f"and {more:,} more, which --json lists")
    first = [_example(row["image"], row["caption"]) for row in facts["examples"]]
    headline = f"{sum(sizes.values()):,} images, {facts['pairs']:,} captions"
    return headline, {"Read": facts["files"], "First captions": first, "Kept": kept, "Skipped": skipped}


def _example(label: str, text: str) -> str:
    return f"{label}: {text[:_EXAMPLE_CHARACTERS]}" + "..." * (len(text) > _EXAMPLE_CHARACTERS)


def add_score_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    later = "later ones are tested against the first; - is standard input"
    add("--hyp", type=Path, nargs="+", action="extend", required=True, metavar="FILE", help=later)
    add("--ref", type=Path, nargs="+", action="extend", required=True, metavar="FILE")
    add("--lang", metavar="CODE", help="the target language (default: guessed)")
    add("--tokenize", choices=bleu.TOKENIZERS, help="default: what suits the language")
    add("--smooth", choices=bleu.SMOOTHINGS, help="default: exp")
    add("--as-is", action="store_true", help="score the text as it stands, with any subword marks or <unk>")
    add_json(parser)


def run_score(args: argparse.Namespace) -> None:
    files = [*((path, "ref") for path in args.ref), *((path, "hyp") for path in args.hyp)]
    pipes = [path for path, _ in files if is_pipe(path)]
    if len(set(pipes)) < len(pipes):
        raise UsageError("The same pipe is named twice, and can be read only once. Save it to a file.")
    lang = args.lang or language_in_name(args.ref[0].name)
    join_tokens: JoinTokens = "never" if args.tokenize == "none" else "always"
    found, of_images = read_side_by_side(files, None, lang, None if args.as_is else join_tokens)
    lang = lang or language_of_text(found[0][0])
    if of_images and (args.tokenize or args.smooth):
        raise UsageError("Captions are scored by COCO's conventions, without --tokenize or --smooth.")
    references = [lines for versions in found[: len(args.ref)] for lines in versions]
    outputs = [lines for (lines,) in found[len(args.ref) :]]
    scored = _captions(outputs, references) if of_images else _translations(outputs, references, lang, args)

    systems = [{"file": str(path), **scores} for path, (scores, _) in zip(args.hyp, scored, strict=True)]
    for system, (_, counts) in zip(systems[1:], scored[1:], strict=True):
        system["against_first"] = _compare(counts, scored[0][1], "none" if of_images else args.smooth)
    result = {"lang": lang, "sentences": len(references[0]), "systems": systems}
    answer(args, result, _describe(result).split("\n"))


def _translations(outputs: Versions, refs: Versions, lang: str | None, args: argparse.Namespace) -> _Scored:
    def invisible(lines: list[str]) -> bool:
        marked = sum(clean_line(line) != bleu.as_published(" ".join(line.split())) for line in lines)
        return not args.as_is and marked > _INVISIBLE_SHARE * len(lines)

    scored = []
    for lines in outputs:
        normalise = clean_line if any(map(invisible, [lines, *refs])) else bleu.as_published
        scores, counts = bleu.score_with_statistics(lines, refs, lang, args.tokenize, args.smooth, normalise)
        raw = bleu.unsmoothed_bleu(counts["bleu"])
        parts = {"matches": raw.counts, "ngrams": raw.totals, "precisions": raw.precisions}
        scored.append((asdict(scores) | parts | {"brevity_penalty": raw.bp}, counts["bleu"]))
    return scored


def _captions(outputs: Versions, references: Versions) -> _Scored:
    groups = [list(filter(None, group)) for group in zip(*references, strict=True)]
    return [(captions.score_captions(one, groups), captions.bleu_per_image(one, groups)) for one in outputs]


def _compare(statistics: np.ndarray, first: np.ndarray, smooth: str | None) -> dict[str, Any]:
    def difference(sums: Mapping[str, np.ndarray]) -> np.ndarray:
        this, other = (bleu.bleu_from_statistics(sums[name], smooth) for name in ("this", "first"))
        return this - other

    estimate = paired_bootstrap({"this": statistics, "first": first}, difference)
    if len(first) < _FEWEST_FOR_AN_INTERVAL:
        return {"effect": estimate.effect, "interval": None, "verdict": "unresolved"}
    return {"effect": estimate.effect, "interval": [estimate.low, estimate.high], "verdict": estimate.verdict}


def _describe(result: Mapping[str, Any]) -> str:
    systems, scores, parts = result["systems"], [], []
    for system in systems:
        file = {"file": safe_text(system["file"])}  # last, where its width cannot misalign a column
        row = {n: f"{system[key]:.{2 + (n == 'length')}f}" for key, n in _COLUMNS.items() if key in system}
        if len(systems) > 1:
            row["BLEU against the first (95%)"] = _describe_difference(system.get("against_first"))
        scores.append(row | file)
        if "matches" in system:
            orders = zip(system["matches"], system["ngrams"], system["precisions"], strict=True)
            row = {f"{n}-grams": "{}/{} = {:.1f}%".format(*order) for n, order in enumerate(orders, 1)}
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
    bounds = difference["interval"]
    interval = "[{:+.2f}, {:+.2f}]".format(*bounds) if bounds else "(too few to test)"
    return f"{difference['effect']:+.2f} {interval} {_VERDICT_WORDS[difference['verdict']]}"


def add_rescore_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help=MODELS_HELP)
    add("--source", type=Path, required=True, metavar="FILE", help="the source sentences, one a line")
    add("--nbest", type=Path, required=True, metavar="FILE")
    share = "the model's share of the total (default: 0.5)"
    add("--weight", type=bounded(float, 0, 1), default=0.5, metavar="W", help=share)
    add("--best", action="store_true", help="write only each sentence's best translation")
    add("--as-is", action="store_true", help="score the text as it stands, with any subword marks")
    add_accelerator(parser)
    add_out(parser)


@plain_warnings()
def run_rescore(args: argparse.Namespace) -> None:
    from lightning_modules.stored.pipelines import Translator  # here, so that --help needs no torch

    translator = Translator(*named_models(args), device=prepared_device(args.accelerator))
    tokenized = getattr(translator.target, "tokenizer", None) == "whitespace"
    sources, _ = read_test_set(args.source, [], translator.langs, args.as_is or tokenized)
    lists = read_nbest(args.nbest, len(sources))
    plain = lists if args.as_is else detokenize_lists(lists, translator.langs[1], tokenized=tokenized)
    scores = translator.score(sources, [[candidate.text for candidate in listed] for listed in plain])
    totals = combined_scores(lists, scores, Weights(1 - args.weight, args.weight))
    rescored = []
    for sentence in zip(plain if args.best else lists, scores, totals, strict=True):
        candidates = [
            replace(with_feature(candidate, "Seq2Seq", score), score=round(float(total), 6))
            for candidate, score, total in zip(*sentence, strict=True)
        ]
        rescored.append(sorted(candidates, key=lambda candidate: -candidate.score))
    lines = (clean_line(listed[0].text) for listed in rescored) if args.best else format_nbest(rescored)
    sys.stdout.buffer.writelines(f"{line}\n".encode() for line in lines)
