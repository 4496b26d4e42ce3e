"""One step of a posterior's training. `fit` and the public `step` both descend the gradient of `evaluate`."""

from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.certificates._distributions import Distribution, Weights, ready
from pacbayes_jax.certificates._losses import Loss
from pacbayes_jax.certificates._network import Examples, Network
from pacbayes_jax.training._objectives import Objective, next_lambda

_DIVERGED_LOSS = 1e6  # A blow-up can kill every ReLU and then stay finite.


class Parameters(NamedTuple):
    """What the optimiser moves: loc = prior loc + offset, and scale = prior scale * exp(log_ratio).

    Measuring from the prior keeps float32's digits where the KL needs them. A plain network has no ratios.
    """

    offset: Weights
    log_ratio: Weights


class Metrics(NamedTuple):
    """Scalars from one step's minibatch, before its update. None of them is a bound.

    Attributes:
        objective: The value of the objective.
        loss: The mean loss under one draw of the weights.
        kl: The KL divergence in nats, summed in float32.
    """

    objective: jax.Array
    loss: jax.Array
    kl: jax.Array


# Checkpoints name each array by its path in here, so a renamed field needs a migration.
class State(NamedTuple):
    """The state of training. It is a pytree, and only the attributes below are public.

    Attributes:
        step: The number of steps that have been taken.
        diverged_at: The first step, counting from 1, whose objective was not finite or whose loss was above
            a million. It is 0 while training is sound.
    """

    step: jax.Array
    parameters: Any
    optimizer: optax.OptState
    lam: jax.Array
    metrics: Metrics
    diverged_at: jax.Array


class Evaluation(NamedTuple):
    """The objective on one minibatch. `kl_gradient` is the KL's part of the gradient by the offsets."""

    gradient: Any
    kl_gradient: Weights
    lam: jax.Array
    metrics: Metrics


def posterior(state: State, prior: Distribution) -> Distribution:
    """Reads the posterior out of the state.

    Args:
        state: Any state of training.
        prior: The prior that `init` was given.

    Returns:
        The posterior, with a scale for each weight of the random arrays. It can be the next prior.
    """
    offset, log_ratio = state.parameters.offset, state.parameters.log_ratio
    return Distribution(
        out_of_basis(prior.loc | {name: prior.loc[name] + offset[name] for name in offset}, prior),
        {name: prior.scale[name] * jnp.exp(log_ratio[name]) for name in log_ratio},
        prior.family,
        prior.basis,
    )


def out_of_basis(weights: Any, prior: Distribution) -> Weights:
    moves = {name: basis.applied(weights[name] - prior.loc[name]) for name, basis in prior.basis.items()}
    return weights | {name: prior.loc[name] + move for name, move in moves.items()}


def zeros(prior: Distribution, names: Collection[str]) -> Weights:
    return {name: jnp.zeros(prior.loc[name].shape, jnp.float32) for name in names}


def at_prior(prior: Distribution) -> Parameters:
    return Parameters(zeros(prior, prior.scale), zeros(prior, prior.scale))


def first_state(parameters: Any, optimizer: optax.OptState) -> State:
    metrics = Metrics(jnp.float32(0), jnp.float32(0), jnp.float32(0))
    return State(jnp.int32(0), parameters, optimizer, jnp.float32(1), metrics, jnp.int32(0))


def next_state(
    state: State, parameters: Any, optimizer: optax.OptState, lam: jax.Array, metrics: Metrics
) -> State:
    is_sound = jnp.isfinite(metrics.objective) & (metrics.loss < _DIVERGED_LOSS)
    diverged_at = jnp.where((state.diverged_at == 0) & ~is_sound, state.step + 1, state.diverged_at)
    return State(state.step + 1, parameters, optimizer, lam, metrics, diverged_at)


