"""Tells a full disk, or a limit on the size of files, from the other reasons for which a write fails."""

import errno
import os
import shutil
from pathlib import Path

RESUME_HINT = "Finished work is kept: run the same command again to continue."


def lack_of_room(error: BaseException, folder: Path) -> str | None:
    """The message for an error in writing to `folder`, if that is what it comes to."""
    if _comes_from(error, errno.EFBIG):
        return (
            f"A file in {folder} grew larger than this system allows. Raise the limit that `ulimit -f` "
            f"shows, or choose an --out on a file system that holds large files. {RESUME_HINT}"
        )
    # Some native writers report only that a write failed.
    nothing_free = folder.is_dir() and shutil.disk_usage(folder).free < 2**16
    if nothing_free or _comes_from(error, errno.ENOSPC) or _comes_from(error, errno.EDQUOT):
        return f"The disk is full: there is no space left to write in {folder}. Free some. {RESUME_HINT}"
    return None


def causes(error: BaseException | None) -> list[BaseException]:
    """The error, and those that led to it. torch.save hides an OSError behind "unexpected pos"."""
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def _comes_from(error: BaseException, number: int) -> bool:
    """Libraries in C++ and Rust pass on only the system's words for an error, and not its number."""
    words = os.strerror(number).lower()
    return any(getattr(cause, "errno", 0) == number or words in str(cause).lower() for cause in causes(error))
