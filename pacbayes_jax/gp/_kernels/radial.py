"""The radial kernel, on the examples themselves or on the shipped fixed features of images."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax._base.compiling import compiled
from pacbayes_jax._base.errors import InputError
from pacbayes_jax.gp._kernels.analytic import AnalyticKernel, float64_devices
from pacbayes_jax.gp._kernels.architectures import require_images
from pacbayes_jax.gp._kernels.gram import Gram, Workspace, padded
from pacbayes_jax.gp._tiles import blocks
from pacbayes_jax.models._colour_histograms import colour_features
from pacbayes_jax.models._histograms import histogram_features

FEATURES: dict[str, Callable[[jax.Array], jax.Array]] = {
    "histograms": functools.partial(histogram_features, aligns=False),
    "aligned_histograms": functools.partial(histogram_features, aligns=True),
    "colour_histograms": colour_features,
}
_TILE = 256
_BATCH = 64
_SMALLEST_SIDE = 8
_MOST_FEATURES = 1200


@dataclasses.dataclass(frozen=True)
class RadialFunction:
    """exp(-sigma_w^2 times the mean squared difference), which suits an encoder's features."""

    sigma_w: float

    def __call__(self, x1: jax.Array, x2: jax.Array) -> jax.Array:
        rows, columns = (each.reshape(len(each), -1) for each in (x1, x2))
        squares = jnp.sum(rows**2, axis=1)[:, None] + jnp.sum(columns**2, axis=1) - 2 * rows @ columns.T
        return jnp.exp(-(self.sigma_w**2) * jnp.maximum(squares, 0) / rows.shape[1])


class RadialKernel(AnalyticKernel):
    def __init__(self, sigma_w: float) -> None:
        super().__init__(RadialFunction(sigma_w), {"name": "rbf", "sigma_w": sigma_w}, _TILE)


class FeatureKernel(RadialKernel):
    """exp(sigma_w^2 (cos - 1)), where cos is the cosine between two images' features."""

    def __init__(self, name: str, sigma_w: float, shape: tuple[int, ...]) -> None:
        require_images(name, shape)
        if min(shape[:2]) < _SMALLEST_SIDE or (name == "colour_histograms" and shape[2] != 3):
            raise InputError(
                f"The {name} kernel cannot take images of shape {shape}. It needs at least {_SMALLEST_SIDE} "
                f"x {_SMALLEST_SIDE} pixels, and colour_histograms needs 3 channels. Use another kernel."
            )
        super().__init__(sigma_w)
        self._name = name
        self._known: tuple[np.ndarray, np.ndarray] | None = None

    def working_bytes(self, examples: int) -> int:
        return 16 * _MOST_FEATURES * examples

    def gram(self, x: np.ndarray, x_test: np.ndarray, workspace: Workspace) -> Gram:
        # Computing it again is faster than reading it.
        return super().gram(self._of_examples(x), self._features(x_test), workspace._replace(cache=None))

    def across(self, x: np.ndarray, new: np.ndarray, workspace: Workspace) -> tuple[np.ndarray, np.ndarray]:
        return super().across(self._of_examples(x), self._features(new), workspace)

    def cache_bytes(self, m: int, test_size: int) -> int:
        return 0

    def _of_examples(self, x: np.ndarray) -> np.ndarray:
        """Every batch of new examples is set against the same `x`."""
        if self._known is None or self._known[0] is not x:
            self._known = x, self._features(x)
        return self._known[1]

    def _features(self, x: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True), jax.default_device(float64_devices()[0]):
            batches = [
                np.asarray(_scaled_features(self._name, padded(x[rows], _BATCH).astype(np.float64)))
                for rows in blocks(len(x), _BATCH)
            ]
        return np.concatenate(batches)[: len(x)] if batches else np.empty((0, 0))


@compiled(static=1)
def _scaled_features(name: str, x: jax.Array) -> jax.Array:
    """At a mean square of 1/2, the mean squared difference is 1 - cos."""
    features = FEATURES[name](x)
    return features / jnp.sqrt(2 * jnp.mean(features**2, axis=1, keepdims=True) + 1e-24)
