"""A 3 x 3 convolution with a quarter of the multiplications, for training on a CPU.

This is F(4 x 4, 3 x 3) of "Fast Algorithms for Convolutional Neural Networks". It loses about two digits.
"""

import jax
import jax.numpy as jnp
import numpy as np

MOST_PIXELS_A_SIDE = 64  # Tiles are cut by a dense matrix, whose cost for each pixel grows with the side.

# Along one axis, six inputs and the kernel are transformed and multiplied pairwise, to give four outputs.
_INPUTS = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUTS = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


def convolution(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Has stride 1 and SAME padding. The layouts make every step a plain matrix product."""
    batch, height, width, channels = x.shape
    down, across = _tiling(height), _tiling(width)
    rows, columns = len(down) // 6, len(across) // 6
    tiles = (down @ x.transpose(1, 2, 0, 3).reshape(height, -1)).reshape(len(down), width, -1)
    tiles = jnp.broadcast_to(across, (len(down), *across.shape)) @ tiles
    tiles = tiles.reshape(6, rows, 6, -1).swapaxes(1, 2).reshape(36, -1, channels)
    products = tiles @ _along_both_axes(_KERNEL, kernel).reshape(36, channels, -1)
    outputs = _along_both_axes(_OUTPUTS, products).reshape(4, 4, rows, columns, batch, -1)
    return outputs.transpose(4, 2, 0, 3, 1, 5).reshape(batch, 4 * rows, 4 * columns, -1)[:, :height, :width]


def _tiling(side: int) -> jax.Array:
    """Returns the matrix that pads an axis, cuts it into overlapping tiles, and transforms each."""
    tiles = [_INPUTS @ np.eye(6, side, first - 1) for first in range(0, side, 4)]
    return jnp.asarray(np.stack(tiles, axis=1).reshape(-1, side), jnp.float32)


def _along_both_axes(transform: np.ndarray, array: jax.Array) -> jax.Array:
    both = jnp.asarray(np.kron(transform, transform), jnp.float32)
    return both @ array.reshape(both.shape[1], -1)
