"""A surrogate for a stochastic classifier's error, whose smoothing follows the network's own noise.

The error does not change when all logits are scaled, and neither does this loss. So training gains nothing by
making the logits large, and the prior's scales are free to follow the bound.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from pacbayes_jax.certificates._losses import Loss, zero_one
from pacbayes_jax.training._surrogates import cross_entropy

_SMOOTHING = 0.4  # The softmax's temperature, as a share of the noise on the logits.
_FIRST_SMOOTHING = 0.15  # What is added at first, as a share of the logits' size. It is gone by half time.
_FIRST_POWER = 0.1
_NEWS = 0.25  # The weight of each new measurement.


class Survey(NamedTuple):
    """Running means of the error, and of the noise on the logits as a share of their size."""

    error: jax.Array
    noise: jax.Array


def surveyed(
    earlier: Survey, logits: tuple[jax.Array, jax.Array], labels: jax.Array, is_first: jax.Array
) -> Survey:
    """`logits` are those of two independent draws."""
    first, second = logits
    error = (zero_one(first, labels).mean() + zero_one(second, labels).mean()) / 2
    noise = _size(first - second) / jnp.hypot(_size(first), _size(second))
    share = jnp.where(is_first, 1, _NEWS)
    return Survey(
        *(jnp.float32(old + share * (new - old)) for old, new in zip(earlier, (error, noise), strict=True))
    )


def smoothed_error(survey: Survey, progress: jax.Array) -> Loss:
    """Returns (1 - p^q) / sqrt(q), which starts near the cross-entropy and ends as 1 - p."""
    temperature = jnp.hypot(_SMOOTHING * survey.noise, _FIRST_SMOOTHING * jnp.maximum(1 - 2 * progress, 0))
    return Partial(_loss, temperature + 1e-3, _FIRST_POWER + (1 - _FIRST_POWER) * jnp.minimum(progress, 1))


def _loss(temperature: jax.Array, power: jax.Array, logits: jax.Array, labels: jax.Array) -> jax.Array:
    nats = cross_entropy(logits / (temperature * _size(logits)), labels)
    return -jnp.expm1(-power * nats) / jnp.sqrt(power)


def _size(logits: jax.Array) -> jax.Array:
    """Leaves out what all the logits of an example share."""
    return jnp.sqrt(jnp.mean((logits - logits.mean(axis=1, keepdims=True)) ** 2) + 1e-30)
