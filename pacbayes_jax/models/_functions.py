"""What a Linen module and an NNX module have in common."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

Arrays = dict[str, jax.Array]  # Keyed by path, such as "Dense_0/kernel".


class Functions(NamedTuple):
    """A module as functions of its arrays.

    `train` runs dropout and BatchNorm as in training, and also returns the new statistics. `infer` takes a
    batch of at least `least_batch` examples. `nested` lays the arrays out as the module's own variables.
    """

    init: Callable[[jax.Array], Arrays]
    infer: Callable[..., Any]
    train: Callable[[Arrays, jax.Array, jax.Array], tuple[jax.Array, Arrays]]
    parameters: tuple[str, ...]
    statistics: tuple[str, ...]
    nested: Callable[[Arrays], Any]
    least_batch: int = 1
