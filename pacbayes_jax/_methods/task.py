"""What is predicted: the loss that a bound is on, the surrogate that trains for it, and the words for it."""

import dataclasses
import math
import numbers
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from pacbayes_jax._base.compiling import compiled
from pacbayes_jax._base.errors import InputError, blaming_user
from pacbayes_jax._base.tracing import Traced
from pacbayes_jax._methods.evidence import Measure
from pacbayes_jax.certificates._losses import Loss, counted, of_one_example, zero_one
from pacbayes_jax.certificates._network import Network, scaled
from pacbayes_jax.training._surrogates import cross_entropy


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
        """Returns the least and greatest losses that a processor with this `rounding` could give."""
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


def sizes_of(outputs: np.ndarray) -> np.ndarray:
    """Returns the size that each row's rounding is relative to. An output near 0 comes of larger terms."""
    largest = np.abs(outputs).max(axis=1, keepdims=True)
    return np.maximum(largest, np.nan_to_num(np.median(largest)))


@compiled(static=1)
def _each(loss: Traced, outputs: Any, targets: Any) -> jax.Array:
    return jax.vmap(loss)(outputs, targets)
