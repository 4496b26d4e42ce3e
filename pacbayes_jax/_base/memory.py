"""How much memory this process may use."""

import contextlib
import os
from pathlib import Path

from pacbayes_jax._base.errors import InputError

_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def machine_bytes() -> int:
    """Returns the physical memory, or a container's limit if that is lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _LIMIT_FILES:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def require_memory(needed: float, what: str, cure: str = "Make it smaller") -> None:
    """Refuses a job before it starts, since a process that is swapping does not even answer Ctrl-C."""
    if needed > machine_bytes():
        raise InputError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and this machine has "
            f"{machine_bytes() / 1e9:.1f} GB. {cure}, or use a larger machine."
        )
