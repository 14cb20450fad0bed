"""Caption scores as COCO's official scorer computes them, from raw text and on a scale of 0 to 100.

Everywhere, `hypotheses` has one caption for each image and `references` has that image's human captions.
"""

from reproductions.metrics.captions.java_meteor import meteor
from reproductions.metrics.captions.scores import (
    bleu_per_image,
    cider_per_image,
    human_scores,
    score_captions,
)
from reproductions.metrics.captions.submission import write_submission

__all__ = [
    "bleu_per_image",
    "cider_per_image",
    "human_scores",
    "meteor",
    "score_captions",
    "write_submission",
]
