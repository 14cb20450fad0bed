"""A bar on standard error that quick steps never show, and that writes seldom to a log file."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_FIRST_SECONDS, _TERMINAL_SECONDS, _LOG_SECONDS = 2.0, 0.2, 30.0


@contextmanager
def progress(label: str, total: int | None, unit: str, shown: bool = True) -> Iterator[Callable[[int], None]]:
    """Yields the function to call with each amount done."""
    from rich.console import Console
    from rich.live import Live
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    # A notebook's FORCE_COLOR would pass for a terminal, whose cursor codes it cannot show.
    console = Console(stderr=True, force_jupyter=False, force_terminal=sys.stderr.isatty())
    count = "{task.completed:,.0f} " + (f"of {total:,} " if total else "") + unit
    text = (TextColumn(pattern, markup=False) for pattern in ("{task.description}", count))
    bar = Progress(*text, BarColumn(), TimeRemainingColumn(), console=console)
    live = Live(bar, console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    task = bar.add_task(label, total=total)
    due = time.monotonic() + (_FIRST_SECONDS if console.is_terminal else _LOG_SECONDS)

    def advance(amount: int) -> None:
        nonlocal due
        bar.advance(task, amount)
        if not shown or time.monotonic() < due:
            return
        due = time.monotonic() + (_TERMINAL_SECONDS if console.is_terminal else _LOG_SECONDS)
        if console.is_terminal:
            live.start()
            live.refresh()
        else:
            console.print(bar)

    try:
        yield advance
    finally:
        live.stop()
