"""Keeps rows of kernels and features on disk, by their content. docs/guides/kernels.md gives the format."""

import contextlib
import hashlib
import json
import logging
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from pacbayes_jax._base.atomic import atomic_write
from pacbayes_jax._base.errors import RunError

_log = logging.getLogger(__name__)

FORMAT = 1


class Strip(NamedTuple):
    """The rows for a range of examples. Each depends on no later example, so any prefix is reusable."""

    rows: slice
    values: np.ndarray


def example_digests(x: np.ndarray) -> np.ndarray:
    """Returns a hash of each example, as bytes of shape (examples, 16)."""
    header = f"{x.dtype.str}{x.shape[1:]}".encode()
    digests = b"".join(hashlib.sha256(header + example.tobytes()).digest()[:16] for example in x)
    return np.frombuffer(digests, np.uint8).reshape(len(x), 16)


def short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def strips(
    root: Path | None,
    key: Mapping[str, Any],
    examples: np.ndarray,
    height: int,
    compute: Callable[[slice], np.ndarray],
    is_current: Callable[[slice, np.ndarray], bool] = lambda rows, stored: True,
) -> Iterator[Strip]:
    """Yields strips for all the examples, given as digests, and computes those that `root` lacks.

    A stored strip is also computed again unless `is_current` accepts it. With no `root`, nothing is stored.
    """
    with contextlib.nullcontext() if root is None else _opened(root, key, examples) as folder:
        start = 0
        while start < len(examples):
            strip = _longest_stored(folder, examples, start) if folder else None
            if strip is None or not is_current(*strip):
                rows = slice(start, min(start + height, len(examples)))
                strip = Strip(rows, compute(rows))
                if folder:
                    _store(folder, examples, strip)
            yield strip
            start = strip.rows.stop


@contextlib.contextmanager
def _opened(root: Path, key: Mapping[str, Any], examples: np.ndarray) -> Iterator[Path]:
    """Waits for any process that works on the same key and examples, and so gets to reuse its work."""
    about = json.dumps({"format": FORMAT, **key}, sort_keys=True).encode()
    folder = root / short_hash(about)
    with contextlib.ExitStack() as stack:
        with _explaining_write_errors(root):
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(
                filelock.FileLock(folder / f".{_stem(examples, 0)}.lock", fallback_to_soft=False)
            )
            if not (folder / "key.json").exists():
                (folder / "key.json").write_bytes(about)  # Only for people to read.
        yield folder


def _stem(examples: np.ndarray, start: int) -> str:
    return f"{start}-{short_hash(examples[: start + 1].tobytes())}"


def _store(folder: Path, examples: np.ndarray, strip: Strip) -> None:
    covered = examples[: strip.rows.stop]
    name = f"{_stem(examples, strip.rows.start)}-{short_hash(covered.tobytes())}.npz"
    with _explaining_write_errors(folder.parent), atomic_write(folder / name) as file:
        np.savez(file, allow_pickle=False, examples=covered, values=strip.values)


def _longest_stored(folder: Path, examples: np.ndarray, start: int) -> Strip | None:
    best = None
    for path in sorted(folder.glob(f"{_stem(examples, start)}-*.npz")):
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                stored = arrays["examples"][: len(examples)]
                stop = len(stored)
                if stop > (best.rows.stop if best else start) and np.array_equal(stored, examples[:stop]):
                    best = Strip(slice(start, stop), arrays["values"][: stop - start])
        except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
            _log.warning("Computing %s again, since it is damaged: %s", path, error)
    return best


@contextlib.contextmanager
def _explaining_write_errors(root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot write to the kernel cache {root}: {error}. Free some space there, or set "
            "runtime.kernel_cache. The same command then resumes."
        ) from error
