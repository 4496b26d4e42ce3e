"""Training objectives, numbered as in "PAC-Bayes with Backprop". None of them is a certificate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from pacbayes_jax._errors import InputError

_LAMBDA_MARGIN = 1e-3  # The objective has poles at 0 and 2.
_LEAST_RISK = 1e-6  # The slope of the kl inversion is infinite at 0.
_HALVINGS = 26


class Hyperparameters(NamedTuple):
    """A run's float32 scalars. They are traced, so runs that differ only here share one compiled step."""

    learning_rate: jax.Array
    momentum: jax.Array
    steps: jax.Array
    prior_scale: jax.Array
    p_min: jax.Array
    eta: jax.Array
    lambda_learning_rate: jax.Array
    n: jax.Array
    confidence_nats: jax.Array  # ln(2 sqrt(n) J / delta)


@dataclass(frozen=True)
class Objective:
    """`loss` maps the true label's log-probability to a loss; `value` maps (loss, KL, lambda) to a scalar."""

    loss: Callable[[jax.Array, Hyperparameters], jax.Array]
    value: Callable[[jax.Array, jax.Array, jax.Array, Hyperparameters], jax.Array]
    is_stochastic: bool = True
    learns_lambda: bool = False
    moves_prior: bool = False  # The KL is then to a prior that has seen the data, and bounds nothing.
    integrates_last_layer: bool = False  # The label's probability is then over the last layer's noise.

    @property
    def uses_p_min(self) -> bool:
        return self.loss in (_bounded_cross_entropy, _released_cross_entropy)

    def next_lambda(
        self, loss: jax.Array, kl: jax.Array, lam: jax.Array, hyper: Hyperparameters
    ) -> jax.Array:
        """Lambda's half of the alternation: one gradient step with the posterior held still."""
        if not self.learns_lambda:
            return lam
        slope = jax.grad(self.value, argnums=2)(loss, kl, lam, hyper)
        return jnp.clip(lam - hyper.lambda_learning_rate * slope, _LAMBDA_MARGIN, 2 - _LAMBDA_MARGIN)


def _cross_entropy(log_p: jax.Array, hyper: Hyperparameters) -> jax.Array:
    return -log_p


def _bounded_cross_entropy(log_p: jax.Array, hyper: Hyperparameters) -> jax.Array:
    """-ln max(p, p_min) / ln(1 / p_min), in [0, 1]."""
    return jnp.minimum(log_p / jnp.log(hyper.p_min), 1)


def _released_cross_entropy(log_p: jax.Array, hyper: Hyperparameters) -> jax.Array:
    """The paper's released code divides by sqrt(ln(1 / p_min)), so its loss can exceed 1."""
    return _bounded_cross_entropy(log_p, hyper) * jnp.sqrt(-jnp.log(hyper.p_min))


def _chance_wrong(log_p: jax.Array, hyper: Hyperparameters) -> jax.Array:
    return -jnp.expm1(log_p)


def _quadratic(loss: jax.Array, kl: jax.Array, lam: jax.Array, hyper: Hyperparameters) -> jax.Array:
    """Equation (6)."""
    half_complexity = (kl + hyper.confidence_nats) / (2 * hyper.n)
    return (jnp.sqrt(loss + half_complexity) + jnp.sqrt(half_complexity)) ** 2


def _lambda(loss: jax.Array, kl: jax.Array, lam: jax.Array, hyper: Hyperparameters) -> jax.Array:
    """Equation (7)."""
    return (loss + (kl + hyper.confidence_nats) / (hyper.n * lam)) / (1 - lam / 2)


def _bayes_by_backprop(loss: jax.Array, kl: jax.Array, lam: jax.Array, hyper: Hyperparameters) -> jax.Array:
    """Equation (8)."""
    return loss + hyper.eta * kl / hyper.n


def _classic(loss: jax.Array, kl: jax.Array, lam: jax.Array, hyper: Hyperparameters) -> jax.Array:
    """McAllester's bound, which is Pinsker's relaxation of the kl bound."""
    return loss + jnp.sqrt((kl + hyper.confidence_nats) / (2 * hyper.n))


def _inverted_kl(loss: jax.Array, kl: jax.Array, lam: jax.Array, hyper: Hyperparameters) -> jax.Array:
    """The largest p with kl(loss || p) <= complexity, differentiated by the implicit function theorem."""
    complexity = (kl + hyper.confidence_nats) / hyper.n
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


def _loss_alone(loss: jax.Array, kl: jax.Array, lam: jax.Array, hyper: Hyperparameters) -> jax.Array:
    return loss


OBJECTIVES = {
    "pb_quad": Objective(_bounded_cross_entropy, _quadratic),
    "pb_lambda": Objective(_bounded_cross_entropy, _lambda, learns_lambda=True),
    "pb_kl": Objective(_bounded_cross_entropy, _inverted_kl),
    "pb_classic": Objective(_bounded_cross_entropy, _classic),
    "bbb": Objective(_cross_entropy, _bayes_by_backprop),
    "sgd": Objective(_cross_entropy, _loss_alone, is_stochastic=False),
    "pb_quad_as_published": Objective(_released_cross_entropy, _quadratic, moves_prior=True),
}


LOSSES = ("cross_entropy", "soft_error", "gibbs_error")


def with_loss(objective: Objective, loss: str) -> Objective:
    if loss == "cross_entropy":  # Each objective has its own form of it.
        return objective
    return replace(objective, loss=_chance_wrong, integrates_last_layer=loss == "gibbs_error")


def users_objective(function: Callable[..., jax.Array]) -> Objective:
    """From (loss in [0, 1], KL, n) to a scalar. Whatever it is, it cannot make a certificate false."""
    try:
        jax.eval_shape(jax.grad(function, argnums=(0, 1)), *jnp.ones(3, jnp.float32))
    except Exception as error:  # It is the user's code, and may raise anything.
        raise InputError(
            f"The objective failed: {type(error).__name__}: {error}\nIt must map (loss, kl, n) to a scalar, "
            "in JAX."
        ) from error
    return Objective(_bounded_cross_entropy, lambda loss, kl, lam, hyper: function(loss, kl, hyper.n))
