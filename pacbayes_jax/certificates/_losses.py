"""Losses into [0, 1], which are what a certificate can bound."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax._base.errors import InputError, blaming_user
from pacbayes_jax._base.tracing import Traced

Loss = Callable[[Any, Any], Any]
"""A function in JAX from a batch of outputs and their targets to one loss for each example."""


def zero_one(logits: Any, labels: Any) -> Any:
    """Marks the misclassified examples. A tie or a NaN counts as a mistake.

    Args:
        logits: The outputs, of shape (examples, classes).
        labels: The class numbers, of shape (examples,).

    Returns:
        Booleans of shape (examples,), which are true unless the label's logit beats every other.
    """
    library = np if isinstance(logits, np.ndarray) else jnp
    if logits.ndim != 2 or logits.shape[1] < 2 or labels.shape != logits.shape[:1]:
        raise InputError(
            f"The outputs have shape {logits.shape} and the labels {labels.shape}, but the error needs a "
            "logit for each of two or more classes, and one class number for each example."
        )
    is_own = library.arange(logits.shape[1]) == library.asarray(labels)[:, None]
    own = library.where(is_own, logits, -np.inf).max(axis=1, keepdims=True)
    return (own > logits).sum(axis=1) != logits.shape[1] - 1


def of_one_example(loss: Loss, output: Any, target: Any) -> Traced:
    """Freezes the loss on a batch of one, so that no example's loss can depend on another example."""

    def alone(output: jax.Array, target: Any) -> jax.Array:
        return loss(output[None], jax.tree.map(lambda array: array[None], target)).reshape(())

    cure = "It must map outputs and targets to one number for each example, in JAX."
    with blaming_user("The loss failed", cure):
        return Traced(alone, output, target)


def counted(losses: Any) -> np.ndarray:
    """Returns the losses in float64, with 1 for NaN. No bound holds for a loss outside [0, 1]."""
    values = np.asarray(losses).astype(np.float64)
    values[np.isnan(values)] = 1
    if values.min() < 0 or values.max() > 1:
        raise InputError(
            f"The loss took values from {values.min():.9g} to {values.max():.9g}, but must lie in [0, 1]. "
            "Clip and rescale it by constants that are fixed in advance."
        )
    return values
