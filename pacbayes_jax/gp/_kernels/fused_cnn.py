"""The kernel of the paper's CNN, equal to neural-tangents' up to rounding and many times faster on a CPU.

Without pooling, only covariances between the same pixel of two images matter. A convolution is then a box
filter of them, and a ReLU acts on each alone. Pairs of images lie on the last axes, where they vectorise.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from pacbayes_jax.gp._kernels.architectures import Architecture

_CPU_TILE = (1, 32)  # Small enough for a layer's covariances to stay in one core's own cache.

Side = tuple[jax.Array, list[tuple[jax.Array, jax.Array]]]  # Images; each layer's deviation and its inverse.


def _excess(gap: np.ndarray) -> np.ndarray:
    angle = 2 * np.arcsin(np.sqrt(gap / 2))
    return (np.sin(angle) - angle * np.cos(angle)) / (np.pi * gap**1.5)


def _angle(gap: np.ndarray) -> np.ndarray:
    return np.arcsin(np.sqrt(gap / 2)) / (np.pi * np.sqrt(gap))


def _polynomial(
    function: Callable[[np.ndarray], np.ndarray], degree: int
) -> Callable[[jax.Array], jax.Array]:
    fitted = np.polynomial.Chebyshev.interpolate(function, degree, [0, 1])
    terms = fitted.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()
    return lambda gap: functools.reduce(lambda total, term: total * gap + term, terms)


# For unit normals of correlation r, 2 E[relu relu] = max(r, 0) + u^1.5 excess(u), with u = 1 - |r|.
# The excess is smooth, so a short polynomial replaces arccos to 1e-13.
_EXCESS = _polynomial(_excess, 11)
# The NTK also needs the chance that both are positive: 1/2 - u^0.5 angle(u) if r > 0, and else 1/2 less that.
_ANGLE = _polynomial(_angle, 14)


def pairs_at_once(rows: int, columns: int) -> tuple[int, int]:
    """Returns the shape of the parts of a tile that are computed one after another."""
    if jax.default_backend() == "gpu":
        return rows, columns
    return math.gcd(rows, _CPU_TILE[0]), math.gcd(columns, _CPU_TILE[1])


def fused_cnn_kernel(network: Architecture, x1: jax.Array, x2: jax.Array, is_ntk: bool = False) -> jax.Array:
    def in_groups(x: jax.Array, size: int) -> Side:
        groups = x.reshape(-1, size, *x.shape[1:]).transpose(0, 4, 2, 3, 1)
        return groups, jax.vmap(functools.partial(_deviations, network))(groups)

    rows, columns = map(in_groups, (x1, x2), pairs_at_once(len(x1), len(x2)))
    tiles = lax.map(lambda row: lax.map(functools.partial(_tile, network, is_ntk, row), columns), rows)
    return tiles.transpose(0, 2, 1, 3).reshape(len(x1), len(x2))


def _deviations(network: Architecture, images: jax.Array) -> list[tuple[jax.Array, jax.Array]]:
    variance, layers = jnp.mean(images**2, axis=0), []
    for width, padding in network.filters():
        variance = _convolved(network, variance, width, padding)
        deviation = jnp.sqrt(variance)
        layers.append((deviation, jnp.where(deviation > 0, 1 / deviation, 0)))
        variance /= 2
    return layers


def _tile(network: Architecture, is_ntk: bool, row: Side, column: Side) -> jax.Array:
    def outer(left: jax.Array, right: jax.Array) -> jax.Array:
        return left[..., :, None] * right[..., None, :]

    over_channels = functools.reduce(jnp.add, map(outer, row[0], column[0]))
    covariance = lax.optimization_barrier(over_channels / len(row[0]))
    tangent = jnp.zeros_like(covariance)
    for (width, padding), left, right in zip(network.filters(), row[1], column[1], strict=True):
        covariance = _convolved(network, covariance, width, padding)
        gap = jnp.maximum(1 - jnp.abs(covariance) * outer(left[1], right[1]), 0)
        if is_ntk:
            tangent = _convolved(network._replace(sigma_b=0.0), tangent, width, padding) + covariance
            angle = jnp.sqrt(gap) * _ANGLE(gap)
            tangent = lax.optimization_barrier(tangent * jnp.where(covariance > 0, 0.5 - angle, angle))
        doubled = jnp.maximum(covariance, 0) + outer(left[0], right[0]) * gap * jnp.sqrt(gap) * _EXCESS(gap)
        covariance = lax.optimization_barrier(doubled / 2)  # Or XLA redoes it for each shift of the filter.
    last = covariance + tangent if is_ntk else covariance
    return network.sigma_w**2 * _mean_over_pixels(last) + network.sigma_b**2


def _mean_over_pixels(covariance: jax.Array) -> jax.Array:
    """A plain `mean` would hand the last layer to a library that stores each of its terms as an array."""
    rows = lax.optimization_barrier(functools.reduce(jnp.add, covariance))
    return functools.reduce(jnp.add, rows) / math.prod(covariance.shape[:2])


def _convolved(network: Architecture, moments: jax.Array, width: int, padding: str) -> jax.Array:
    if padding == "SAME":
        moments = jnp.pad(moments, [((width - 1) // 2, width // 2)] * 2 + [(0, 0)] * (moments.ndim - 2))
    for axis in (0, 1):
        size = moments.shape[axis] - width + 1
        shifts = (lax.slice_in_dim(moments, shift, shift + size, axis=axis) for shift in range(width))
        moments = functools.reduce(jnp.add, shifts)
        if axis == 0 and width > 2:
            moments = lax.optimization_barrier(moments)
    return (network.convolution_std(width) / width) ** 2 * moments + network.sigma_b**2
