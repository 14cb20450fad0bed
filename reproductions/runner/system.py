"""The few calls that Python's standard library lacks."""

import ctypes
import platform
import signal
import sys

_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def die_with_parent(enabled: bool) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL if enabled else 0))


def keep_freed_memory() -> None:
    """By default glibc returns large temporaries to the kernel, so each step faults their pages in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        # Older versions refuse more than 32 MiB. Still larger blocks are left to mmap, which never fragments.
        if not mallopt(_M_MMAP_THRESHOLD, 2**27):
            mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**30)
