"""From raw captions to the columns of the paper's table."""

from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean

import numpy as np

from datamodules.captions import ptb_tokenize
from datamodules.errors import DataError
from reproductions.metrics.captions.overlap import Tokens, bleu, cider_d, rouge_l

References = Sequence[Sequence[str]]

_RATERS = 5


@lru_cache(maxsize=1 << 16)  # Every row of a table has the same references.
def _tokens(caption: str) -> Tokens:
    return tuple(ptb_tokenize(caption))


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
    scores = {f"bleu{order}": score for order, score in enumerate(bleu(ours, theirs), 1)}
    scores["cider"] = float(cider_d(ours, theirs).mean())
    scores["rouge_l"] = fmean(map(rouge_l, ours, theirs))
    return {name: 100 * score for name, score in scores.items()}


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
        without = np.mean([bleu(*tokenised(system, others)) for others in reduced], axis=0)
        for order, gain in enumerate(np.array(bleu(*tokenised(system, groups))) - without, 1):
            scores[f"bleu{order}"] = min(scores[f"bleu{order}"] + 100 * float(gain), 100.0)
    return scores
