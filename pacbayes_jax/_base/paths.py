"""Paths as users give them."""

import os
import re
from pathlib import Path

from pacbayes_jax._base.errors import InputError


def local_path(given: str | os.PathLike[str], what: str) -> Path:
    """Refuses a URL, which would otherwise become a local folder with a name such as "gs:"."""
    if re.match(r"[A-Za-z][\w+.-]+:/", os.fspath(given)):
        raise InputError(
            f"{what} is {os.fspath(given)}, but must be a local path, not a URL. Mount the storage, or use a "
            "local folder and copy it."
        )
    return Path(given).expanduser()


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "pacbayes_jax").expanduser()
