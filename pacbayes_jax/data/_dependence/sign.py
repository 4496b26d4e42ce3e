"""What each search for dependence reports."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pacbayes_jax.data._tables.cells import as_numpy


class Sign(NamedTuple):
    """The evidence in sentences, whether it `stops` the run or is only noted, and the column at fault."""

    text: str
    stops: bool
    column: str = ""


def codes_of(column: pa.Array) -> np.ndarray:
    return as_numpy(pc.dictionary_encode(column).indices)


def scrambled(codes: np.ndarray, seed: int) -> np.ndarray:
    """Gives each code a random number, so that a sum over columns is a hash of the row."""
    return np.random.default_rng(seed + 2).integers(2**64, size=codes.max() + 1, dtype=np.uint64)[codes]
