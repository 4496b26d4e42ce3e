"""Finds files, unpacks them and turns their bytes into text."""

import contextlib
import io
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.paths import user_cache

MOST_BYTES = 2 * 10**9

_SUFFIXES = ("", ".gz", ".xz", ".bz2", ".zst")
_BLOCK_BYTES = 2**28  # Most files are one block, which is then never copied.
_FETCH_AGAIN = "Replace it with the original file, or delete it to have it downloaded."


def data_root(configured: str) -> Path:
    """Returns the data folder: `data.dir`, else $PACBAYES_DATA_DIR, else the user's cache."""
    chosen = configured or os.environ.get("PACBAYES_DATA_DIR")
    return Path(chosen).expanduser() if chosen else user_cache()


def kernel_cache(configured: str) -> Path:
    return Path(configured).expanduser() if configured else user_cache() / "kernels"


def feature_cache(configured: str) -> Path:
    return Path(configured).expanduser() if configured else user_cache() / "features"


def find(folder: Path, name: str) -> Path | None:
    """Looks for the file `name` in `folder`, with or without a packer's suffix."""
    candidates = (folder / (name + suffix) for suffix in _SUFFIXES)
    return next((path for path in candidates if os.path.isfile(path)), None)


def read_unpacked(path: Path, cure: str = _FETCH_AGAIN) -> bytes:
    """Reads a plain or packed file. `cure` says what to do about a damaged one."""
    from xopen import xopen

    try:
        refuse_large(path, path.stat().st_size)
        # Given no name, xopen goes by the content. Browsers often unpack a download and keep its suffix.
        packed = io.BytesIO(path.read_bytes())
    except OSError as error:
        raise unreadable(path, error) from error
    blocks: list[bytes] = []
    with naming_damage(path, cure), xopen(packed, "rb", threads=0) as file:
        while sum(map(len, blocks)) <= MOST_BYTES and (block := file.read(_BLOCK_BYTES)):
            blocks.append(block)
    refuse_large(path, sum(map(len, blocks)))
    return b"".join(blocks)


def in_utf8(path: Path, content: bytes) -> tuple[bytes, str]:
    """Recodes text, and returns what it was in: UTF-16 with its mark, or else UTF-8, or else Windows-1252."""
    import charset_normalizer

    # With no sample to judge by, the first encoding that fits every byte wins. Judging by how natural the
    # text looks would misread tables, which are seldom prose.
    match = charset_normalizer.from_bytes(
        content.removesuffix(b"\x1a"),  # The end-of-file mark of DOS.
        cp_isolation=["utf_16", "utf_8", "cp1252"],
        steps=1,
        chunk_size=0,
        preemptive_behaviour=False,
    ).best()
    if match is None or ("\0" in str(match) and not match.bom):
        raise InputError(
            f"{path} is not a text file in UTF-8, Windows-1252 or UTF-16 with its mark. Save it as CSV in "
            "UTF-8, or as Parquet, Excel or ARFF."
        )
    return unicodedata.normalize("NFC", str(match)).encode(), match.encoding  # An accent has two spellings.


def refuse_large(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{path} holds over {MOST_BYTES / 1e9:g} GB, the limit. Use a random sample of its rows."
        )


def unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot read {path}: {error.strerror}. Check its name and permissions.")


def damaged(path: Path, problem: str, cure: str = _FETCH_AGAIN) -> InputError:
    return InputError(f"{path} is truncated or damaged: {problem}. {cure}")


@contextlib.contextmanager
def naming_damage(path: Path, cure: str = _FETCH_AGAIN) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each packer's or format's library has its own kinds of error.
        raise damaged(path, str(error).strip().rstrip("."), cure) from error