def evaluate(
    network: Network,
    prior: Distribution,
    parameters: Parameters,
    noise: Weights,
    batch: Examples,
    loss: Loss,
    objective: Objective,
    lam: jax.Array,
    integrated: Collection[str] = (),
) -> Evaluation:
    """Differentiates by hand around the network's own gradient, which spares several passes over the weights.

    `noise` is the draw's unit noise. That of the arrays in `integrated` is averaged over instead.
    """
    (offset, log_ratio), scales, family = parameters, prior.scale, ready(prior.family)
    weights = {name: prior.loc[name] + offset[name] for name in offset}
    distance = {name: offset[name] * (1 / scales[name]) for name in offset}
    kl_terms = [family.kl(distance[name], log_ratio[name]).ravel() for name in offset]
    variances = {}
    for name in offset:
        deviation = jnp.exp(log_ratio[name] + jnp.log(scales[name]))
        if name in integrated:
            variances[name] = deviation**2
        else:
            weights[name] += deviation * noise[name]
    # XLA on a CPU would fuse the terms into a reduction that is several times slower. The barrier stops its
    # own fusion, and the rounding, which changes nothing, stops its library's.
    kl_terms = [jax.lax.reduce_precision(terms, exponent_bits=8, mantissa_bits=23) for terms in kl_terms]
    kl = jnp.maximum(sum(terms.sum() for terms in jax.lax.optimization_barrier(kl_terms)), jnp.float32(0))

    mean_loss, (by_weight, by_variance) = batch_loss(network, prior.loc, (weights, variances), batch, loss)
    lam = next_lambda(objective, mean_loss, kl, lam)
    value, (per_loss, per_kl) = jax.value_and_grad(objective, (0, 1))(mean_loss, kl, lam)

    gradient, kl_gradient = Parameters({}, {}), {}
    for name in offset:
        by_distance, by_log_ratio = family.kl_gradient(distance[name], log_ratio[name])
        if name in variances:
            through_loss = (2 * per_loss) * by_variance[name] * variances[name]
        else:
            weighted_noise = (per_loss * scales[name]) * jnp.exp(log_ratio[name]) * noise[name]
            through_loss = by_weight[name] * weighted_noise
        kl_gradient[name] = (per_kl / scales[name]) * by_distance
        gradient.offset[name] = per_loss * by_weight[name] + kl_gradient[name]
        gradient.log_ratio[name] = through_loss + per_kl * by_log_ratio
    return Evaluation(gradient, kl_gradient, lam, Metrics(value, mean_loss, kl))


def batch_loss(
    network: Network, fixed: Weights, arrays: tuple[Weights, Weights], batch: Examples, loss: Loss
) -> Any:
    """Returns the mean loss, and its gradient by the weights and by the variances that are in `arrays`."""
    size = len(batch.x)

    @jax.value_and_grad
    def share_of_loss(arrays: tuple[Weights, Weights], part: Examples, counts: jax.Array) -> jax.Array:
        weights, variances = fixed | arrays[0], arrays[1]
        if variances:
            from pacbayes_jax.training import _gibbs

            losses = -jnp.expm1(_gibbs.log_chance_right(network, weights, variances, *part))
        else:
            losses = loss(network.apply(weights, part.x), part.y)
        if losses.size != len(counts):
            raise InputError(f"The loss has shape {losses.shape}, but must be one number for each example.")
        return jnp.sum(losses.ravel(), where=counts) / size

    micro_batch = network.micro_batch
    if micro_batch is None or size <= micro_batch:
        return share_of_loss(arrays, batch, jnp.ones(size, bool))

    def add_part(total: Any, rows: jax.Array) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, share_of_loss(arrays, batch.take(rows % size), rows < size)), None

    rows = jnp.arange(size + -size % micro_batch).reshape(-1, micro_batch)
    nothing = (jnp.float32(0), jax.tree.map(jnp.zeros_like, arrays))
    return jax.lax.scan(add_part, nothing, rows, unroll=2)[0]  # Two parts can run on two cores.
