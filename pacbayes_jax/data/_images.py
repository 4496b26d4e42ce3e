"""The shipped image sets as plain arrays."""

import os

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data import _catalogue, _files

_NAMES = ("mnist", "fashion_mnist", "cifar10")

Pair = tuple[np.ndarray, np.ndarray]


def load(name: str, dir: str | os.PathLike[str] = "") -> tuple[Pair, Pair]:
    """Reads an image data set, and downloads it first if its files are missing.

    Args:
        name: One of "mnist", "fashion_mnist" and "cifar10".
        dir: The data folder. Empty means `$PACBAYES_DATA_DIR`, and then the user's cache.

    Returns:
        The pairs `(x, y)` for training and for testing, in the files' own order, so shuffle them before you
        split them. `x` is uint8, of shape (examples, height, width, channels), and `y` holds class numbers.

    Raises:
        ValueError: The name is unknown, or the files are damaged or cannot be had.
    """
    if name not in _NAMES:
        raise InputError(f"There is no image set {name!r}. The names are: {', '.join(_NAMES)}.")
    dataset = _catalogue.load(name, _files.data_root(os.fspath(dir)))
    assert dataset.test
    return (dataset.train.x, dataset.train.y), (dataset.test.x, dataset.test.y)
