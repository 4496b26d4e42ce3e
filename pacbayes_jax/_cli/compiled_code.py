"""The command keeps its compiled code from one run to the next. The library leaves that to its user."""

import contextlib
import os
import sys

from pacbayes_jax._base.paths import user_cache

_MOST_BYTES = 10**9
_OFF = ("0", "f", "false", "n", "no", "off")  # As JAX reads them.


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
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_BYTES))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
