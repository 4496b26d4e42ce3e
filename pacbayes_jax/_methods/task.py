"""What is predicted: the loss that a bound is on, the surrogate that trains for it, and the words for it."""

import dataclasses
import math
import numbers
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from pacbayes_jax._base import user_code
from pacbayes_jax._base.compiling import compiled
from pacbayes_jax._base.errors import InputError, blaming_user
from pacbayes_jax._base.tracing import Traced
from pacbayes_jax._methods.settings import Data
from pacbayes_jax.bounds._statement import decimals, rounded_up
from pacbayes_jax.certificates._losses import Loss, counted, of_one_example, zero_one
from pacbayes_jax.certificates._network import Network, scaled
from pacbayes_jax.data._input_format import InputFormat
from pacbayes_jax.training._surrogates import cross_entropy

_SMOOTHING = 0.1  # Of a standardised target. Below it, the absolute error is rounded off for training.
_LEAK = 0.1  # The share of its slope that a clipped error keeps for training.


class Measure(NamedTuple):
    """All that a stored run knows of its task."""

    kind: str = "classification"  # Or "regression", or "own".
    name: str = ""
    scale: float = 1.0

    @property
    def has_classes(self) -> bool:
        return self.kind == "classification"

    def limit(self, bound: float) -> str:
        return f"{rounded_up(bound):.2%}" if self.has_classes else f"{rounded_up(bound, self.scale):f}"

    def estimate(self, error: float) -> str:
        return f"{error:.{decimals(self.scale)}f}"


@dataclasses.dataclass(frozen=True)
class Task:
    """What a network predicts, and how its mistakes count. Give one to `fit` as `task`.

    Like the model, it must be fixed without sight of the examples.

    Attributes:
        loss: A function in JAX from a batch of outputs and targets to one number in [0, 1] for each example.
            Every bound is on its mean. A NaN counts as 1, and any other value outside that range is refused.
        surrogate: A function of the same form, with a gradient, that training minimises. It may take any
            values, and works best on the scale of `loss`. None means `loss` itself.
        name: What the loss measures, such as "bits per byte".
        scale: What a loss of 1 is worth in those units. Every bound and estimate is multiplied by it.
    """

    loss: Loss
    surrogate: Loss | None = None
    name: str = "your own"
    scale: float = 1.0

    def __post_init__(self) -> None:
        if not (callable(self.loss) and (self.surrogate is None or callable(self.surrogate))):
            raise InputError("A Task's loss and surrogate must be functions of the outputs and the targets.")
        if not (isinstance(self.scale, numbers.Real) and 0 < self.scale < math.inf):
            raise InputError(f"A Task's scale is {self.scale!r}, but must be a positive number.")

    @property
    def _measure(self) -> Measure:
        return Measure("own", str(self.name), float(self.scale))

    @property
    def _posterior_loss(self) -> Loss:
        return Partial(self.surrogate or self.loss)

    @property
    def _plain_loss(self) -> Loss:
        """What trains a plain network, which has no KL to be weighed against."""
        return self._posterior_loss

    def losses(self, outputs: Any, targets: Any) -> np.ndarray:
        """Returns each example's loss in NumPy, with 1 for NaN. No loss can depend on another example."""
        return counted(_each(of_one_example(self.loss, outputs[0], targets[0]), outputs, targets))

    def _try_on(self, network: Network, examples: tuple[Any, Any]) -> None:
        """Meets a loss or a surrogate that does not fit the network, before any training."""
        x, y = (each[:2] for each in examples)
        outputs = jax.eval_shape(network.apply, network.template, scaled(x))
        self.losses(np.zeros(outputs.shape, outputs.dtype), y)
        with blaming_user(
            "The task's surrogate failed",
            "It must map outputs and targets to one number for each example, in JAX.",
        ):
            jax.eval_shape(
                jax.grad(lambda outputs: self._posterior_loss(outputs, y).reshape(len(y)).sum()), outputs
            )

    def _loss_range(self, outputs: np.ndarray, targets: np.ndarray, rounding: float) -> tuple[Any, Any]:
        """Returns the least and the greatest losses that a processor could give, by its relative `rounding`."""
        losses = self.losses(outputs, targets)
        return np.maximum(losses - rounding, 0), np.minimum(losses + rounding, 1)


@dataclasses.dataclass(frozen=True)
class Classification(Task):
    loss: Loss = zero_one
    surrogate: Loss | None = cross_entropy

    @property
    def _measure(self) -> Measure:
        return Measure()

    def losses(self, outputs: Any, targets: Any) -> np.ndarray:
        return zero_one(np.asarray(outputs), np.asarray(targets))

    def _loss_range(self, outputs: np.ndarray, targets: np.ndarray, rounding: float) -> tuple[Any, Any]:
        nudge = rounding * sizes_of(outputs) * (np.arange(outputs.shape[1]) == targets[:, None])
        return zero_one(outputs + nudge, targets), zero_one(outputs - nudge, targets)


@dataclasses.dataclass(frozen=True)
class Regression(Task):
    """It sees standardised targets. `limit` is the error at which it clips, in those units."""

    limit: float = 1.0

    @classmethod
    def clipped_at(cls, max_error: float, spread: float) -> "Regression":
        limit = np.float32(np.clip(max_error / spread * (1 - 1e-6), 1e-30, 1e30))
        name = f"the absolute error in the target's units, clipped at {max_error:.12g}"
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


def task_for(data: Data, inputs: InputFormat) -> Task:
    """Returns the task as it applies to the targets that the splits hold."""
    if data.task == "classification":
        return Classification()
    if inputs.target_scaling:
        return Regression.clipped_at(data.max_error, inputs.target_scaling.spread)
    if not isinstance(task := user_code.load(data.task), Task):
        raise InputError(
            f"The task is a {type(task).__name__}, but must be classification, regression or a "
            "pacbayes_jax.Task."
        )
    if not (packing := inputs.target_packing):
        return task
    from pacbayes_jax.data._packing import unpacked

    def on_rows(loss: Loss) -> Loss:
        return lambda outputs, rows: loss(outputs, unpacked(packing, rows))

    return dataclasses.replace(task, loss=on_rows(task.loss), surrogate=on_rows(task.surrogate or task.loss))


def sizes_of(outputs: np.ndarray) -> np.ndarray:
    """Returns the size that each row's rounding is relative to. An output near 0 comes of larger terms."""
    largest = np.abs(outputs).max(axis=1, keepdims=True)
    return np.maximum(largest, np.nan_to_num(np.median(largest)))


@compiled(static=1)
def _each(loss: Traced, outputs: Any, targets: Any) -> jax.Array:
    return jax.vmap(loss)(outputs, targets)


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
