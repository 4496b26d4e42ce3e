"""How much memory a bound takes, and whether the machine has it."""

import contextlib
import os
from pathlib import Path

from pacbayes_jax._errors import InputError

_LIBRARIES_BYTES = 750e6  # With compiled code, the data set as it was read, and tiles.
_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def peak_bytes(m: int, test_size: int, example_size: int, particles: int) -> int:
    """The kernel and one matrix to factorise, the test columns, the particles twice, and the examples."""
    numbers = 2 * m * m + m * test_size + 2 * particles * m + (m + test_size) * example_size
    return int(8 * numbers + _LIBRARIES_BYTES)


def machine_bytes() -> int:
    """Physical memory, or a container's limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _LIMIT_FILES:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def require(needed: int, m: int) -> None:
    if needed > machine_bytes():
        raise InputError(
            f"The bound for {m:,} examples needs about {needed / 1e9:.1f} GB of memory, and this machine has "
            f"{machine_bytes() / 1e9:.1f} GB. Use fewer examples or particles, or a larger machine."
        )
