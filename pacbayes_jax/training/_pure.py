"""The public `init` and `step`, for a training loop of the user's own."""

import dataclasses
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
    State,
    at_prior,
    evaluate,
    first_state,
    next_state,
    out_of_basis,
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
    if type(prior) is not Distribution:
        raise InputError(
            "This step needs a plain Distribution as the prior. Train your own Posterior with fit."
        )
    if not prior.scale:
        raise InputError("The prior has no random array, so there is nothing to train. Give one a scale.")
    parameters = at_prior(prior)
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
    of_function = Objective(lambda loss, kl, lam: objective(loss, kl))
    formula = objective if isinstance(objective, Objective) else of_function
    data = jax.tree.map(jnp.asarray, Examples(scaled(batch[0]), batch[1]))
    noise = Distribution(zeros(prior, prior.scale), dict.fromkeys(prior.scale, 1.0), prior.family).sample(key)

    if prior.basis:  # The offsets and the noise are in the prior's basis.
        plain = network.apply
        network = dataclasses.replace(
            network, apply=lambda weights, x: plain(out_of_basis(weights, prior), x)
        )

    def value_fn(parameters: Parameters) -> jax.Array:
        """Returns the objective in a form that a line search can differentiate."""
        still = jax.lax.stop_gradient(parameters)
        there = evaluate(network, prior, still, noise, data, loss, formula, state.lam)
        return there.metrics.objective + optax.tree.vdot(there.gradient, optax.tree.sub(parameters, still))

    found = evaluate(network, prior, state.parameters, noise, data, loss, formula, state.lam)
    extras = {"value": found.metrics.objective, "grad": found.gradient, "value_fn": value_fn}
    update = optax.with_extra_args_support(optimizer).update
    updates, optimizer_state = update(found.gradient, state.optimizer, state.parameters, **extras)
    parameters = optax.apply_updates(state.parameters, updates)
    return next_state(state, parameters, optimizer_state, found.lam, found.metrics), found.metrics
