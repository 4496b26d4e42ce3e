"""Minibatches in which some examples count more than others, as for groups or rare classes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax.certificates._network import Examples


class WeightedExamples(NamedTuple):
    """Examples that are sampled in proportion to their weights. `thresholds` cut up the range of 32 bits."""

    x: Any
    y: Any
    thresholds: Any

    def take(self, indices: jax.Array) -> Examples:
        return Examples(self.x, self.y).take(indices)


TrainingData = Examples | WeightedExamples


def weighted(data: Examples, weights: np.ndarray | None) -> TrainingData:
    if weights is None:
        return data
    shares = np.cumsum(weights[:-1], dtype=np.float64) / weights.sum()
    return WeightedExamples(*data, jax.device_put((shares * (2**32 - 1)).astype(np.uint32)))


def minibatch(key: jax.Array, data: TrainingData, batch_size: int) -> Examples:
    """Samples with replacement, unless the examples all weigh the same and fit into one batch."""
    size = len(data.x)
    if isinstance(data, WeightedExamples):
        bits = jax.random.bits(key, (min(batch_size, size),), jnp.uint32)
        return data.take(jnp.searchsorted(data.thresholds, bits, side="right", method="scan_unrolled"))
    rows = jnp.arange(size) if batch_size >= size else jax.random.randint(key, (batch_size,), 0, size)
    return data.take(rows)
