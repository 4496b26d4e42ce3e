"""Training objectives, which trade a minibatch's loss against the KL. None of them is a certificate."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from pacbayes_jax.bounds._inequalities import confidence_nats

_LAMBDA_MARGIN = 1e-3  # The objective has poles at 0 and 2.
_LEAST_RISK = 1e-6  # The slope of the kl inversion is infinite at 0.
_HALVINGS = 26


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Objective:
    """A shipped objective. Calling it with a mean loss and a KL, both scalars, gives its value.

    It is a pytree, so runs whose objectives differ only in their numbers can be vmapped together.
    """

    _formula: Callable[..., jax.Array]
    _lambda_rate: Any = None
    _parameters: Any = None  # Those of a `LearntObjective`, whose formula takes them in place of lambda.

    def __call__(self, loss: Any, kl: Any, lam: Any = 1.0) -> jax.Array:
        return self._formula(loss, kl, lam)


def pb_quad(n: int, *, delta: float = 0.025, num_priors: int = 1) -> Objective:
    """Makes (sqrt(L + K / 2) + sqrt(K / 2))^2, which is equation (6) of "PAC-Bayes with Backprop".

    Args:
        n: The number of bound examples.
        delta: The chance of failure that the certificate will be stated at.
        num_priors: The number of priors that the certificate will pay for.

    Returns:
        The objective, in which L is the mean loss and K = (KL + ln(2 sqrt(n) num_priors / delta)) / n.
    """
    return Objective(Partial(_quadratic, *_sizes(n, delta, num_priors)))


def pb_lambda(n: int, *, delta: float = 0.025, num_priors: int = 1, learning_rate: float = 1e-4) -> Objective:
    """Makes (L + K / lambda) / (1 - lambda / 2), which is equation (7) of "PAC-Bayes with Backprop".

    Args:
        n: The number of bound examples.
        delta: The chance of failure that the certificate will be stated at.
        num_priors: The number of priors that the certificate will pay for.
        learning_rate: The size of lambda's gradient steps, which start from 1 and alternate with the
            posterior's.

    Returns:
        The objective, in which L is the mean loss and K = (KL + ln(2 sqrt(n) num_priors / delta)) / n.
    """
    return Objective(Partial(_lambda, *_sizes(n, delta, num_priors)), np.float32(learning_rate))


def pb_kl(n: int, *, delta: float = 0.025, num_priors: int = 1) -> Objective:
    """Makes klinv(L, K), which is the certificate's own formula.

    Args:
        n: The number of bound examples.
        delta: The chance of failure that the certificate will be stated at.
        num_priors: The number of priors that the certificate will pay for.

    Returns:
        The objective, in which L is the mean loss and K = (KL + ln(2 sqrt(n) num_priors / delta)) / n.
    """
    return Objective(Partial(_inverted_kl, *_sizes(n, delta, num_priors)))


def pb_classic(n: int, *, delta: float = 0.025, num_priors: int = 1) -> Objective:
    """Makes L + sqrt(K / 2), which is McAllester's bound.

    Args:
        n: The number of bound examples.
        delta: The chance of failure that the certificate will be stated at.
        num_priors: The number of priors that the certificate will pay for.

    Returns:
        The objective, in which L is the mean loss and K = (KL + ln(2 sqrt(n) num_priors / delta)) / n.
    """
    return Objective(Partial(_classic, *_sizes(n, delta, num_priors)))


def bbb(n: int, *, eta: float = 1.0) -> Objective:
    """Makes L + eta KL / n, which is Bayes by Backprop.

    Args:
        n: The number of bound examples.
        eta: The weight of the KL.

    Returns:
        The objective, in which L is the mean loss.
    """
    return Objective(Partial(_bayes_by_backprop, np.float32(n), np.float32(eta)))


def next_lambda(objective: Objective, loss: jax.Array, kl: jax.Array, lam: jax.Array) -> jax.Array:
    """Takes lambda's half of the alternation: one gradient step with the posterior held still."""
    if not learns_lambda(objective):
        return lam
    slope = jax.grad(lambda lam: objective(loss, kl, lam))(lam)
    return jnp.clip(lam - objective._lambda_rate * slope, _LAMBDA_MARGIN, 2 - _LAMBDA_MARGIN)


def learns_lambda(objective: Objective | None) -> bool:
    return objective is not None and objective._lambda_rate is not None


def _sizes(n: int, delta: float, num_priors: int) -> tuple[np.float32, np.float32]:
    return np.float32(n), np.float32(confidence_nats(n, delta, num_priors))


def _quadratic(n: Any, nats: Any, loss: jax.Array, kl: jax.Array, lam: jax.Array) -> jax.Array:
    half_complexity = (kl + nats) / (2 * n)
    return (jnp.sqrt(loss + half_complexity) + jnp.sqrt(half_complexity)) ** 2


def _lambda(n: Any, nats: Any, loss: jax.Array, kl: jax.Array, lam: jax.Array) -> jax.Array:
    return (loss + (kl + nats) / (n * lam)) / (1 - lam / 2)


def _bayes_by_backprop(n: Any, eta: Any, loss: jax.Array, kl: jax.Array, lam: jax.Array) -> jax.Array:
    return loss + eta * kl / n


def _classic(n: Any, nats: Any, loss: jax.Array, kl: jax.Array, lam: jax.Array) -> jax.Array:
    return loss + jnp.sqrt((kl + nats) / (2 * n))


def _inverted_kl(n: Any, nats: Any, loss: jax.Array, kl: jax.Array, lam: jax.Array) -> jax.Array:
    """Finds the largest p with kl(loss || p) <= complexity, with slopes by the implicit function theorem."""
    complexity = (kl + nats) / n
    q, c = jax.lax.stop_gradient((jnp.clip(loss, _LEAST_RISK, 1 - 1e-3), complexity))

    def halve(_: int, bracket: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = bracket
        p = (low + high) / 2
        is_inside = -q * jnp.log1p((p - q) / q) - (1 - q) * jnp.log1p((q - p) / (1 - q)) <= c
        return jnp.where(is_inside, p, low), jnp.where(is_inside, high, p)

    # Short of 1, where both slopes vanish and training could not come back.
    _, p = jax.lax.fori_loop(0, _HALVINGS, halve, (q, jnp.full_like(q, 1 - 1e-4)))
    tangent = p * (1 - p) / (p - q) * (complexity + loss * jnp.log(p * (1 - q) / (q * (1 - p))))
    slopes_only = tangent - jax.lax.stop_gradient(tangent)
    return p + slopes_only
