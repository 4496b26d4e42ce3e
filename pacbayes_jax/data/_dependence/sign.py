"""What each search for dependence reports."""

from typing import NamedTuple

import numpy as np

_NARROW = 16  # Up to this many columns are hashed faster one by one than the rows are.
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Sign(NamedTuple):
    """The evidence in sentences, whether it `stops` the run or is only noted, and the column at fault."""

    text: str
    stops: bool
    column: str = ""


def row_hashes(x: np.ndarray) -> np.ndarray:
    if x[0].size > _NARROW or x.itemsize > 8:
        return np.array([hash(row.tobytes()) for row in x]).view(np.uint64)
    hashes = np.zeros(len(x), np.uint64)
    for column in np.ascontiguousarray(x).reshape(len(x), -1).view(f"u{x.itemsize}").T:
        hashes = (hashes ^ column) * _ODD
        hashes ^= hashes >> 32
    return hashes
