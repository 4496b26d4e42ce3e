"""Histograms of edge directions: a fixed map of one image, which reads no other example.

Stored runs predict through it, so a change to any number here needs a new model name.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy import fft

from pacbayes_jax.models._images import centred_grid, resampled

_DIRECTIONS = 8
_CELLS = 7  # Per side.
_BLUR = 0.5  # Pixels.
_POOLING = 0.6  # Cells.
_POWER = 1 / 3
_FAINT = 0.01  # A cell with less edge than this is not amplified further.
_SPREAD = 1 / 4  # Of the side: the ink's vertical standard deviation after alignment.
_HARMONIC_WEIGHTS = (0.25, 0.5, 1, 0.5, 1)

SIZE = _DIRECTIONS * _CELLS**2


def histogram_features(x: jax.Array, aligns: bool) -> jax.Array:
    """From a batch of images to vectors of length `SIZE`, with unit norm unless the image is blank."""
    grey = x.mean(axis=3)
    if aligns:
        grey = jax.vmap(_aligned)(grey)
    (row_blur, row_slope, row_pool), (column_blur, column_slope, column_pool) = map(_filters, grey.shape[1:])
    down, across = row_slope @ grey @ column_blur.T, row_blur @ grey @ column_slope.T
    # Without the barrier, XLA works the angle out anew for each direction.
    strength, angle = jax.lax.optimization_barrier((jnp.hypot(down, across), jnp.arctan2(down, across)))
    gap = jnp.abs(angle[:, None] * (_DIRECTIONS / math.tau) - jnp.arange(_DIRECTIONS)[:, None, None])
    votes = strength[:, None] * jnp.maximum(1 - jnp.minimum(gap, jnp.abs(_DIRECTIONS - gap)), 0)
    cells = jnp.einsum("ih,bdhj->bdij", row_pool, votes @ column_pool.T) ** _POWER
    cells /= (jnp.sum(cells**2, axis=1, keepdims=True) + _FAINT ** (2 * _POWER)) ** 0.25

    # These bases nearly decorrelate the features, so that independent weights can fit their covariance.
    cosines = fft.dct(np.eye(_CELLS, dtype=np.float32), norm="ortho", axis=0)
    features = jnp.einsum("kd,ui,vj,bdij->bkuv", _harmonics(), cosines, cosines, cells).reshape(-1, SIZE)
    return features / jnp.maximum(jnp.linalg.norm(features, axis=1, keepdims=True), 1e-12)


def _aligned(image: jax.Array) -> jax.Array:
    """Centres the ink, and undoes its slant, its height and half of its aspect ratio."""
    rows, columns = centred_grid(*image.shape)
    ink = jnp.abs(image) / (jnp.abs(image).sum() + 1e-6)
    middle_row, middle_column = jnp.sum(ink * rows), jnp.sum(ink * columns)
    down, across = rows - middle_row, columns - middle_column
    height = jnp.sqrt(jnp.sum(ink * down**2) + 0.1)
    slant = jnp.sum(ink * down * across) / height**2
    width = jnp.sqrt(jnp.sum(ink * (across - slant * down) ** 2) + 0.1)
    row_offsets = rows * height / (_SPREAD * image.shape[0])
    column_offsets = columns * jnp.sqrt(height * width) / (_SPREAD * image.shape[1]) + slant * row_offsets
    return resampled(image, jnp.stack([middle_row + row_offsets, middle_column + column_offsets]))


def _filters(side: int) -> tuple[np.ndarray, ...]:
    """Matrices along one axis: a blur, its central difference, and the pooling into cells."""

    def bells(centres: np.ndarray, width: float) -> np.ndarray:
        weights = np.exp(-(((centres[:, None] - np.arange(side)) / width) ** 2) / 2)
        weights[weights < 1e-12] = 0  # Products of smaller ones are subnormal, and slow.
        return weights / weights.sum(axis=1).max()

    blur, cell = bells(np.arange(side), _BLUR), side / _CELLS
    slope = (np.eye(side, k=1) - np.eye(side, k=-1)) / 2 @ blur
    pool = bells((np.arange(_CELLS) + 0.5) * cell - 0.5, _POOLING * cell)
    return tuple(matrix.astype(np.float32) for matrix in (blur, slope, pool))


def _harmonics() -> np.ndarray:
    """The real Fourier basis over directions, cosines first, with each row scaled to its weight."""
    orders = np.r_[0 : _DIRECTIONS // 2 + 1, 1 : _DIRECTIONS // 2]
    phases = np.outer(orders, np.arange(_DIRECTIONS)) * math.tau / _DIRECTIONS
    basis = np.r_[np.cos(phases[: _DIRECTIONS // 2 + 1]), np.sin(phases[_DIRECTIONS // 2 + 1 :])]
    factors = np.take(_HARMONIC_WEIGHTS, orders) / np.linalg.norm(basis, axis=1)
    return (basis * factors[:, None]).astype(np.float32)
