"""The `hyper` that a config's `get_sweep` receives. A grid is a list of overrides, one for each run."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._runs.config.fields import Fields

MOST_RUNS = 10_000


def refuse_large(runs: int) -> None:
    if runs > MOST_RUNS:
        raise InputError(
            f"The grid has more than {MOST_RUNS:,} runs, which is the most that a sweep takes. Sweep fewer "
            "fields or values, or a random subset of the grid."
        )


def sweep(field: str, values: Iterable[Any]) -> list[Fields]:
    """One run for each value."""
    if isinstance(values, str):
        raise TypeError(f"the values of {field} must be a list, such as [{values!r}]")
    refuse_large(len(listed := list(itertools.islice(values, MOST_RUNS + 1))))
    return [{field: value} for value in listed]


def product(*grids: Any) -> list[Fields]:
    """Every combination of one run from each grid."""
    refuse_large(math.prod(map(len, listed := _listed(grids))))
    return [_merged(parts) for parts in itertools.product(*listed)]


def zipit(*grids: Any) -> list[Fields]:
    """The first runs of all the grids together, then the second runs, and so on."""
    listed = _listed(grids)
    if len({len(grid) for grid in listed}) > 1:
        raise ValueError(f"zipit needs grids of one length, but got {[len(grid) for grid in listed]}")
    return [_merged(parts) for parts in zip(*listed, strict=True)]


def chainit(*grids: Any) -> list[Fields]:
    """One grid after another."""
    return [overrides for grid in _listed(grids) for overrides in grid]


def _listed(grids: Sequence[Any]) -> list[list[Fields]]:
    """Grids come as separate arguments, or as one list of them."""
    listed = [list(grid) for grid in grids]
    if len(listed) == 1 and listed[0] and not isinstance(listed[0][0], dict):
        return [list(grid) for grid in listed[0]]
    return listed


def _merged(parts: Iterable[Fields]) -> Fields:
    merged: Fields = {}
    for part in parts:
        if twice := merged.keys() & part.keys():
            raise ValueError(f"{min(twice)} is set twice for one run")
        merged |= part
    return merged
