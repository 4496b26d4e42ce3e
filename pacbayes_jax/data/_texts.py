"""Columns of text in Arrow, which is how labels, groups and a table's cells are all held."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SPACES = " \t\r\n\u00a0\u202f\u200b\ufeff"


def texts_of(values: Iterable[str]) -> pa.Array:
    return pc.utf8_trim(pa.array(list(values), pa.string()), SPACES)


def as_text(array: np.ndarray) -> pa.Array:
    if array.dtype.kind in "biu":  # Labels have few values, so each is written once.
        values, codes = numbered(pa.array(array.astype(array.dtype.newbyteorder("="))))
        return texts_of(map(str, values)).take(codes)
    return texts_of(np.strings.strip(array.astype(np.dtypes.StringDType())).tolist())


def as_numpy(array: pa.Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)


def numbered(column: pa.Array) -> tuple[list[Any], np.ndarray]:
    """Returns the distinct values, in the order of their first rows, and each row's place among them."""
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    return encoded.dictionary.to_pylist(), as_numpy(encoded.indices)


def by_value(function: Callable[[Any], Any], column: pa.Array, kind: Any = object) -> np.ndarray:
    """Applies the function to each cell, but calls it only once for each distinct value."""
    values, codes = numbered(column)
    return np.array(list(map(function, values)), kind)[codes]


def listed(names: Sequence[str], most: int = 12) -> str:
    """Quotes the first few names, and counts the others."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest
