"""Signals only set a flag: the code that reads it stops at a point where stopping is safe."""

import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

Handler = Callable[[int, FrameType | None], None]


@contextmanager
def handling(numbers: Iterable[int], handler: Handler) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        numbers = ()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, old_handler in previous.items():
            signal.signal(number, signal.SIG_DFL if old_handler is None else old_handler)


class StopRequest:
    def __init__(self) -> None:
        self.signal_number = 0
        self.urgent = False
        self._time = 0.0

    def listening(self) -> AbstractContextManager[None]:
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            numbers.append(signal.SIGHUP)
        return handling(numbers, self.receive)

    def receive(self, number: int, frame: FrameType | None = None) -> None:
        if not self.signal_number:
            self.signal_number, self._time = number, time.monotonic()
        # Launchers forward one Ctrl-C several times within a moment; a person's second comes later.
        elif number == signal.SIGINT and time.monotonic() - self._time > 1:
            self.urgent = True
