"""Wraps a user's own objective, optimiser and schedule, once each has been tried out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial

from pacbayes_jax._base.errors import blaming_user
from pacbayes_jax._base.tracing import Traced
from pacbayes_jax.training._learnt_objective import LearntObjective
from pacbayes_jax.training._objectives import Objective


def users_objective(function: Callable[..., jax.Array], n: int) -> Objective:
    """Wraps a function of (loss, KL, n). Whatever it is, it cannot make a certificate false."""
    return Objective(Partial(traced_objective(function), np.float32(n)))


def learnt_objective(given: Any, n: int, batch_size: int) -> Objective:
    """Wraps a `LearntObjective`, for minibatches of this size."""
    trace = traced_objective(given, batch_size)
    return Objective(Partial(trace, np.float32(n)), _parameters=[jax.tree.map(np.float32, given.init())])


def traced_objective(function: Any, batch_size: int = 2) -> Traced:
    if isinstance(function, LearntObjective):
        with blaming_user(
            "The objective failed", "It must map (losses, kl, n, parameters) to a scalar, in JAX."
        ):
            one, parameters = np.float32(1), [jax.tree.map(np.float32, function.init())]
            arguments = (one, np.ones(batch_size, np.float32), one, parameters)
            trace = Traced(lambda n, losses, kl, own: function(losses, kl, n, *own), *arguments)
            jax.eval_shape(jax.grad(trace, argnums=(1, 2, 3)), *arguments)
            return trace
    with blaming_user("The objective failed", "It must map (loss, kl, n) to a scalar, in JAX."):
        jax.eval_shape(jax.grad(lambda *each: function(*each), argnums=(0, 1)), *np.ones(3, np.float32))
        return Traced(lambda n, loss, kl, lam: function(loss, kl, n), *np.ones(4, np.float32))


@dataclass(frozen=True)
class UsersOptimizer:
    """Holds an optax transformation, or a function from a learning rate to one."""

    given: Any

    def __call__(self, rate: jax.Array, momentum: jax.Array) -> optax.GradientTransformation:
        return self.given if isinstance(self.given, optax.GradientTransformation) else self.given(rate)


def users_schedule(schedule: Callable[..., Any]) -> Traced:
    cure = "It must map a step count to a factor on the learning rate, as optax's schedules do."
    with blaming_user("The schedule failed", cure):
        return Traced(lambda step, _: jnp.float32(schedule(step)).reshape(()), np.int32(0), np.float32(0))
