"""The command keeps its compiled code from one run to the next. The library leaves that to its user.

The size is limited here and not by JAX, which would scan the cache at each write, and stop writing for good
after one that failed.
"""

import contextlib
import glob
import os
import re
import sys
import time
from pathlib import Path

from pacbayes_jax._base.paths import user_cache

_MOST_BYTES = 10**9
_PRUNING_SECONDS = 3600
_OFF = ("0", "f", "false", "n", "no", "off")  # As JAX reads them.
_CACHE_ERROR = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(.*?)'")


def keep_compiled_code() -> None:
    """Sets defaults for JAX's own variables, so JAX_ENABLE_COMPILATION_CACHE=false turns this off."""
    is_off = os.environ.get("JAX_ENABLE_COMPILATION_CACHE", "").lower() in _OFF
    # JAX reads the variables as it is imported. A program that has done so has made its own choice.
    if is_off or "jax" in sys.modules or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = user_cache() / "compiled"
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # What lies in it gets run.
    if os.access(folder, os.W_OK | os.X_OK):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        with contextlib.suppress(OSError, ValueError):  # Another command may be pruning too.
            _prune(folder, int(os.environ.pop("JAX_COMPILATION_CACHE_MAX_SIZE", _MOST_BYTES)))


def mends_cache(warning: str) -> bool:
    """Drops the entries that a warning is about, since JAX never replaces one that was cut short."""
    if found := _CACHE_ERROR.match(warning):
        for entry in (user_cache() / "compiled").glob(f"{glob.escape(found[2])}-*"):
            with contextlib.suppress(OSError):
                entry.unlink()
    return bool(found)


def _prune(folder: Path, most_bytes: int) -> None:
    """Keeps the entries that were used last. A negative limit is none, as in JAX."""
    stamp = folder / ".pruned"
    if most_bytes < 0 or (stamp.exists() and abs(time.time() - stamp.stat().st_mtime) < _PRUNING_SECONDS):
        return
    stamp.touch()
    entries = [(entry.stat(), entry) for entry in folder.glob("[!.]*")]
    for status, entry in sorted(entries, key=lambda pair: -max(pair[0].st_atime, pair[0].st_mtime)):
        if (most_bytes := most_bytes - status.st_size) < 0:
            entry.unlink()
