"""What the figures of all tasks share."""

from collections.abc import Sequence

import numpy as np

from reports.schema import Series


def over_seeds(label: str, x: Sequence[float], values: np.ndarray) -> Series:
    """The mean of values [len(x), seeds], in a band that spans the seeds."""
    mean, low, high = (summary(values, axis=1).tolist() for summary in (np.mean, np.min, np.max))
    band = {"low": low, "high": high} if values.shape[1] > 1 else {}
    return Series(label=label, x=list(x), y=mean, **band)
