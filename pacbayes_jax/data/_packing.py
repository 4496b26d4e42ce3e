"""A dictionary of arrays as one array with a row for each example, which is all that the rest handles."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._arrays import as_array, checked_numbers

_LARGEST_EXACT = {np.int32: 2**31 - 1, np.float32: 2**24}  # Of the whole numbers that each type holds.


class Member(NamedTuple):
    name: str
    shape: tuple[int, ...]
    type: str


Packing = tuple[Member, ...]


def packing_of(arrays: Mapping[str, Any], source: str) -> Packing:
    """Each array keeps its kind: Booleans stay Booleans, whole numbers become int32, and others float32."""
    if not arrays or not all(isinstance(name, str) for name in arrays):
        raise InputError(f"The dictionary of {source} must map names to arrays.")
    found = {name: as_array(arrays[name], f"{source}[{name!r}]") for name in sorted(arrays)}
    types = {"b": "bool", "i": "int32", "u": "int32"}
    return tuple(Member(name, x.shape[1:], types.get(x.dtype.kind, "float32")) for name, x in found.items())


def packed(arrays: Any, packing: Packing, source: str) -> np.ndarray:
    names = [member.name for member in packing]
    if not (isinstance(arrays, Mapping) and set(names) <= set(arrays)):
        raise InputError(f"{source} must be a dictionary of the arrays {', '.join(names)}.")
    kind = np.float32 if any(member.type == "float32" for member in packing) else np.int32
    columns: list[np.ndarray] = []
    for name, shape, own_type in packing:
        what = f"{source}[{name!r}]"
        x = as_array(arrays[name], what)
        values = checked_numbers(x, what, allows_nan=False).reshape(len(x), -1)
        if x.shape != (len(columns[0] if columns else x), *shape):
            raise InputError(
                f"{what} has shape {x.shape}, but needs one row of shape {shape} for each example."
            )
        is_exact = np.abs(values, dtype=float).max() <= _LARGEST_EXACT[kind]
        if own_type != "float32" and not (is_exact and np.array_equal(values, values.astype(own_type))):
            raise InputError(f"{what} must hold values of type {own_type}, up to {_LARGEST_EXACT[kind]:,}.")
        columns.append(values.astype(kind))
    return np.hstack(columns)


def unpacked(packing: Packing, rows: Any) -> dict[str, Any]:
    """Works on a batch in NumPy or in JAX."""
    ends = np.cumsum([math.prod(member.shape) for member in packing]).tolist()
    return {
        name: rows[:, start:end].reshape(rows.shape[0], *shape).astype(kind)
        for (name, shape, kind), start, end in zip(packing, [0, *ends], ends, strict=False)
    }
