"""Finds and reads a data set's original files, packed or unpacked."""

import bz2
import gzip
import lzma
import os
import zlib
from collections.abc import Callable
from pathlib import Path

from pacbayes_jax._errors import InputError

_SUFFIXES = ("", ".gz", ".xz", ".bz2")
# By content, not by name: browsers often unpack a download and keep its suffix.
_UNPACKERS: dict[bytes, Callable[[bytes], bytes]] = {
    b"\x1f\x8b\x08": gzip.decompress,
    b"\xfd7zXZ\x00": lzma.decompress,
    b"BZh": bz2.decompress,
}


def data_root(configured: str) -> Path:
    """`data.dir`, else $PACBAYES_DATA_DIR, else the user's cache."""
    chosen = configured or os.environ.get("PACBAYES_DATA_DIR")
    return Path(chosen).expanduser() if chosen else user_cache()


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "pacbayes_jax").expanduser()


def find(folder: Path, name: str) -> Path | None:
    """The file `name` in `folder`, with or without a packer's suffix."""
    candidates = (folder / (name + suffix) for suffix in _SUFFIXES)
    return next((path for path in candidates if os.path.isfile(path)), None)


def read_unpacked(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    unpack = next((unpack for magic, unpack in _UNPACKERS.items() if content.startswith(magic)), bytes)
    try:
        return unpack(content)
    except (EOFError, OSError, ValueError, lzma.LZMAError, zlib.error) as error:
        raise damaged(path, str(error)) from error


def damaged(path: Path, problem: str) -> InputError:
    return InputError(
        f"{path} is truncated or damaged: {problem}. Replace it with the original file, "
        "or delete it to have it downloaded."
    )
