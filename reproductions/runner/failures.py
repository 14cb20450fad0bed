"""How a failure crosses from a worker, or from another node, to the caller of `run_jobs`."""

import errno
import shutil
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from datamodules.errors import DataError, DataUnavailableError
from reproductions.errors import RunError, UsageError

RESUME_HINT = "Finished work is kept: run the same command again to continue."

_EXPECTED = (DataUnavailableError, DataError, UsageError, RunError)
_FULL_DISK_WORDS = ("no space left on device", "disk quota exceeded")
_NO_MEMORY_WORDS = ("out of memory", "can't allocate memory", "cannot allocate memory", "bad_alloc")


class Interrupted(BaseException):
    """A signal stopped the work. Like KeyboardInterrupt, it passes `except Exception`."""

    def __init__(self, signal_number: int = signal.SIGINT) -> None:
        super().__init__(f"Stopped by {signal.Signals(signal_number).name}. {RESUME_HINT}")
        self.signal_number = int(signal_number)
        self.status = 128 + self.signal_number


@dataclass(frozen=True)
class Failure:
    kind: str  # the name of an expected error, "interrupted", "killed" or "unexpected"
    message: str = ""
    signal_number: int = 0

    def to_exception(self) -> BaseException:
        if self.kind == "interrupted":
            return Interrupted(self.signal_number)
        return {kind.__name__: kind for kind in _EXPECTED}.get(self.kind, RunError)(self.message)


def failure_of_exception(error: BaseException, label: str, log: Path) -> Failure:
    if isinstance(error, Interrupted):
        return Failure("interrupted", signal_number=error.signal_number)
    for kind in _EXPECTED:
        if isinstance(error, kind):
            return Failure(kind.__name__, str(error))
    if any(_mentions(cause, ("shared memory",)) for cause in _causes(error)):  # reads like a full disk
        advice = "Enlarge /dev/shm, or set training.loader_workers to 0."
        return Failure("RunError", f"'{label}' ran out of shared memory. {advice} {RESUME_HINT}")
    if is_full_disk(error, log.parent):
        return Failure("RunError", full_disk_message(log.parent))
    if any(isinstance(cause, MemoryError) or _mentions(cause, _NO_MEMORY_WORDS) for cause in _causes(error)):
        advice = "Use fewer --jobs, more gradient accumulation or a smaller model."
        return Failure("RunError", f"'{label}' ran out of memory. {advice} {RESUME_HINT}")
    summary = ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])[:300]
    return Failure("unexpected", f"'{label}' failed ({summary}). The details are in {log}")


def failure_of_exit(code: int, label: str, log: Path) -> Failure:
    """Why a worker ended without a word; `code` is negative for a signal."""
    if -code in (signal.SIGTERM, signal.SIGINT):
        return Failure("interrupted", signal_number=-code)
    if code == 255:  # multiprocessing's word for a lost fork server
        return Failure("killed", f"The process that starts the workers was killed. {RESUME_HINT}")
    if -code == signal.SIGKILL:
        cause = "by someone or because memory ran out (if so, use fewer --jobs or a smaller model)"
        return Failure("killed", f"'{label}' was killed, {cause}. {RESUME_HINT}")
    how = f"crashed ({signal.strsignal(-code)})" if code < 0 else f"exited early with status {code}"
    return Failure("killed", f"'{label}' {how}. The details are in {log}")


def is_full_disk(error: BaseException, folder: Path) -> bool:
    for cause in _causes(error):
        if getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            return True
        if _mentions(cause, _FULL_DISK_WORDS):
            return True
    # Some native writers report only that a write failed.
    return folder.is_dir() and shutil.disk_usage(folder).free < 2**16


def full_disk_message(folder: Path) -> str:
    return f"The disk is full: there is no space left to write in {folder}. Free some. {RESUME_HINT}"


def _mentions(error: BaseException, phrases: tuple[str, ...]) -> bool:
    return any(phrase in str(error).lower() for phrase in phrases)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
