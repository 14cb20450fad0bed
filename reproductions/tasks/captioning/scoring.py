"""What resampling needs of each image's caption."""

from collections.abc import Sequence

import numpy as np

from reproductions.metrics import captions as metrics


def item_statistics(captions: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, np.ndarray]:
    cider = metrics.cider_per_image(captions, references)
    return {
        "cider": np.stack([cider, np.ones_like(cider)], 1),
        "bleu4": metrics.bleu_per_image(captions, references),
    }
