"""From `data.name` to a data set."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data import _array_files as array_files
from pacbayes_jax.data._catalogue import cifar10, idx, uci
from pacbayes_jax.data._dataset import Dataset, Labelled
from pacbayes_jax.data._reading import Reading
from pacbayes_jax.data._tables import user_table


def load(name: str, root: Path) -> Dataset:
    if name.startswith("tfds/"):
        from pacbayes_jax.data._catalogue.prepared_tfds import read_prepared  # Slow to import.

        return read_prepared(name.removeprefix("tfds/"), root)
    if name == "table":
        raise InputError("data.path is missing. Name your table or .npz file with --config.data.path=FILE.")
    if name == "images":
        raise InputError("data.path is missing. Name your folder of pictures with --config.data.path=FOLDER.")
    if name not in _READERS:
        raise InputError(f"Unknown data.name {name!r}. Valid names: {', '.join(_READERS)}, tfds/<name>.")
    return _READERS[name](root)


def load_file(path: Path, reading: Reading) -> Dataset:
    return (array_files.read_npz if array_files.holds_arrays(path) else user_table.read_table)(path, reading)


def _read_digits(root: Path) -> Dataset:
    from sklearn.datasets import load_digits  # Slow to import.

    digits = load_digits()
    images = (digits.images[..., None] / 16).astype(np.float32)
    return Dataset(Labelled(images, digits.target.astype(np.int32)), test=None, classes=10)


_READERS: dict[str, Callable[[Path], Dataset]] = {
    "digits": _read_digits,
    "mnist": idx.read_mnist,
    "fashion_mnist": idx.read_fashion_mnist,
    "cifar10": cifar10.read_cifar10,
    **{f"uci/{name}": functools.partial(uci.read_uci, name) for name in uci.LAYOUTS},
}
