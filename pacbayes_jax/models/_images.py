"""Random changes of images, on the device."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates

_ELASTIC_KNOTS = 5  # Per side.
_FADE = 0.25  # Of the steps.


@dataclass(frozen=True)
class Augmentation:
    """Random changes, drawn afresh for each image of each batch. docs/reference/config.md defines them."""

    shift: int = 0
    warp: float = 0.0
    elastic: float = 0.0
    flip: bool = False
    cutout: int = 0

    def fading(self, key: jax.Array, x: jax.Array, progress: jax.Array) -> jax.Array:
        """Changes ever fewer images as `progress` nears 1.

        Resampling blurs, so a network and its BatchNorm statistics should end on images as they really are.
        """
        change_key, choice_key = jax.random.split(key)
        is_changed = jax.random.bernoulli(choice_key, (1 - progress) / _FADE, (len(x), 1, 1, 1))
        return jnp.where(is_changed, self(change_key, x), x)

    def __call__(self, key: jax.Array, x: jax.Array) -> jax.Array:
        """`x` is batch x height x width x channels."""
        shift_key, warp_key, elastic_key, flip_key, cutout_key = jax.random.split(key, 5)
        count, height, width, _ = x.shape
        matrices = jnp.eye(2) + self.warp * jax.random.uniform(warp_key, (count, 2, 2), jnp.float32, -1, 1)
        if self.flip:
            matrices = matrices.at[:, 1].multiply(jax.random.rademacher(flip_key, (count, 1), jnp.float32))
        sources = jnp.einsum("bij,jhw->bihw", matrices, centred_grid(height, width), precision="highest")
        sources += jax.random.randint(shift_key, (count, 2, 1, 1), -self.shift, self.shift + 1)
        if self.elastic:
            knots = jax.random.normal(elastic_key, (count, 2, _ELASTIC_KNOTS, _ELASTIC_KNOTS), jnp.float32)
            sources += self.elastic * jax.image.resize(knots, sources.shape, "cubic")
        moved = jax.vmap(jax.vmap(resampled, (2, None), 2))(x, sources)
        if self.cutout:
            sides = np.array([height, width])[:, None, None]
            centres = sides * jax.random.uniform(cutout_key, (count, 2, 1, 1), jnp.float32, -0.5, 0.5)
            is_cut = jnp.all(jnp.abs(centred_grid(height, width) - centres) < self.cutout / 2, axis=1)
            moved = jnp.where(is_cut[..., None], x.mean(axis=(1, 2), keepdims=True), moved)
        return moved.astype(x.dtype)


def centred_grid(height: int, width: int) -> np.ndarray:
    """Each pixel's row and column, from the image's middle."""
    return np.indices((height, width), np.float32) - _middle(height, width)


def resampled(image: jax.Array, sources: jax.Array) -> jax.Array:
    """Bilinear, with 0 outside. `sources` are rows and columns from the image's middle."""
    return map_coordinates(image, list(sources + _middle(*image.shape)), order=1)


def _middle(height: int, width: int) -> np.ndarray:
    return (np.array([height, width], np.float32)[:, None, None] - 1) / 2
