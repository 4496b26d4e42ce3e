"""Losses with a gradient, which stand in for the error while a classifier trains."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.certificates._losses import Loss


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """Computes -ln p, where p is the softmax probability of the label. It has no upper limit.

    Args:
        logits: The outputs, of shape (examples, classes).
        labels: The class numbers, of shape (examples,).

    Returns:
        The losses, of shape (examples,).
    """
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels)


def soft_error(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """Computes 1 - p, where p is the softmax probability of the label. It lies in [0, 1].

    Args:
        logits: The outputs, of shape (examples, classes).
        labels: The class numbers, of shape (examples,).

    Returns:
        The losses, of shape (examples,).
    """
    return -jnp.expm1(-cross_entropy(logits, labels))


def bounded_cross_entropy(p_min: float = 1e-4) -> Loss:
    """Makes the loss -ln max(p, p_min) / ln(1 / p_min) of "PAC-Bayes with Backprop", which lies in [0, 1].

    Args:
        p_min: The floor on the label's softmax probability p. The loss has no gradient below it, so keep it
            well under 1 / classes.

    Returns:
        A loss from logits of shape (examples, classes) and class numbers to losses of shape (examples,).
    """
    if not 0 < p_min < 1:
        raise InputError(f"p_min is {p_min!r}, but must lie between 0 and 1.")
    return Partial(_bounded_cross_entropy, np.float32(p_min))


def _bounded_cross_entropy(p_min: jax.Array, logits: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.minimum(-cross_entropy(logits, labels) / jnp.log(p_min), 1)
