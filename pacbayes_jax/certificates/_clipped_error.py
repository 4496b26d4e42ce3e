"""A regression's loss, for those who build on the core."""

import functools
import math

import jax
import jax.numpy as jnp

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.certificates._losses import Loss


def clipped_absolute_error(limit: float) -> Loss:
    """Makes the loss min(|output - target|, limit) / limit, for regression.

    Args:
        limit: The error at which the loss reaches 1. It must be fixed before the examples are seen.

    Returns:
        A loss for outputs and targets with the same number of values for each example, such as the shapes
        (examples, 1) and (examples,). It averages over those values. `limit` times a bound on it is a bound
        on the mean clipped error, in the targets' units.
    """
    if not 0 < limit < math.inf:
        raise InputError(f"limit is {limit!r}, but must be a positive number.")
    return functools.partial(_clipped_absolute_error, float(limit))


def _clipped_absolute_error(limit: float, outputs: jax.Array, targets: jax.Array) -> jax.Array:
    errors = jnp.abs(outputs.reshape(targets.shape) - targets).reshape(len(targets), -1)
    return jnp.minimum(errors / limit, 1).mean(axis=1)
