"""New examples in an array, made like those of a run or refused."""

from typing import Any

import numpy as np

from pacbayes_jax._base.errors import InputError, warn
from pacbayes_jax.data._arrays import as_array, network_inputs
from pacbayes_jax.data._input_format import InputFormat
from pacbayes_jax.data._tables.headings import with_columns

_FAR_LARGER = 20  # Times the largest value that the run saw. Unscaled pixels are 255 times.


def like_inputs(x: Any, inputs: InputFormat, source: str) -> np.ndarray:
    """Returns `x` with the columns, shape and type that `inputs` records of a run's examples."""
    x = as_array(with_columns(x, inputs.names, source), source)
    shape, kind = inputs.shape, np.dtype(inputs.type)
    if x.ndim and [size for size in x.shape[1:] if size != 1] == [size for size in shape if size != 1]:
        x = x.reshape(len(x), *shape)
    if x.shape[1:] != shape:
        raise InputError(f"{source} has shape {x.shape}, but must hold a batch of examples of shape {shape}.")
    checked, largest = network_inputs(x, source), inputs.largest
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
