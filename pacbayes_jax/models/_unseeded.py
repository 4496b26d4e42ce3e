"""Finds the arrays of a user's model that do not follow from the seed, and so may have seen the examples."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from pacbayes_jax.certificates._network import Network

_CHANCE_AGREEMENT = 7  # In standard deviations of the correlation between two independent draws.
_FEW = 10


def unseeded(network: Network) -> list[str]:
    """Names a user's arrays that are neither constant nor drawn from the seed, unless they are pretrained."""
    if network.trace is None or network.initialisation == "pretrained":
        return []
    first, second = _from_two_seeds(network)
    return unseeded_arrays(first, second, network.trace.constants())


def look_trained(network: Network) -> list[str]:
    """Names the trainable arrays that hold many values which no seed changes. An identity matrix has two."""
    first, second = _from_two_seeds(network)
    agreeing = unseeded_arrays(first, second, ())
    suspects = [name for name in network.trainable if name in agreeing]
    return [name for name in suspects if _shared_values(first[name], second[name]) > _FEW]


def _from_two_seeds(network: Network) -> list[Any]:
    return [jax.device_get(network.init(jax.random.key(seed))) for seed in (0, 1)]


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


def _shared_values(first: np.ndarray, second: np.ndarray) -> int:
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
