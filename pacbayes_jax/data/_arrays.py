"""Turns the containers that people keep examples in, such as DataFrames, into NumPy arrays."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy
from PIL import Image

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.memory import require_memory


def column_names(x: Any) -> list[str] | None:
    """Returns the column names of a pandas, Polars or Arrow table, and None for anything else."""
    names = getattr(x, "column_names", getattr(x, "columns", None))
    return None if names is None else list(map(str, names))


def are_pictures(x: Any) -> bool:
    """Says whether this is a list, an array or a Series of paths or of Pillow's pictures."""
    is_listed = isinstance(x, list | tuple) or (getattr(x, "ndim", 0) == 1 and x.dtype == object)
    return is_listed and len(x) > 0 and isinstance(next(iter(x)), os.PathLike | Image.Image)


def are_texts(x: Any) -> bool:
    """Says whether this is a list, an array or a Series of strings, of which some may be missing."""
    is_listed = isinstance(x, list | tuple) or len(getattr(x, "shape", ())) == 1
    may_hold_text = getattr(getattr(x, "dtype", None), "kind", "O") in "OUT"
    return is_listed and may_hold_text and any(isinstance(each, str) for each in x)


def as_array(x: Any, source: str) -> np.ndarray:
    """Returns one dense array. The callers check its type and shape."""
    if isinstance(x, Mapping):
        raise InputError(f"The examples of {source} are a dictionary, but x must be one array here.")
    if scipy.sparse.issparse(x):
        require_memory(8 * x.shape[0] * x.shape[1], f"A dense copy of the sparse matrix in {source}")
        return x.toarray()
    try:
        array = np.asarray(x)
    except ValueError as error:
        raise InputError(
            f"The examples of {source} differ in shape, but x must be one array. Give several inputs to fit "
            "as a dictionary of arrays."
        ) from error
    if array.dtype == object and array.ndim == 2:
        return _numbers_in(array, column_names(x), source)
    return widened(array)


def widened(array: np.ndarray) -> np.ndarray:
    """Returns floats of fewer than 32 bits, such as bfloat16, as float32, which holds them exactly."""
    if array.dtype.isbuiltin == 1 and array.dtype != np.float16:
        return array
    import ml_dtypes  # Slow to import.

    try:
        return array.astype(np.float32) if ml_dtypes.finfo(array.dtype).bits < 32 else array
    except ValueError:
        return array


def network_inputs(x: np.ndarray, source: str) -> np.ndarray:
    """Returns finite examples as uint8, int32 or float32, which are the types that a network takes."""
    x = checked_numbers(x, source, allows_nan=False)
    if x.dtype.kind in "iu" and x.dtype != np.uint8:
        if np.any(x != x.astype(np.int32)):
            raise InputError(
                f"The examples of {source} hold integers beyond 32 bits. Convert them to floats."
            )
        return x.astype(np.int32)
    return x if x.dtype == np.uint8 else x.astype(np.float32)


def checked_numbers(x: np.ndarray, source: str, allows_nan: bool) -> np.ndarray:
    """Returns `x` with at least two axes, unless it holds something that float32 cannot."""
    if x.dtype.kind not in "biuf" or not x.size or x.ndim < 1:
        raise InputError(f"The examples of {source} have type {x.dtype} and shape {x.shape}. Give numbers.")
    x = x[:, None] if x.ndim == 1 else x
    if x.dtype.kind == "f":
        is_bad = np.abs(x) > np.finfo(np.float32).max
        if not allows_nan:
            is_bad |= np.isnan(x)
        if is_bad.any():
            row, *within = np.argwhere(is_bad)[0].tolist()
            raise InputError(f"Row {row} of {source} is infinite or NaN at {within}. Replace that value.")
    return x


def _numbers_in(cells: np.ndarray, names: Sequence[str] | None, source: str) -> np.ndarray:
    """Converts Python objects to floats. A table arrives as such if its columns differ in type."""
    numbers = np.empty(cells.shape)
    for index, column in enumerate(cells.T):
        try:
            numbers[:, index] = column
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Column {names[index] if names else index!r} of {source} holds text or missing values. Give "
                "numbers. Only a DataFrame that is given to fit, or a table's file, is encoded."
            ) from error
    return numbers
