"""Counts the exact copies among the examples, beyond those that chance gives."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pacbayes_jax.data._dataset import Dataset, Pictures
from pacbayes_jax.data._dependence.chance import (
    chance_margin,
    codes_of,
    exceeds_chance,
    made_up_rows,
    scrambled,
)
from pacbayes_jax.data._dependence.identifiers import numbers_rows
from pacbayes_jax.data._dependence.sign import Sign, row_hashes

_HANDFUL = 4
_FINE = 50  # Targets are finely measured if the usual gap between two is this many times the smallest.


def copy_signs(dataset: Dataset, named: Mapping[str, pa.Array], whole: np.ndarray | None) -> Iterator[Sign]:
    """Copies matter once a class has more than half the square root of its size beyond chance.

    Fewer move its error by at most about a quarter of the bound's slack. A copy repeats its target too.
    `whole` has a hash of each example, unless the examples are a table or have `named` columns.
    """
    (x, targets), y, groups = dataset.train, dataset.strata, dataset.groups
    if whole is None:
        columns, hashes = _columns_and_hashes(x, named, y)
    else:
        columns, hashes = [] if isinstance(x, Pictures) else x.reshape(len(x), -1).T, whole + scrambled(y, -1)
    of_inputs = hashes - scrambled(y, -1)
    if not dataset.classes:
        hashes += (
            row_hashes(targets) if targets.ndim > 1 else scrambled(codes_of(pa.array(targets)), len(columns))
        )
    rows = np.arange(len(y))
    if groups is not None:  # The rows of one group may depend on each other in any way.
        rows = np.sort(np.unique(hashes + scrambled(groups, -2), return_index=True)[1])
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
    if len(suspects) and not dataset.classes and _repeat_fine_targets(targets[rows], of_inputs[rows]):
        columns = []  # However coarse the inputs are, chance gives no such copies.
    if len(suspects) and named:  # A column that is derived from another then tends to stand next to it.
        columns = sorted(columns, key=lambda column: len(column.unique()))
    # Within a class, a sharp label alone makes coarse columns go together. So the inputs must repeat too
    # often with no regard to the label, as well.
    if len(suspects) and not exceeds_chance(columns, of_inputs, rows):
        suspects = suspects[:0]
    for label in suspects:
        members = rows[y[rows] == label]
        distinct = len(members) - copies[label]
        # Shuffling a handful of rows shows nothing, so for those the test of all the rows stands.
        by_chance = (
            0
            if distinct <= _HANDFUL
            else len(members) - len(np.unique(made_up_rows(columns, members, distinct)))
        )
        if copies[label] - by_chance > allowed[label] + chance_margin(by_chance, len(members)):
            where = "One class has" if dataset.classes else "Those with similar targets have"
            later = np.flatnonzero(is_copy & (y[rows] == label))[0]
            yield Sign(
                f"{text} {where} {copies[label]:,} where chance gives about {by_chance:,}, as if "
                f"examples were oversampled or recorded twice. Example {rows[later]:,} repeats example "
                f"{rows[firsts[codes[later]]]:,}, counting from 0. None was dropped.",
                True,
            )
            return
    yield Sign(
        f"{text} That is about as many as chance gives, or too few to matter. None was dropped.", False
    )


def _repeat_fine_targets(targets: np.ndarray, of_inputs: np.ndarray) -> bool:
    """Says whether many finely measured targets recur, each with one input, which does not determine it."""
    if targets.ndim > 1:
        return False
    values, codes, counts = np.unique(targets, return_inverse=True, return_counts=True)
    firsts = np.unique(of_inputs + scrambled(codes, -2), return_index=True)[1]
    has_one_input = np.bincount(codes[firsts]) == 1  # A round price or a zero recurs with many.
    if np.count_nonzero(has_one_input & (counts > 1)) <= max(_HANDFUL, np.sqrt(len(targets)) / 2):
        return False
    gaps = np.diff(values)
    return bool(np.median(gaps) > _FINE * gaps.min() and 2 * len(np.unique(of_inputs)) < len(firsts))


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
    else:
        columns = [pa.array(each) for part in (x.numbers, x.categories) for each in part.T]
    hashes = scrambled(y, -1) + (0 if columns else np.arange(len(y), dtype=np.uint64))
    for index, column in enumerate(columns):
        hashes += scrambled(codes_of(column), index)
        if index % 4 == 1 and len(pc.unique(hashes)) == len(y):
            break  # Further columns cannot make two of these rows equal.
    return columns, hashes
