"""How much memory this process may use."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from pacbayes_jax._base.errors import InputError

_OWN_GROUPS, _ALL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def machine_bytes() -> int:
    """Returns the physical memory, or the limit of a container or a Slurm job if that is lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), _slurm_bytes()]
    for path in _limit_files():
        with contextlib.suppress(OSError, ValueError):  # A group with no limit has no file, or says "max".
            limits.append(int(path.read_text()))
    return min(filter(None, limits))


def _limit_files() -> Iterator[Path]:
    """A process is bound by the limit of its own control group, and of every group around that."""
    lines = _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            if not controllers:
                yield _ALL_GROUPS / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield _ALL_GROUPS / "memory" / folder / "memory.limit_in_bytes"


def _slurm_bytes() -> int:
    """Some clusters enforce a job's memory without control groups. 0 means that there is no limit."""
    per_node, per_cpu, cpus = (
        int(text) if (text := os.environ.get(f"SLURM_{name}", "")).isdecimal() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    return 2**20 * (per_node or per_cpu * cpus)


def require_memory(needed: float, what: str, cure: str = "Make it smaller") -> None:
    """Refuses a job before it starts, since a process that is swapping does not even answer Ctrl-C."""
    if needed > machine_bytes():
        raise InputError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and this machine has "
            f"{machine_bytes() / 1e9:.1f} GB. {cure}, or use a larger machine."
        )
