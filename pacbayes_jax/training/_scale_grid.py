"""The grid that a learnt prior scale is rounded to. It is fixed in advance, and each array pays for it.

Stored runs are verified through this file, so a change to any number here needs a migration.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax.certificates._distributions import Distribution, Weights

_RUNGS = 16  # On each side of the given scale.
_LOG_STEP = math.log(2) / 2

FACTORS = (2.0 ** (np.arange(-_RUNGS, _RUNGS + 1) / 2)).astype(np.float32)


def choices(arrays: int) -> int:
    """Returns the number of priors that so many learnt scales choose among."""
    return len(FACTORS) ** arrays


def within_grid(log_factor: jax.Array) -> jax.Array:
    return jnp.clip(log_factor, -_RUNGS * _LOG_STEP, _RUNGS * _LOG_STEP)


def rounded(log_factor: jax.Array) -> jax.Array:
    return jnp.round(within_grid(log_factor) / _LOG_STEP) * _LOG_STEP


def on_grid(prior: Distribution, log_factors: Weights) -> Distribution:
    """Multiplies each learnt scale by the nearest of the `FACTORS`."""
    rungs = {
        name: jnp.round(within_grid(each) / _LOG_STEP).astype(jnp.int32) for name, each in log_factors.items()
    }
    scales = {name: prior.scale[name] * jnp.asarray(FACTORS)[_RUNGS + rung] for name, rung in rungs.items()}
    return dataclasses.replace(prior, scale=prior.scale | scales)
