"""Counts the exact copies among the examples, beyond those that chance gives."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pacbayes_jax.data._dataset import Pictures, Table
from pacbayes_jax.data._dependence.sign import Sign
from pacbayes_jax.data._tables.cells import as_numpy
from pacbayes_jax.data._tables.numerals import numbers_rows

_DEVIATIONS = 3  # How far the copies must exceed their chance count, which is itself random.
_PAIRS_MARGIN = 1.1  # The same for pairs of equal rows, of which one common row makes very many.
_HANDFUL = 4
_LONG = 8  # Characters or digits. A lone column of longer values does not repeat them by chance.


def copy_signs(
    x: Any,
    named: Mapping[str, pa.Array],
    y: np.ndarray,
    groups: np.ndarray | None,
    targets: np.ndarray | None,
) -> Iterator[Sign]:
    """Copies matter once a class has more than half the square root of its size beyond chance.

    Fewer move its error by at most about a quarter of the bound's slack. A copy repeats any `targets` too.
    """
    columns, hashes = _columns_and_hashes(x, named, y)
    of_inputs = hashes - _scrambled(y, -1)
    if targets is not None:
        hashes += _scrambled(np.unique(targets, axis=0, return_inverse=True)[1].ravel(), len(columns))
    rows = np.arange(len(y))
    if groups is not None:  # The rows of one group may depend on each other in any way.
        rows = np.sort(np.unique(hashes + _scrambled(groups, -2), return_index=True)[1])
    _, firsts, codes = np.unique(hashes[rows], return_index=True, return_inverse=True)
    is_copy = firsts[codes] != np.arange(len(rows))
    if not (count := np.count_nonzero(is_copy)):
        return
    text = f"{count:,} of the {len(y):,} examples "
    text += "is an exact copy of " if count == 1 else "are exact copies of "
    text += f"another, so {len(firsts):,} are distinct." if groups is None else "one in another group."
    copies, sizes = (np.bincount(y[each], minlength=y.max() + 1) for each in (rows[is_copy], rows))
    allowed = np.maximum(1, np.sqrt(sizes) / 2)
    suspects = np.flatnonzero(copies > allowed)
    if len(suspects) and named:  # A column that is derived from another then tends to stand next to it.
        columns = sorted(columns, key=lambda column: len(column.unique()))
    # Within a class, a sharp label alone makes coarse columns go together. So the inputs must repeat too
    # often with no regard to the label, as well.
    if len(suspects) and not _exceeds_chance(columns, of_inputs, rows):
        suspects = suspects[:0]
    for label in suspects:
        members = rows[y[rows] == label]
        distinct = len(members) - copies[label]
        # Shuffling a handful of rows shows nothing, so for those the test of all the rows stands.
        by_chance = (
            0 if distinct <= _HANDFUL else len(members) - len(np.unique(_made_up(columns, members, distinct)))
        )
        if copies[label] - by_chance > allowed[label] + _noise(by_chance, len(members)):
            later = np.flatnonzero(is_copy & (y[rows] == label))[0]
            yield Sign(
                f"{text} One class has {copies[label]:,} where chance gives about {by_chance:,}, as if "
                f"examples were oversampled or recorded twice. Example {rows[later]:,} repeats example "
                f"{rows[firsts[codes[later]]]:,}, counting from 0. None was dropped.",
                True,
            )
            return
    yield Sign(
        f"{text} That is about as many as chance gives, or too few to matter. None was dropped.", False
    )


def _columns_and_hashes(x: Any, named: Mapping[str, pa.Array], y: np.ndarray) -> tuple[Any, np.ndarray]:
    """Returns the columns that chance could combine anew, and a hash of each example with its label."""
    if named:  # Rows that were numbered after they were copied are copies still.
        lines = np.arange(len(y))
        columns = [
            column
            for name, column in named.items()
            if len(named) == 1
            or not numbers_rows(name, column[:100], lines[:100])
            or len(column.unique()) < len(y)
        ]
    elif isinstance(x, Table):
        columns = [pa.array(each) for part in (x.numbers, x.categories) for each in part.T]
    else:
        flat = x.digests if isinstance(x, Pictures) else x.reshape(len(x), -1)
        hashes = np.array([hash(row.tobytes()) for row in flat]).view(np.uint64) + _scrambled(y, -1)
        return [] if isinstance(x, Pictures) else flat.T, hashes
    hashes = _scrambled(y, -1) + (0 if columns else np.arange(len(y), dtype=np.uint64))
    for index, column in enumerate(columns):
        hashes += _scrambled(_codes(column), index)
        if index % 4 == 1 and len(pc.unique(hashes)) == len(y):
            break  # Further columns cannot make two of these rows equal.
    return columns, hashes


def _exceeds_chance(columns: Any, hashes: np.ndarray, rows: np.ndarray) -> bool:
    """Copies of rare rows show in the count of distinct rows, and copies of common ones in that of pairs."""
    real = np.unique(hashes[rows], return_counts=True)[1]
    made_up = np.unique(_made_up(columns, rows, len(real)), return_counts=True)[1]
    pairs, by_chance = (np.sum(counts * (counts - 1.0)) / 2 for counts in (real, made_up))
    has_more_pairs = pairs > _PAIRS_MARGIN * by_chance + _DEVIATIONS * np.sqrt(by_chance)
    return bool(has_more_pairs or len(made_up) - len(real) > _noise(len(made_up), len(rows)))


def _noise(count: int, rows: int) -> float:
    return _DEVIATIONS * math.sqrt(count * (1 - count / rows))


def _made_up(columns: Any, members: np.ndarray, distinct: int) -> np.ndarray:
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
        if not (codes := _codes(column)).any():
            continue
        varying.append(column)
        # Each made-up row takes this column from a random real row that has its context.
        sources[np.argsort(context[sources], kind="stable")] = np.lexsort((rng.random(size), context))
        window.append(_scrambled(codes, index))
        context += window[-1]
        made_up += window[-1][sources]
        if len(pc.unique(made_up)) == size:
            return made_up
        while len(pc.unique(context)) > max(2 * np.sqrt(distinct), min(len(window) + 1, np.sqrt(size))):
            context -= window.popleft()
    is_lone = len(varying) == 1 and not window
    is_long = is_lone and np.median(as_numpy(pc.utf8_length(varying[0].cast(pa.string())))) > _LONG
    return np.arange(size) if is_long or not len(columns) else made_up


def _codes(column: pa.Array) -> np.ndarray:
    return as_numpy(pc.dictionary_encode(column).indices)


def _scrambled(codes: np.ndarray, seed: int) -> np.ndarray:
    """Gives each code a random number, so that a sum over columns is a hash of the row."""
    return np.random.default_rng(seed + 2).integers(2**64, size=codes.max() + 1, dtype=np.uint64)[codes]
