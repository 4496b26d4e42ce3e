"""Cheap noise for training: slices of one stored pool. A certificate never uses it.

Drawing a fresh number for each weight costs about as much as the network's gradient; a slice costs a read.
"""

import jax
import jax.numpy as jnp

from pacbayes_jax._nets.families import Family
from pacbayes_jax._nets.keys import Stream, stream_key
from pacbayes_jax._nets.network import Weights

_SHIFTS = 2**18


def noise_pool(family: Family, weights: Weights) -> jax.Array:
    """The same for every seed, so that the runs of a grid can share it."""
    size = max(array.size for array in weights.values()) + _SHIFTS
    return family.sample(stream_key(0, Stream.NOISE_POOL), (size,), jnp.float32)


def pooled_noise(key: jax.Array, pool: jax.Array, like: Weights) -> Weights:
    """Unit noise for each array: a random slice, with a random sign that cancels the pool's own mean."""
    bits = jax.random.bits(key, (len(like),), jnp.uint32)
    starts = bits % _SHIFTS
    signs = 1 - 2 * (bits >> 31).astype(jnp.float32)
    return {
        name: signs[i] * jax.lax.dynamic_slice(pool, (starts[i],), (array.size,)).reshape(array.shape)
        for i, (name, array) in enumerate(sorted(like.items()))
    }
