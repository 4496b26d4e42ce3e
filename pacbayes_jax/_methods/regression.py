"""Regression, whose loss is the absolute error, clipped."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from pacbayes_jax._methods.evidence import Measure
from pacbayes_jax._methods.task import Task, sizes_of
from pacbayes_jax.certificates._losses import Loss

_SMOOTHING = 0.1  # Of a standardised target. Below it, the absolute error is rounded off for training.
_LEAK = 0.1  # The share of its slope that a clipped error keeps for training.


@dataclasses.dataclass(frozen=True)
class Regression(Task):
    """It sees standardised targets. `limit` is the error at which it clips, in those units."""

    limit: float = 1.0

    @classmethod
    def clipped_at(cls, max_error: float, spread: float) -> "Regression":
        limit = np.float32(np.clip(max_error / spread * (1 - 1e-6), 1e-30, 1e30))
        name = Measure.of_regression(max_error).name
        return cls(
            Partial(_clipped_error, limit), Partial(_leaky_error, limit), name, max_error, float(limit)
        )

    @property
    def _measure(self) -> Measure:
        return Measure("regression", self.name, self.scale)

    @property
    def _posterior_loss(self) -> Loss:
        assert self.surrogate
        return self.surrogate

    @property
    def _plain_loss(self) -> Loss:
        return Partial(_smooth_error)

    def _loss_range(self, outputs: np.ndarray, targets: np.ndarray, rounding: float) -> tuple[Any, Any]:
        moved = rounding * sizes_of(outputs.reshape(-1, 1)).ravel() / self.limit
        losses = self.losses(outputs, targets)
        return np.maximum(losses - moved, 0), np.minimum(losses + moved, 1)


def _clipped_error(limit: Any, outputs: jax.Array, targets: jax.Array) -> jax.Array:
    """Adds the rounding of the target to float32, so that it goes against the bound."""
    errors = jnp.abs(outputs.reshape(targets.shape) - targets) + 2**-23 * jnp.abs(targets)
    return jnp.minimum(errors / limit, 1)


def _smooth_error(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    # Clipping a wild target leaves the slope as it is, and keeps the loss from looking like divergence.
    return jnp.hypot(outputs.reshape(targets.shape) - targets.clip(-1e3, 1e3), _SMOOTHING) - _SMOOTHING


def _leaky_error(limit: Any, outputs: jax.Array, targets: jax.Array) -> jax.Array:
    errors = jnp.abs(outputs.reshape(targets.shape) - targets) / limit
    return jnp.where(errors < 1, errors, 1 + _LEAK * (errors - jax.lax.stop_gradient(errors)))
