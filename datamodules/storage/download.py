"""Where named data lives, and checked, resumable downloads into it."""

import hashlib
import os
import queue
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import platformdirs

from datamodules.errors import DataUnavailableError
from datamodules.storage.checksums import file_sha256
from datamodules.storage.progress import progress

if TYPE_CHECKING:
    import requests

CONNECT_SECONDS = 5.0
_PATIENCE = (1, 2, 4)  # how many times that long each request is waited for, before another is sent
_STALL_SECONDS = 60.0
_ATTEMPTS_WITHOUT_PROGRESS = 3
_RETRIES = 4
_BACKOFF_SECONDS = 0.5  # the waits are 0, 1, 2 and 4 seconds
_LONGEST_RETRY_AFTER = 10.0
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


def data_home() -> Path:
    """The folder that holds, or will receive, every named data set."""
    if chosen := os.environ.get("SEQREPRO_DATA"):
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_cache_path("seqrepro")


def offline() -> bool:
    return os.environ.get("SEQREPRO_OFFLINE", "").strip().lower() not in ("", "0", "false", "no", "off")


def download(
    url: str,
    target: str | Path,
    checksum: str | None = None,
    size: int | None = None,
    *,
    connect_seconds: float = CONNECT_SECONDS,
    shown: bool = True,
) -> Path:
    """Fetch `url` unless `target` already passes the checks. `target` appears only whole and checked."""
    target = Path(target)
    if target.is_file() and _fault(target, checksum, size) is None:
        return target
    if offline():
        state = _fault(target, checksum, size) if target.is_file() else "is missing"
        raise DataUnavailableError(f"{target} {state}, and SEQREPRO_OFFLINE forbids downloads.")

    from filelock import FileLock

    partial = target.with_name(target.name + ".part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_name(f".{target.name}.lock")):
            if target.is_file() and _fault(target, checksum, size) is None:
                return target  # another command fetched it while this one waited
            resumed = partial.exists()
            _fetch(url, partial, size, connect_seconds, shown)
            if resumed and _fault(partial, checksum, size):  # what was left behind may have been stale
                partial.unlink()
                _fetch(url, partial, size, connect_seconds, shown)
            if fault := _fault(partial, checksum, size):
                partial.unlink()
                raise DataUnavailableError(f"The download of {url} {fault}, so it was discarded.")
            partial.replace(target)
    except OSError as error:
        raise DataUnavailableError(f"Cannot write {target}: {error.strerror or error}.") from error
    return target


def connect(
    url: str, headers: dict[str, str] | None = None, seconds: float = CONNECT_SECONDS
) -> "requests.Response":
    """Begin a streamed GET, with retries. A host that gives no sign within `seconds` is asked again.

    The request runs in a thread because no time-out covers a name look-up that hangs.
    """
    import requests
    from urllib3.exceptions import InvalidHeader
    from urllib3.util import Retry

    outcome: queue.SimpleQueue[Any] = queue.SimpleQueue()
    settled = threading.Event()

    class CappedRetry(Retry):
        def parse_retry_after(self, retry_after: str) -> float:
            with suppress(InvalidHeader):
                return min(super().parse_retry_after(retry_after), _LONGEST_RETRY_AFTER)
            return 0

        def sleep(self, response: Any = None) -> None:
            if settled.is_set():
                raise ConnectionAbortedError("Another request was answered, or all were given up.")
            outcome.put(None)  # a sign of life
            super().sleep(response)

    def ask() -> None:
        retry = CappedRetry(
            total=_RETRIES,
            connect=1,  # without a network, the answer must come at once
            backoff_factor=_BACKOFF_SECONDS,
            status_forcelist=_PASSING_STATUSES,
            raise_on_status=False,
        )
        with requests.Session() as session:
            for scheme in ("http://", "https://"):
                session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
            try:
                outcome.put(session.get(url, headers=headers, stream=True, timeout=_STALL_SECONDS))
            except Exception as error:  # whatever it is, the waiting thread must hear of it
                outcome.put(error)

    host = urlsplit(url).hostname or url
    for multiple in _PATIENCE:
        threading.Thread(target=ask, daemon=True).start()
        with suppress(queue.Empty):
            answer = outcome.get(timeout=multiple * seconds)  # a late answer to an earlier request serves too
            break
    else:
        settled.set()
        raise DataUnavailableError(f"{host} did not answer within {sum(_PATIENCE) * seconds:g} seconds.")
    while answer is None:
        answer = outcome.get()
    settled.set()
    if isinstance(answer, Exception):
        raise DataUnavailableError(f"Cannot reach {host} ({type(answer).__name__}).") from answer
    return answer


def _fault(path: Path, checksum: str | None, size: int | None) -> str | None:
    if size is not None and path.stat().st_size != size:
        return f"has {path.stat().st_size:,} bytes instead of {size:,}"
    if checksum is None:
        return None
    if len(checksum) == 32:  # sacreBLEU lists its test sets, which are small, by MD5
        found = hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()
    else:
        found = file_sha256(path)
    return None if found == checksum else "has the wrong checksum"


def _fetch(url: str, partial: Path, size: int | None, seconds: float, shown: bool) -> None:
    """Continue `partial` to the end of the file, reconnecting for as long as that gains ground."""
    import requests

    furthest, fruitless = 0, 0
    while True:
        try:
            return _continue(url, partial, size, seconds, shown)
        except requests.RequestException as error:
            reached = partial.stat().st_size if partial.exists() else 0
            fruitless = 0 if reached > furthest else fruitless + 1
            furthest = max(furthest, reached)
            if fruitless >= _ATTEMPTS_WITHOUT_PROGRESS:
                raise DataUnavailableError(
                    f"The download of {url} keeps breaking off at {reached:,} bytes. Run again to resume it."
                ) from error


def _continue(url: str, partial: Path, size: int | None, seconds: float, shown: bool) -> None:
    import requests

    have = partial.stat().st_size if partial.exists() else 0
    if partial.exists() and have == size:
        return
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with connect(url, headers, seconds) as response:
        continues = response.headers.get("Content-Range", "").startswith(f"bytes {have}-")
        if have and (response.status_code == 416 or (response.status_code == 206 and not continues)):
            partial.unlink()
            return _continue(url, partial, size, seconds, shown)
        if response.status_code not in (200, 206):
            raise DataUnavailableError(f"{url} answered with HTTP status {response.status_code}.")
        have = have if continues else 0
        length = response.headers.get("Content-Length", "")
        promised = have + int(length) if length.isdecimal() else None
        with (
            partial.open("ab" if have else "wb") as sink,
            progress(partial.stem, size or promised, "bytes", shown) as advance,
        ):
            advance(have)
            for block in response.iter_content(1 << 14):
                sink.write(block)
                advance(len(block))
                if size is not None and sink.tell() > size:
                    return  # the size check rejects it, without the disk filling first
            if promised is not None and sink.tell() < promised:  # urllib3 before 2.0 lets this pass
                raise requests.ConnectionError("the reply was cut short")
