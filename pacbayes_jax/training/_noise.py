"""Cheap noise for training: slices of one stored pool. A certificate never uses it.

Drawing a fresh number for each weight costs about as much as the network's gradient; a slice costs a read.
"""

import jax
import jax.numpy as jnp

from pacbayes_jax._base.compiling import compiled
from pacbayes_jax.certificates._distributions import Distribution, NoiseFamily, Weights

_SHIFTS = 2**18
_STREAM = 3  # No run gives this number to a stream of its own.


def noise_pool(prior: Distribution) -> jax.Array:
    """Returns the same pool for every seed, so that the runs of a grid can share it."""
    if not prior.scale:
        return jnp.zeros(0)
    return _pool(prior.family, max(array.size for array in prior.loc.values()) + _SHIFTS)


@compiled(static=2)
def _pool(family: NoiseFamily, size: int) -> jax.Array:
    key = jax.random.fold_in(jax.random.key(0, impl="threefry2x32"), _STREAM)
    return family.sample(key, (size,), jnp.float32)


def pooled_noise(key: jax.Array, pool: jax.Array, like: Weights) -> Weights:
    """Unit noise for each array: a random slice, with a random sign that cancels the pool's own mean."""
    bits = jax.random.bits(key, (len(like),), jnp.uint32)
    starts = bits % _SHIFTS
    signs = 1 - 2 * (bits >> 31).astype(jnp.float32)
    return {
        name: signs[i] * jax.lax.dynamic_slice(pool, (starts[i],), (array.size,)).reshape(array.shape)
        for i, (name, array) in enumerate(sorted(like.items()))
    }
