"""The chance of a right answer, with the Gaussian noise of the last layer integrated out."""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax.certificates._network import Network, input_of

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(12)
_LEAST_VARIANCE = 1e-20  # An example may wake no unit.
_LEAST_CHANCE = 1e-6  # Below it, float32's erf has no digits left.


def log_chance_right(
    network: Network,
    weights: Mapping[str, jax.Array],
    variances: Mapping[str, jax.Array],
    x: jax.Array,
    labels: jax.Array,
) -> jax.Array:
    """`variances` are those of the last layer's random arrays, whose `weights` are their means."""
    *earlier, last = network.layers
    features = input_of(network, len(earlier), weights, x)
    variance = last.apply({name: variances.get(name, 0 * weights[name]) for name in last.names}, features**2)
    return log_chance_largest(last.apply(weights, features), jnp.sqrt(variance + _LEAST_VARIANCE), labels)


def log_chance_largest(mean: jax.Array, deviation: jax.Array, labels: jax.Array) -> jax.Array:
    """Of independent Gaussian logits, by Gauss-Hermite quadrature over the label's own."""
    is_own = jax.nn.one_hot(labels, mean.shape[1], dtype=bool)
    own_mean, own_deviation = (
        jnp.sum(part, axis=1, where=is_own, keepdims=True) for part in (mean, deviation)
    )
    margins = (own_mean + own_deviation * _NODES.astype(np.float32)[:, None, None] - mean) / deviation
    beats = jnp.maximum((1 + jax.lax.erf(margins / math.sqrt(2))) / 2, _LEAST_CHANCE)
    log_weights = np.log(_WEIGHTS / _WEIGHTS.sum()).astype(np.float32)[:, None]
    return jax.nn.logsumexp(jnp.log(beats).sum(axis=2, where=~is_own) + log_weights, axis=0)
