"""A bar on standard error that quick steps never show, and that writes seldom to a log file."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(label: str, total: int | None, unit: str, shown: bool = True) -> Iterator[Callable[[int], None]]:
    """Yields the function to call with each amount done."""
    from tqdm import tqdm

    pace = {"delay": 2.0} if sys.stderr.isatty() else {"delay": 30.0, "mininterval": 30.0}
    with tqdm(None, label, total, False, unit=f" {unit}", unit_scale=True, disable=not shown, **pace) as bar:
        yield bar.update
