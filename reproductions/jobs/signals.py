"""Signals only set a flag: the code that reads it stops at a point where stopping is safe."""

import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

from reproductions.jobs.failures import Interrupted

STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        numbers = ()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, old_handler in previous.items():
            signal.signal(number, signal.SIG_DFL if old_handler is None else old_handler)


@contextmanager
def holding_back_stops() -> Iterator[None]:
    """Threads and processes that start meanwhile go on holding them back."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


class StopRequest:
    def __init__(self) -> None:
        self.signal_number, self._time = 0, 0.0
        self.at_once = False  # set while there is nothing to save
        self.urgent = False

    def listening(self) -> AbstractContextManager[None]:
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        return handling(STOPS[:2] if under_nohup else STOPS, self._receive)

    def obey(self) -> None:
        if self.signal_number:
            raise Interrupted(self.signal_number)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if not self.signal_number:
            self.signal_number, self._time = number, time.monotonic()
        # Launchers forward one Ctrl-C several times within a moment; a person's second comes later.
        elif number == signal.SIGINT and time.monotonic() - self._time > 1:
            self.urgent = True
        if self.at_once:
            self.obey()
