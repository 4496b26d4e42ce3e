"""What each search for dependence reports."""

from typing import NamedTuple

import numpy as np


class Sign(NamedTuple):
    """The evidence in sentences, whether it `stops` the run or is only noted, and the column at fault."""

    text: str
    stops: bool
    column: str = ""


def row_hashes(x: np.ndarray) -> np.ndarray:
    return np.array([hash(row.tobytes()) for row in x]).view(np.uint64)
