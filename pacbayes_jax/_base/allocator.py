"""Tunes glibc's allocator, so that a training step does not fault its pages in anew."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # These are glibc's names in `mallopt`.
_LARGEST_KEPT = 32 * 2**20  # Left to itself, glibc raises its threshold as far as this.
_LARGEST_SCRATCH = 256 * 2**20
_USERS_SETTINGS = {"GLIBC_TUNABLES", "MALLOC_MMAP_THRESHOLD_", "MALLOC_ARENA_MAX", "MALLOC_TRIM_THRESHOLD_"}
_DASKS_THRESHOLD = "65536"  # This is Dask's default, so any other value is the user's own choice.


def keep_freed_memory() -> None:
    """Undoes the MALLOC_TRIM_THRESHOLD_ with which Dask starts a worker.

    Under it, glibc hands every freed array back to the system, and each step faults its pages in anew.
    """
    if os.environ.get("MALLOC_TRIM_THRESHOLD_") == _DASKS_THRESHOLD and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT)
        mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_KEPT)


def keep_scratch_memory() -> None:
    """Makes glibc keep a training step's scratch memory for the next step, unless the user has tuned it.

    By default it hands a block of over 32 MB back to the system, and each step faults its pages in anew.
    This lasts as long as the process, so the library leaves it to the command.
    """
    if _USERS_SETTINGS.isdisjoint(os.environ) and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT)  # This stands where an older glibc refuses the next line.
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_SCRATCH)
        mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_SCRATCH)
        mallopt(_M_ARENA_MAX, 1)  # Only the first arena can keep a block of over 64 MB.
