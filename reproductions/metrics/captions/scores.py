"""From raw captions to the columns of the paper's table."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import zip_longest
from statistics import fmean

import numpy as np

from datamodules.captions import ptb_tokenize
from datamodules.errors import DataError
from datamodules.text import clean_line
from reproductions.metrics.captions.overlap import Tokens, cider_d, rouge_l
from reproductions.metrics.translation import bleu_statistics

References = Sequence[Sequence[str]]

_RATERS = 5


@lru_cache(maxsize=1 << 16)  # Every row of a table has the same references.
def _tokens(caption: str) -> Tokens:
    return tuple(ptb_tokenize(clean_line(caption)))


def tokenised(hypotheses: Sequence[str], references: References) -> tuple[list[Tokens], list[list[Tokens]]]:
    if len(hypotheses) != len(references) or not len(references):
        raise DataError(
            f"cannot score {len(hypotheses):,} captions against the references of {len(references):,} images"
        )
    if any(isinstance(group, str) or not len(group) for group in references):
        raise DataError("every image needs a list of at least one reference caption")
    return list(map(_tokens, hypotheses)), [list(map(_tokens, group)) for group in references]


def score_captions(hypotheses: Sequence[str], references: References) -> dict[str, float]:
    """bleu1 to bleu4, cider and rouge_l, each multiplied by 100."""
    ours, theirs = tokenised(hypotheses, references)
    scores = {f"bleu{order}": score for order, score in enumerate(_bleus(hypotheses, references), 1)}
    scores["cider"] = float(cider_d(ours, theirs).mean())
    scores["rouge_l"] = fmean(map(rouge_l, ours, theirs))
    return {name: 100 * score for name, score in scores.items()}


def bleu_per_image(hypotheses: Sequence[str], references: References) -> np.ndarray:
    """[N, 10], as `bleu_statistics`. Summed and unsmoothed, they give the `bleu4` of `score_captions`."""
    ours, theirs = tokenised(hypotheses, references)
    sets = [[" ".join(tokens) for tokens in column] for column in zip_longest(*theirs, fillvalue=())]
    return bleu_statistics([" ".join(tokens) for tokens in ours], sets, None, "none")


def _bleus(hypotheses: Sequence[str], references: References) -> list[float]:
    """BLEU-1 to BLEU-4, unsmoothed, from 0 to 1."""
    from sacrebleu.metrics import BLEU

    length, closest, *counts = bleu_per_image(hypotheses, references).sum(axis=0).tolist()
    return [
        min(
            BLEU.compute_bleu(counts[:n], counts[4 : 4 + n], length, closest, max_ngram_order=n).score / 100,
            1,
        )
        for n in (1, 2, 3, 4)
    ]


def cider_per_image(hypotheses: Sequence[str], references: References) -> np.ndarray:
    """Its mean is the `cider` of `score_captions`."""
    return 100 * cider_d(*tokenised(hypotheses, references))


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
    scores = {name: fmean(one[name] for one in rounds) for name in rounds[0]}
    if hypotheses is not None:
        tokenised(hypotheses, references)
        system = [hypotheses[image] for image in usable]
        without = np.mean([_bleus(system, others) for others in reduced], axis=0)
        for order, gain in enumerate(np.array(_bleus(system, groups)) - without, 1):
            scores[f"bleu{order}"] = min(scores[f"bleu{order}"] + 100 * float(gain), 100.0)
    return scores
