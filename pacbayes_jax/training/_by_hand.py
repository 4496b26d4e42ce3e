"""The public `init` and `step`, for a loop of the user's own. `fit` takes the same `slopes`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.certificates._distributions import Distribution
from pacbayes_jax.certificates._losses import Loss
from pacbayes_jax.certificates._network import Examples, Network, scaled
from pacbayes_jax.training._objectives import Objective
from pacbayes_jax.training._step import (
    Metrics,
    Parameters,
    Slopes,
    State,
    first_state,
    next_state,
    slopes,
    zeros,
)
from pacbayes_jax.training._surrogates import bounded_cross_entropy

_DEFAULT_LOSS = bounded_cross_entropy()


def init(prior: Distribution, optimizer: optax.GradientTransformation) -> State:
    """Starts training, with the posterior equal to the prior.

    Args:
        prior: Any distribution, such as an earlier posterior. Only its random arrays are trained.
        optimizer: Any optax transformation. It moves the locations' offsets from the prior and the
            logarithms of the scales' ratios, so weight decay pulls towards the prior.

    Returns:
        The state at step 0.
    """
    if not prior.scale:
        raise InputError("The prior has no random array, so there is nothing to train. Give one a scale.")
    parameters = Parameters(zeros(prior, prior.scale), zeros(prior, prior.scale), {})
    return first_state(parameters, optimizer.init(parameters))


def step(
    key: jax.Array,
    state: State,
    batch: tuple[Any, Any],
    *,
    network: Network,
    prior: Distribution,
    optimizer: optax.GradientTransformation,
    objective: Objective | Callable[[jax.Array, jax.Array], jax.Array],
    loss: Loss = _DEFAULT_LOSS,
) -> tuple[State, Metrics]:
    """Takes one step, with one draw of the weights. It is pure, so you may `jit`, `scan` and `vmap` it.

    Args:
        key: A JAX random key for this step's draw.
        state: The state from `init`, or from the last step.
        batch: The inputs and their targets, with a row for each example. uint8 inputs are divided by 255.
            Any examples will do, augmented ones too.
        network: The network whose weights the prior describes.
        prior: The prior that `init` was given.
        optimizer: The transformation that `init` was given.
        objective: A shipped objective, or any function in JAX from the mean loss and the KL to a scalar.
        loss: A function with a gradient, from the outputs and the targets to one loss for each example. The
            default is `bounded_cross_entropy()`.

    Returns:
        The next state, and this step's metrics.
    """
    formula = (
        objective if isinstance(objective, Objective) else Objective(lambda loss, kl, _: objective(loss, kl))
    )
    data = jax.tree.map(jnp.asarray, Examples(scaled(batch[0]), batch[1]))

    def slopes_at(parameters: Parameters) -> Slopes:
        unit = Distribution(zeros(prior, prior.scale), dict.fromkeys(prior.scale, 1.0), prior.family)
        return slopes(network, prior, parameters, unit.sample(key), data, loss, formula, state.lam)

    found = slopes_at(state.parameters)
    updates, optimizer_state = optax.with_extra_args_support(optimizer).update(
        found.gradient,
        state.optimizer,
        state.parameters,
        value=found.metrics.objective,
        grad=found.gradient,
        value_fn=lambda parameters: _with_gradient(slopes_at, parameters),
    )
    return next_state(
        state, optax.apply_updates(state.parameters, updates), optimizer_state, found
    ), found.metrics


def _with_gradient(slopes_at: Callable[[Parameters], Slopes], parameters: Parameters) -> jax.Array:
    """Returns the objective in a form that a line search can differentiate."""
    still = jax.lax.stop_gradient(parameters)
    found = slopes_at(still)
    return found.metrics.objective + optax.tree.vdot(found.gradient, optax.tree.sub(parameters, still))
