"""How a failure crosses from a worker, or from another node, to the caller of `run_jobs`."""

import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datamodules.errors import DataError, DataUnavailableError
from reproductions.errors import RunError, UsageError, is_out_of_memory
from reproductions.jobs.disk import RESUME_HINT, causes, lack_of_room

_EXPECTED = (DataUnavailableError, DataError, UsageError, RunError)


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


# What a job's process sends back. It is None from a rank, or a node, that is not the first.
Answer = dict[str, Any] | Failure | None


def failure_of_exception(error: BaseException, label: str, log: Path) -> Failure:
    if isinstance(error, Interrupted):
        return Failure("interrupted", signal_number=error.signal_number)
    for kind in _EXPECTED:
        if isinstance(error, kind):
            return Failure(kind.__name__, str(error))
    if isinstance(error, SystemExit):
        culprit = f"Its code, or a plugin's, called sys.exit({error.code!r})"
        return Failure("RunError", f"'{label}' did not finish. {culprit}. The details are in {log}")
    if any("shared memory" in str(cause).lower() for cause in causes(error)):  # it reads like a full disk
        advice = "Enlarge /dev/shm, or set training.loader_workers to 0."
        return Failure("RunError", f"'{label}' ran out of shared memory. {advice} {RESUME_HINT}")
    if message := lack_of_room(error, log.parent):
        return Failure("RunError", message)
    if any(is_out_of_memory(cause) for cause in causes(error)):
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
