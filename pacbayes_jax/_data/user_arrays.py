"""A user's arrays, in memory or in a .npz file, as a data set."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from pacbayes_jax._data import numerals, user_table
from pacbayes_jax._data.dataset import Cells, Dataset, Labelled, Table
from pacbayes_jax._data.delimited import refuse_large
from pacbayes_jax._data.labels import classes_of
from pacbayes_jax._errors import InputError


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Never unpickles. A .npy file's one array is called x."""
    try:
        refuse_large(path, path.stat().st_size)
        if not zipfile.is_zipfile(path):
            return {"x": np.load(path, allow_pickle=False)}
        with np.load(path, allow_pickle=False) as archive:
            refuse_large(path, sum(member.file_size for member in archive.zip.infolist()))
            return {name: np.asarray(archive[name]) for name in archive}
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot read {path}: {str(error).split('. ')[0]}. Save arrays of numbers or text with "
            "numpy.savez."
        ) from error


def read_npz(path: Path, reading: user_table.Reading) -> Dataset:
    """One array of examples and one of labels, or one array for each column."""
    arrays = read_arrays(path)
    reading, names = reading._replace(label=reading.label or "y"), list(arrays)
    label = names[user_table.position(reading.label, names, "data.label")]
    if reading.encode and (cells := as_columns(path, arrays)):
        return user_table.labelled(path, cells, reading, ())
    ignored = [
        names[user_table.position(word, names, "data.ignore")]
        for word in user_table.words(reading.ignore, names)
    ]
    others = [name for name in names if name != label and name not in ignored]
    if len(others) != 1 or reading.categorical:
        raise InputError(
            f"Beside the labels, {path} must hold one array of examples, or one array for each column (which "
            f"data.categorical needs). It holds: {', '.join(others) or 'nothing'}. List any spare one in "
            "data.ignore."
        )
    return from_arrays(arrays[others[0]], arrays[label], str(path), reading.encode)


def as_columns(path: Path, arrays: dict[str, np.ndarray]) -> Cells | None:
    shapes = {array.shape for array in arrays.values()}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 1:
        return None
    texts = np.stack([numerals.as_text(array) for array in arrays.values()], axis=1)
    return Cells(texts, tuple(arrays), np.arange(shape[0]), str(path), unit="Row")


def from_arrays(x: Any, y: Any, source: str, encode: bool) -> Dataset:
    """With `encode`, rows of numbers are a table. Anything else goes to the network as it is."""
    x, y = np.asarray(x), np.asarray(y)
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if y.ndim != 1 or x.ndim < 1 or len(x) != len(y):
        raise InputError(
            f"The examples of {source} have shape {x.shape} and the labels {y.shape}. "
            "Give one label for each example, not a one-hot row."
        )
    user_table.refuse_few(source, len(y))
    labels, names = classes_of(
        numerals.as_text(y), f"The label of {source}", lambda row: f"Row {row} of {source}"
    )
    return Dataset(
        Labelled(examples_from(x, source, encode), labels), None, len(names), (), names, is_users=True
    )


def examples_from(x: np.ndarray, source: str, encode: bool) -> np.ndarray | Table:
    if x.dtype.kind not in "biuf" or not x.size or x.ndim < 1:
        raise InputError(f"The examples of {source} have type {x.dtype} and shape {x.shape}. Give numbers.")
    x = x[:, None] if x.ndim == 1 else x
    is_table = encode and x.ndim == 2
    is_bad = np.abs(x) > np.finfo(np.float32).max if x.dtype.kind == "f" else np.zeros(1, bool)
    if x.dtype.kind == "f" and not is_table:  # In a table, NaN is a missing value.
        is_bad |= np.isnan(x)
    if is_bad.any():
        row, *within = np.argwhere(is_bad)[0].tolist()
        raise InputError(f"Row {row} of {source} is infinite or NaN at {within}. Replace that value.")
    if is_table:
        return Table(x.astype(np.float64), np.empty((len(x), 0), str))
    if x.dtype.kind in "iu" and x.dtype != np.uint8:
        if np.any(x != x.astype(np.int32)):
            raise InputError(
                f"The examples of {source} hold integers beyond 32 bits. Convert them to floats."
            )
        return x.astype(np.int32)
    return x if x.dtype == np.uint8 else x.astype(np.float32)
