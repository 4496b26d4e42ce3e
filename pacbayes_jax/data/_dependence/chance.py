"""How many copies chance alone would give, found by shuffling each column."""

import math
from collections import deque
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pacbayes_jax.data._texts import as_numpy

_DEVIATIONS = 3  # How far the copies must exceed their chance count, which is itself random.
_PAIRS_MARGIN = 1.1  # The same for pairs of equal rows, of which one common row makes very many.
_JITTER = 1e-3  # Thousands of steps of a float32, and too little to change how dense its values are.
_LONG = 8  # Characters or digits. A lone column of longer values does not repeat them by chance.


def exceeds_chance(columns: Any, hashes: np.ndarray, rows: np.ndarray) -> bool:
    """Copies of rare rows show in the count of distinct rows, and copies of common ones in that of pairs."""
    real = np.unique(hashes[rows], return_counts=True)[1]
    made_up = np.unique(made_up_rows(columns, rows, len(real)), return_counts=True)[1]
    pairs, by_chance = (np.sum(counts * (counts - 1.0)) / 2 for counts in (real, made_up))
    has_more_pairs = pairs > _PAIRS_MARGIN * by_chance + _DEVIATIONS * np.sqrt(by_chance)
    return bool(has_more_pairs or len(made_up) - len(real) > chance_margin(len(made_up), len(rows)))


def chance_margin(count: int, rows: int) -> float:
    return _DEVIATIONS * math.sqrt(count * (1 - count / rows))


def made_up_rows(columns: Any, members: np.ndarray, distinct: int) -> np.ndarray:
    """Returns the hashes of rows that chance could have given, by shuffling each column of these members.

    A column is shuffled only among rows that agree on the few coarse columns before it, so that columns which
    go together, such as those of a one-hot code, still do. That is too few to hold a copied row together.
    """
    size, rng = len(members), np.random.default_rng(0)
    window: deque[np.ndarray] = deque()
    context, made_up, sources = np.zeros(size, np.uint64), np.zeros(size, np.uint64), np.arange(size)
    varying = []
    for index, column in enumerate(columns):
        column = column.take(members) if isinstance(column, pa.Array) else pa.array(column[members])
        if not (codes := codes_of(column)).any():
            continue
        varying.append(column)
        # Each made-up row takes this column from a random real row that has its context.
        sources[np.argsort(context[sources], kind="stable")] = np.lexsort((rng.random(size), context))
        window.append(scrambled(codes, index))
        context += window[-1]
        made_up += window[-1][sources]
        if len(pc.unique(made_up)) == size:
            return made_up
        while len(pc.unique(context)) > max(2 * np.sqrt(distinct), min(len(window) + 1, np.sqrt(size))):
            context -= window.popleft()
    is_lone = len(varying) == 1 and not window
    is_long = is_lone and np.median(as_numpy(pc.utf8_length(varying[0].cast(pa.string())))) > _LONG
    if is_long and varying[0].type == pa.float32():  # So few digits do repeat among very many rows.
        return (as_numpy(varying[0]) * rng.uniform(1 - _JITTER, 1 + _JITTER, size)).astype(np.float32)
    return np.arange(size) if is_long or not len(columns) else made_up


def codes_of(column: pa.Array) -> np.ndarray:
    return as_numpy(pc.dictionary_encode(column).indices)


def scrambled(codes: np.ndarray, seed: int) -> np.ndarray:
    """Gives each code a random number, so that a sum over columns is a hash of the row."""
    return np.random.default_rng(seed + 2).integers(2**64, size=codes.max() + 1, dtype=np.uint64)[codes]
