"""Where named data lives, and checked, resumable downloads into it."""

import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import platformdirs
from filelock import FileLock

from datamodules.errors import DataUnavailableError
from datamodules.storage.passes import progress
from datamodules.storage.stored import file_sha256

_TIMEOUT_SECONDS = (5.0, 20.0)  # for the connection, and for each block
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


def data_home() -> Path:
    """The folder that holds, or will receive, every named data set."""
    if chosen := os.environ.get("SEQREPRO_DATA"):
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_cache_path("seqrepro")


def offline() -> bool:
    return os.environ.get("SEQREPRO_OFFLINE", "").strip().lower() not in ("", "0", "false", "no", "off")


class Remote(NamedTuple):
    url: str
    check: str | Callable[[Path], object]  # the file's SHA-256 or MD5, or a test of its content

    def path_in(self, folder: Path) -> Path:
        return folder / self.url.rpartition("/")[2]

    def matches(self, path: Path) -> bool:
        if callable(self.check):
            return bool(self.check(path))
        if len(self.check) == 32:  # sacreBLEU lists its test sets, which are small, by MD5
            return hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest() == self.check
        return file_sha256(path) == self.check


def download_any(remotes: Iterable[Remote], folder: Path, mirror: str | None) -> Path:
    """The first of `remotes` that is in `folder`, or else that can be had. `mirror` replaces their hosts."""
    if mirror:
        remotes = [Remote(f"{mirror.rstrip('/')}/{r.path_in(folder).name}", r.check) for r in remotes]
    failures = []
    for remote in sorted(dict.fromkeys(remotes), key=lambda remote: not remote.path_in(folder).exists()):
        try:
            return download(remote, folder)
        except DataUnavailableError as error:
            failures.append(str(error))
    raise DataUnavailableError(" ".join(dict.fromkeys(failures)))


def download(remote: Remote, folder: Path, shown: bool = True) -> Path:
    """The file in `folder`, where it appears only whole and checked. One that is there is never replaced."""
    target = remote.path_in(folder)
    if target.is_file():
        if not remote.matches(target):
            raise DataUnavailableError(f"{target} is damaged, or is not the file of {remote.url}.")
        return target
    if offline():
        raise DataUnavailableError(f"{target} is missing, and SEQREPRO_OFFLINE forbids downloads.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / f".{target.name}.lock"):
            if not target.is_file():  # else another command fetched it while this one waited
                _fetch(remote, folder / f"{target.name}.part", shown).replace(target)
    except OSError as error:
        raise DataUnavailableError(f"Cannot write {target}: {error.strerror or error}.") from error
    return target


def _fetch(remote: Remote, partial: Path, shown: bool) -> Path:
    """Complete `partial`, reconnecting for as long as that gains ground."""
    import requests

    resumed, have = partial.exists(), _size(partial)
    while True:
        try:
            _get(remote.url, partial, shown)
            break
        except requests.RequestException as error:
            if _size(partial) <= have:
                fault = f"Cannot download {remote.url} ({type(error).__name__})."
                raise DataUnavailableError(f"{fault} Run again to resume it." if have else fault) from error
            have = _size(partial)
    if remote.matches(partial):
        return partial
    partial.unlink()
    if resumed:  # what was left behind may have been stale
        return _fetch(remote, partial, shown)
    raise DataUnavailableError(f"The download of {remote.url} is damaged or has changed, and was discarded.")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _get(url: str, partial: Path, shown: bool) -> None:
    import requests
    from requests.adapters import HTTPAdapter, Retry

    # Without a network the answer must come at once, so only a busy host is asked more than twice.
    retry = Retry(4, connect=1, read=1, backoff_factor=0.5, status_forcelist=_PASSING_STATUSES)
    retry.raise_on_status = retry.respect_retry_after_header = False
    have = _size(partial)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with requests.Session() as session:
        session.adapters = dict.fromkeys(session.adapters, HTTPAdapter(max_retries=retry))
        response = session.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS)
        if have and response.status_code == 416:  # nothing is left to send
            return
        if not response.ok:
            raise DataUnavailableError(f"{url} answered with HTTP status {response.status_code}.")
        response.raw.enforce_content_length = True  # urllib3 1 lets a reply that is cut short pass
        with (
            partial.open("ab" if response.status_code == 206 else "wb") as sink,
            progress(partial.stem, response.raw.length_remaining, "bytes", shown) as bar,
        ):
            for block in response.iter_content(1 << 14):
                bar.update(sink.write(block))
