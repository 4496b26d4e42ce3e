"""A convolution as one matrix product, which on a CPU beats XLA's own on deep networks' tiny images."""

import jax
import jax.numpy as jnp
from jax import lax


def by_patches(strides: tuple[int, int], padding: str, x: jax.Array, kernel: jax.Array) -> jax.Array:
    """NHWC inputs and an HWIO kernel."""
    rows, columns = kernel.shape[:2]
    x = jnp.pad(x, [(0, 0), *lax.padtype_to_pads(x.shape[1:3], (rows, columns), strides, padding), (0, 0)])
    height, width = x.shape[1] - rows + 1, x.shape[2] - columns + 1
    shifts = [
        lax.slice(x, (0, i, j, 0), (len(x), i + height, j + width, x.shape[3]), (1, *strides, 1))
        for i in range(rows)
        for j in range(columns)
    ]
    patches = jnp.concatenate(shifts, axis=-1)
    products = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return products.reshape(*patches.shape[:3], -1)
