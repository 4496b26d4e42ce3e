"""Initial weights that follow from the seed alone, and the arrays of a model that do not."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

_CHANCE_AGREEMENT = 7  # In standard deviations of the correlation between two independent draws.


class Drawing(NamedTuple):
    """What decides initial weights beside the seed. New runs use the defaults, whatever JAX's settings."""

    is_partitionable: bool = True
    reads_layers: bool = True  # Whether a built NNX module's layers are asked for their fan-in.

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        with jax.threefry_partitionable(self.is_partitionable), jax.enable_x64(False):
            yield


# Folders of format 1 may have been drawn in any of these ways, and do not say which.
DRAWINGS = tuple(Drawing(splits, reads) for reads in (True, False) for splits in (True, False))


def unseeded_arrays(
    first: Mapping[str, Any], second: Mapping[str, Any], constants: Iterable[np.ndarray]
) -> list[str]:
    """Names the arrays that could carry knowledge of the data: neither constant, nor drawn from the seed.

    `first` and `second` are the weights of two seeds, and `constants` are arrays in the model's code.
    """
    names = [name for name in first if _agree(np.ravel(first[name]), np.ravel(second[name]))]
    held = (f"an array of shape {each.shape} in the model's code" for each in constants if _varies(each))
    return [*names, *dict.fromkeys(held)]


def unseeded_assumption(names: list[str]) -> list[str]:
    if not names:
        return []
    listing = ", ".join(names[:20]) + (f" and {len(names) - 20:,} more" if len(names) > 20 else "")
    return [
        f"These arrays are neither constant nor drawn afresh from the seed: {listing}. The bound assumes "
        "that they were fixed without sight of these examples, as an identity matrix is. If they were "
        "trained or fitted on them, it is false."
    ]


def shared_values(first: np.ndarray, second: np.ndarray) -> int:
    """Counts the distinct values that two seeds' arrays have in common, above the seeds' own noise."""
    noise = 2 * np.std(first - second)
    return len(np.unique(np.round((first + second) / 2 / noise) if noise else first))


def _varies(array: np.ndarray) -> bool:
    return array.size > 1 and bool(np.any(array != array.flat[0]))


def _agree(left: np.ndarray, right: np.ndarray) -> bool:
    """Trained weights with fresh noise on top still correlate across seeds."""
    if not (_varies(left) and _varies(right)):
        return False
    if np.array_equal(left, right):
        return True
    with np.errstate(invalid="ignore"):
        correlation = np.corrcoef(left.astype(np.float64), right.astype(np.float64))[0, 1]
    is_copy = left.size >= 12 and correlation > 0.99
    return bool(is_copy or correlation * math.sqrt(left.size) > _CHANCE_AGREEMENT)
