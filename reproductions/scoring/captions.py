"""Caption scores as COCO's official scorer computes them, from raw text and on a scale of 0 to 100.

Everywhere, `hypotheses` has one caption for each image and `references` has that image's human captions.
"""

import importlib.util
import json
import math
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from statistics import fmean

import numpy as np

from datamodules.captions import ptb_tokenize
from datamodules.errors import DataError
from datamodules.storage.stored import write_atomically
from datamodules.text.lines import clean_line
from reproductions.errors import RunError
from reproductions.scoring.bleu import bleu_statistics, reference_sets, unsmoothed_bleu

References = Sequence[Sequence[str]]
Tokens = tuple[str, ...]

_RATERS = 5
_ORDERS = (1, 2, 3, 4)
_CIDER_LENGTH_SIGMA = 6.0
_ROUGE_BETA = 1.2
_START_SECONDS, _SECONDS_PER_IMAGE = 180.0, 0.05  # of METEOR


@lru_cache(maxsize=1 << 16)  # Every row of a table has the same references.
def _tokens(caption: str) -> Tokens:
    return tuple(ptb_tokenize(clean_line(caption)))


def _tokenised(hypotheses: Sequence[str], references: References) -> tuple[list[Tokens], list[list[Tokens]]]:
    if len(hypotheses) != len(references) or not len(references):
        raise DataError(f"there are {len(hypotheses):,} captions, and references for {len(references):,}")
    if any(isinstance(group, str) or not len(group) for group in references):
        raise DataError("every image needs a list of at least one reference caption")
    return list(map(_tokens, hypotheses)), [list(map(_tokens, group)) for group in references]


def score_captions(hypotheses: Sequence[str], references: References) -> dict[str, float]:
    """bleu1 to bleu4, cider and rouge_l, each multiplied by 100."""
    ours, theirs = _tokenised(hypotheses, references)
    scores = {f"bleu{order}": score for order, score in enumerate(_bleus(hypotheses, references), 1)}
    scores["cider"] = float(_cider_d(ours, theirs).mean())
    scores["rouge_l"] = fmean(map(_rouge_l, ours, theirs))
    return {name: 100 * score for name, score in scores.items()}


def bleu_per_image(hypotheses: Sequence[str], references: References) -> np.ndarray:
    """[N, 10], as `bleu_statistics`. Summed and unsmoothed, they give the `bleu4` of `score_captions`."""
    ours, theirs = _tokenised(hypotheses, references)
    sets = reference_sets([" ".join(tokens) for tokens in group] for group in theirs)
    return bleu_statistics([" ".join(tokens) for tokens in ours], sets, None, "none")


def _bleus(hypotheses: Sequence[str], references: References) -> list[float]:
    """BLEU-1 to BLEU-4, unsmoothed, from 0 to 1."""
    statistics = bleu_per_image(hypotheses, references)
    return [min(unsmoothed_bleu(statistics, order).score / 100, 1) for order in _ORDERS]


def item_statistics(hypotheses: Sequence[str], references: References) -> dict[str, np.ndarray]:
    """What resampling needs of each image's caption: [N, 2] of its CIDEr-D and 1, and BLEU's [N, 10]."""
    cider = 100 * _cider_d(*_tokenised(hypotheses, references))
    counts = bleu_per_image(hypotheses, references)
    return {"cider": np.stack([cider, np.ones_like(cider)], 1), "bleu4": counts}


def human_scores(references: References, hypotheses: Sequence[str] | None = None) -> dict[str, float]:
    """The mean score of each image's first, second and so on to fifth caption against its other captions.

    People thus have one reference fewer than a system. Given a system's `hypotheses`, BLEU is corrected as
    in the paper: by what that system gains from the missing reference. Images with one caption are left
    out, and if all have one the result is empty.
    """
    usable = [image for image, group in enumerate(references) if len(group) > 1]
    if not usable:
        return {}
    groups = [list(references[image]) for image in usable]
    rounds, reduced = [], []
    for rater in range(min(max(map(len, groups)), _RATERS)):
        others = [group.copy() for group in groups]
        held_out = [group.pop(rater % len(group)) for group in others]
        rounds.append(score_captions(held_out, others))
        reduced.append(others)
    scores = {name: fmean(rated[name] for rated in rounds) for name in rounds[0]}
    if hypotheses is not None:
        _tokenised(hypotheses, references)
        system = [hypotheses[image] for image in usable]
        without = np.mean([_bleus(system, others) for others in reduced], axis=0)
        for order, gain in enumerate(np.array(_bleus(system, groups)) - without, 1):
            scores[f"bleu{order}"] = min(scores[f"bleu{order}"] + 100 * float(gain), 100.0)
    return scores


