"""Histograms of edges, texture and colour: a fixed map of one photograph, which reads no other example.

Stored runs predict through it, so a change to any number here needs a new model name.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

_OPPONENTS = np.array([[1, 1, 1], [2, -2, 0], [1, 1, -2]], np.float32) / 3  # Grey, red-green, yellow-blue.
_POOLING = 0.45  # Cells.
_FAINT = 0.03  # A neighbourhood with less edge than this is not amplified further.
_NEIGHBOURS = ((1, 0), (0, 1), (1, 1), (1, -1))

SIZE = 8 * 6**2 + 16 * 4**2 + 8 * 4**2 + 32 * 3**2 + 8 * 3**2 + 6 * 4**2


def colour_features(x: jax.Array) -> jax.Array:
    """From a batch of RGB images to vectors of length `SIZE`. Each plane is (batch, kind, height, width)."""
    planes = jnp.einsum("kc,bhwc->bkhw", _OPPONENTS, x)
    coarse, directed = _halved(planes), _edges(planes[:, 0], 16)
    undirected = directed[:, :8] + directed[:, 8:]
    undirected /= _blurred(undirected.sum(axis=1, keepdims=True), 1.4) + _FAINT
    halved = _halved(undirected)
    texture = jnp.hstack([jnp.abs(halved - jnp.roll(halved, shift, (2, 3))) for shift in _NEIGHBOURS])
    colour_edges = jnp.hstack(
        [_edges(coarse[:, plane], 8).reshape(len(x), 2, 4, *coarse.shape[2:]).sum(axis=1) for plane in (1, 2)]
    )
    colours = jnp.hstack([coarse[:, :1] - 0.5, 3 * coarse[:, 1:]])
    colours = _pooled(jax.nn.relu(jnp.hstack([colours, -colours])), 4)
    blocks = [
        _histogram(undirected, 6),
        _histogram(directed, 4) / 2,
        _histogram(_edges(coarse[:, 0], 8), 4) / 2,
        _histogram(texture, 3),
        _histogram(colour_edges, 3) / 2,
        jnp.sqrt(colours + 0.01) / 12,
    ]
    return jnp.hstack(blocks)


def _edges(plane: jax.Array, directions: int) -> jax.Array:
    """Shares each pixel's gradient magnitude between the nearest two directions."""
    down, across = (2 * slope for slope in jnp.gradient(plane, axis=(1, 2)))
    # Without the barrier, XLA works the angle out anew for each direction.
    strength, angle = jax.lax.optimization_barrier((jnp.hypot(down, across), jnp.arctan2(down, across)))
    gap = jnp.abs(angle[:, None] * (directions / math.tau) - jnp.arange(directions)[:, None, None])
    return strength[:, None] * jnp.maximum(1 - jnp.minimum(gap, jnp.abs(directions - gap)), 0)


def _histogram(planes: jax.Array, cells: int) -> jax.Array:
    roots = jnp.sqrt(_pooled(planes, cells))
    centred = roots - roots.mean(axis=1, keepdims=True)
    return centred / (jnp.linalg.norm(centred, axis=1, keepdims=True) + 1e-3)


def _pooled(planes: jax.Array, cells: int) -> jax.Array:
    rows, columns = (_bells(side, cells, _POOLING * side / cells) for side in planes.shape[2:])
    return jnp.einsum("ih,bkhj->bkij", rows, planes @ columns.T).reshape(len(planes), -1)


def _blurred(planes: jax.Array, width: float) -> jax.Array:
    rows, columns = (_bells(side, side, width) for side in planes.shape[2:])
    return jnp.einsum("ih,bkhj->bkij", rows, planes @ columns.T)


def _halved(planes: jax.Array) -> jax.Array:
    batch, kinds, height, width = planes.shape
    even = planes[..., : height // 2 * 2, : width // 2 * 2]
    return even.reshape(batch, kinds, height // 2, 2, width // 2, 2).mean(axis=(3, 5))


def _bells(side: int, cells: int, width: float) -> np.ndarray:
    """Returns each cell's Gaussian weights on the pixels of one axis."""
    centres = (np.arange(cells) + 0.5) * side / cells - 0.5
    weights = np.exp(-(((centres[:, None] - np.arange(side)) / width) ** 2) / 2)
    weights[weights < 1e-12] = 0  # Products of smaller ones are subnormal, and slow.
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
