"""Turns the containers that people keep examples in, such as DataFrames, into NumPy arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from scipy import sparse

from pacbayes_jax._base.errors import InputError, warn
from pacbayes_jax._base.memory import require_memory
from pacbayes_jax.data._tables.cells import required_columns

_FAR_LARGER = 20  # Times the largest value that the run saw. Unscaled pixels are 255 times.


def column_names(x: Any) -> list[str] | None:
    """Returns the column names of a pandas, Polars or Arrow table, and None for anything else."""
    names = getattr(x, "column_names", getattr(x, "columns", None))
    return None if names is None else list(map(str, names))


def with_columns(x: Any, wanted: Sequence[str] | None, source: str) -> Any:
    """Picks a table's columns by name. If either side has no names, they count by position."""
    names = column_names(x)
    if wanted is None or names is None or names == list(wanted):
        return x
    chosen = required_columns(wanted, names, source)
    return x.iloc[:, chosen] if hasattr(x, "iloc") else x.select([names[index] for index in chosen])


def cut_column(x: Any, place: int) -> tuple[Any, Any]:
    """Returns a pandas, Polars or Arrow table without one of its columns, and that column."""
    names = column_names(x) or []
    kept = [index for index in range(len(names)) if index != place]
    if hasattr(x, "iloc"):
        return x.iloc[:, kept], x.iloc[:, place]
    return x.select([names[index] for index in kept]), x[names[place]]


def as_array(x: Any, source: str) -> np.ndarray:
    """Returns one dense array. The callers check its type and shape."""
    if sparse.issparse(x):
        require_memory(8 * x.shape[0] * x.shape[1], f"A dense copy of the sparse matrix in {source}")
        return x.toarray()
    several = "x must be one array. Join several inputs into one, and let the model take it apart."
    if isinstance(x, Mapping):
        raise InputError(f"The examples of {source} are a dictionary, but {several}")
    try:
        array = np.asarray(x)
    except ValueError as error:
        raise InputError(f"The examples of {source} differ in shape, but {several}") from error
    if array.dtype == object and array.ndim == 2:
        return _numbers_in(array, column_names(x), source)
    return widened(array)


def widened(array: np.ndarray) -> np.ndarray:
    """Returns floats of fewer than 32 bits, such as bfloat16, as float32, which holds them exactly."""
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


def like_inputs(x: Any, inputs: Mapping[str, Any], source: str) -> np.ndarray:
    """Returns `x` with the columns, shape and type that `inputs` records of a run's examples."""
    x = as_array(with_columns(x, inputs.get("names"), source), source)
    shape, kind = tuple(inputs["shape"]), np.dtype(inputs["type"])
    if x.ndim and [size for size in x.shape[1:] if size != 1] == [size for size in shape if size != 1]:
        x = x.reshape(len(x), *shape)
    if x.shape[1:] != shape:
        raise InputError(f"{source} has shape {x.shape}, but must hold a batch of examples of shape {shape}.")
    checked, largest = network_inputs(x, source), inputs.get("largest")
    if kind == np.uint8:
        return checked if x.dtype == np.uint8 else _like_bytes(x, largest, source)
    if kind == np.int32:
        if np.any(x % 1) or np.abs(x).max() >= 2**31:
            raise InputError(f"{source} must hold whole numbers of 32 bits, as the run's examples did.")
        return x.astype(kind)
    if x.dtype == np.uint8:
        raise InputError(f"{source} holds bytes, but the run had floats. Scale them as its examples were.")
    if largest and np.median(np.abs(checked).reshape(len(x), -1).max(axis=1)) > _FAR_LARGER * largest:
        warn(
            f"{source} holds values up to {np.abs(checked).max():g}, where the run's examples reached "
            f"{largest:g}. The certificate covers only examples that are scaled as those were."
        )
    return checked.astype(kind)


def _like_bytes(x: np.ndarray, largest: float | None, source: str) -> np.ndarray:
    """Reads numbers as bytes, or as bytes that are already divided by 255, and refuses if that is unclear."""
    low, high, is_whole = x.min(), x.max(), not np.any(x % 1)
    if is_whole and low >= 0 and high <= 255:
        if x.dtype.kind == "f" and high == 1 and largest in (None, 255):
            raise InputError(
                f"{source} holds only 0.0 and 1.0, and the run had bytes, so 1.0 may mean 1 or 255. "
                "Give the values as uint8, as the run's examples were."
            )
        return x.astype(np.uint8)
    if low >= 0 and high <= 1 and 255 * high <= 2 * (largest or 255):
        return x.astype(np.float32)
    raise InputError(
        f"{source} must hold bytes, as the run's examples did: whole numbers from 0 to 255, or such numbers "
        "divided by 255."
    )