def _ngrams(tokens: Tokens, order: int) -> Counter[Tokens]:
    return Counter(tokens[start : start + order] for start in range(len(tokens) - order + 1))


def _cider_d(hypotheses: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> np.ndarray:
    """Each image's CIDEr-D (Vedantam et al. 2015), from 0 to 10. The references give n-grams' rarity."""
    scores = np.zeros(len(hypotheses))
    for order in _ORDERS:
        counted = [[_ngrams(reference, order) for reference in group] for group in references]
        images_with = Counter(ngram for group in counted for ngram in set().union(*group))
        for image, hypothesis in enumerate(hypotheses):
            ours = _tf_idf(_ngrams(hypothesis, order), images_with, len(references))
            for reference, counts in zip(references[image], counted[image], strict=True):
                theirs = _tf_idf(counts, images_with, len(references))
                overlap = sum(min(weight, theirs[g]) * theirs[g] for g, weight in ours.items() if g in theirs)
                if overlap:
                    cosine = overlap / (math.hypot(*ours.values()) * math.hypot(*theirs.values()))
                    gap = len(hypothesis) - len(reference)
                    penalty = math.exp(-(gap**2) / (2 * _CIDER_LENGTH_SIGMA**2))
                    scores[image] += cosine * penalty / len(references[image])
    return scores * 10 / len(_ORDERS)


def _tf_idf(counts: Counter[Tokens], images_with: Counter[Tokens], images: int) -> dict[Tokens, float]:
    return {ngram: count * math.log(images / images_with.get(ngram, 1)) for ngram, count in counts.items()}


def _rouge_l(hypothesis: Tokens, references: Sequence[Tokens]) -> float:
    """ROUGE-L (Lin 2004), from 0 to 1. Precision and recall may each come from a different reference."""
    common = [_longest_common_subsequence(hypothesis, reference) for reference in references]
    if not any(common):
        return 0.0
    precision = max(common) / len(hypothesis)
    recall = max(length / len(tokens) for length, tokens in zip(common, references, strict=True) if length)
    return (1 + _ROUGE_BETA**2) * precision * recall / (recall + _ROUGE_BETA**2 * precision)


def _longest_common_subsequence(first: Tokens, second: Tokens) -> int:
    previous = [0] * (len(second) + 1)
    for word in first:
        current = [0]
        for at, other in enumerate(second):
            current.append(previous[at] + 1 if word == other else max(previous[at + 1], current[at]))
        previous = current
    return previous[-1]


def _meteor_jar() -> Path | None:
    package = importlib.util.find_spec("pycocoevalcap")
    folders = (package.submodule_search_locations or []) if package else []
    return next((jar for folder in folders for jar in Path(folder).glob("meteor/meteor-*.jar")), None)


def meteor(hypotheses: Sequence[str], references: References) -> float | None:
    """METEOR times 100. None without Java or pycocoevalcap, and a RunError if Java fails or overruns."""
    java, jar = shutil.which("java"), _meteor_jar()
    if java is None or jar is None:
        return None
    ours, theirs = _tokenised(hypotheses, references)
    # The program wants as many references for every image. It scores the best one, so repeats change nothing.
    width = max(map(len, theirs))
    padded = [group[column % len(group)] for group in theirs for column in range(width)]
    # Files and a time limit, because pycocoevalcap's own wrapper blocks for ever on its pipes if Java fails.
    with tempfile.TemporaryDirectory() as scratch:
        for name, captions in (("hypotheses", ours), ("references", padded)):
            Path(scratch, name).write_text("".join(" ".join(tokens) + "\n" for tokens in captions), "utf-8")
        command = [java, "-Xmx2G", "-Duser.language=en", "-jar", str(jar.absolute())]
        try:
            finished = subprocess.run(
                [*command, "hypotheses", "references", "-l", "en", "-norm", "-r", str(width)],
                cwd=scratch,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_START_SECONDS + _SECONDS_PER_IMAGE * len(ours),
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise RunError(str(error)) from error
    score = re.search(r"^Final score:\s*([0-9][-+.0-9Ee]*)", finished.stdout, re.MULTILINE)
    if score is None:
        complaint = finished.stderr.strip().partition("\n")[0]
        raise RunError(complaint or f"Java gave no score, with status {finished.returncode}")
    return 100 * float(score[1])


def write_submission(path: str | Path, image_ids: Sequence[int], captions: Sequence[str]) -> None:
    if not len(captions) == len(image_ids) == len(set(image_ids)):
        raise DataError(f"a submission needs one caption for each of its {len(set(image_ids)):,} images")
    results = [{"image_id": int(n), "caption": text} for n, text in zip(image_ids, captions, strict=True)]
    write_atomically(Path(path), json.dumps(results) + "\n")
