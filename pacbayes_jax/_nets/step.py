"""One run's training step: a pure function, so that a grid of runs is its `vmap` over `Run` and `State`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pacbayes_jax._nets.families import Family
from pacbayes_jax._nets.network import Examples, Network, Weights
from pacbayes_jax._nets.objectives import Hyperparameters, Objective
from pacbayes_jax._nets.training_noise import pooled_noise
from pacbayes_jax.bounds._divergence import Distribution

_DIVERGED_LOSS = 1e6  # A blow-up can kill every ReLU and then stay finite.

# The learning rate's factor, from the share of the steps that are done.
SCHEDULES: dict[str, Callable[[jax.Array], jax.Array]] = {
    "constant": jnp.ones_like,
    "cosine": optax.cosine_decay_schedule(1.0, 1),
}


@dataclass(frozen=True)
class Recipe:
    """What is compiled into the step."""

    network: Network
    objective: Objective
    family: Family
    batch_size: int
    schedule: str


class Run(NamedTuple):
    """What one run keeps constant."""

    key: jax.Array
    centre: Weights
    hyper: Hyperparameters


class Parameters(NamedTuple):
    """loc = centre + offset, and scale = prior scale * exp(log_ratio). A plain network has no log_ratio.

    Arrays with no offset stay at the centre. A posterior has none for BatchNorm's statistics. Measuring from
    the prior keeps float32's digits where the KL needs them.
    """

    offset: Weights
    log_ratio: Weights
    prior_offset: Weights  # Empty unless the objective moves the prior.


class Metrics(NamedTuple):
    """Of the latest step's minibatch, before its update."""

    objective: jax.Array
    loss: jax.Array
    kl: jax.Array


class State(NamedTuple):
    """Checkpoints name each array by its path in here, so a renamed field needs a migration."""

    step: jax.Array
    parameters: Parameters
    optimizer: optax.OptState
    lam: jax.Array
    metrics: Metrics
    diverged_at: jax.Array  # The first step, counting from 1, that found the run blown up; else 0.


@functools.partial(jax.jit, static_argnames="recipe")
def initial_state(recipe: Recipe, run: Run) -> State:
    """The posterior starts as the prior."""

    objective, network = recipe.objective, recipe.network
    names = network.trainable + (() if objective.is_stochastic else network.statistics)

    def zeros(is_needed: bool) -> Weights:
        return {name: jnp.zeros_like(run.centre[name]) for name in names if is_needed}

    parameters = Parameters(zeros(True), zeros(objective.is_stochastic), zeros(objective.moves_prior))
    return State(
        step=jnp.int32(0),
        parameters=parameters,
        optimizer=_optimizer(recipe, run.hyper, jnp.int32(0)).init(parameters),
        lam=jnp.float32(1),
        metrics=Metrics(jnp.float32(0), jnp.float32(0), jnp.float32(0)),
        diverged_at=jnp.int32(0),
    )


@functools.partial(jax.jit, static_argnames="recipe", donate_argnames="state")
def advance(recipe: Recipe, run: Run, state: State, data: Examples, pool: jax.Array, steps: int) -> State:
    """Takes `steps` steps. The count is traced, so every way of cutting a run up executes the same code."""
    return jax.lax.fori_loop(0, steps, lambda _, state: step(recipe, run, state, data, pool), state)


def step(recipe: Recipe, run: Run, state: State, data: Examples, pool: jax.Array) -> State:
    """One update, from one minibatch and one weight draw, both decided by the run's key and the step."""
    objective, hyper = recipe.objective, run.hyper
    batch_key, noise_key = jax.random.split(jax.random.fold_in(run.key, state.step))
    offset, log_ratio, prior_offset = state.parameters
    weights = {name: run.centre[name] + offset[name] for name in offset}

    # All three are empty for a plain network.
    noise = pooled_noise(noise_key, pool, log_ratio)
    gap = jax.tree.map(jnp.subtract, offset, prior_offset) if objective.moves_prior else offset
    distance = {name: gap[name] * (1 / hyper.prior_scale) for name in log_ratio}
    kl_terms = [recipe.family.kl(distance[name], log_ratio[name]).ravel() for name in log_ratio]
    for name in log_ratio:
        weights[name] += jnp.exp(log_ratio[name] + jnp.log(hyper.prior_scale)) * noise[name]
    # Without the barrier, XLA on a CPU fuses the terms into a reduction that is several times slower.
    kl = jnp.maximum(sum(terms.sum() for terms in jax.lax.optimization_barrier(kl_terms)), jnp.float32(0))

    batch = _minibatch(batch_key, data, recipe)
    statistics: Weights = {}
    if objective.is_stochastic or recipe.network.apply_in_training is None:
        loss, loss_gradient = _loss_and_gradient(recipe, run, weights, batch)
    else:
        (loss, statistics), loss_gradient = _in_training_mode(recipe, run, weights, batch, noise_key)
    lam = objective.next_lambda(loss, kl, state.lam, hyper)
    value, (per_loss, per_kl) = jax.value_and_grad(objective.value, argnums=(0, 1))(loss, kl, lam, hyper)

    gradient = Parameters({name: per_loss * array for name, array in loss_gradient.items()}, {}, {})
    for name in log_ratio:
        by_distance, by_log_ratio = recipe.family.kl_gradient(distance[name], log_ratio[name])
        perturbation = (per_loss * hyper.prior_scale) * jnp.exp(log_ratio[name]) * noise[name]
        gradient.offset[name] += (per_kl / hyper.prior_scale) * by_distance
        gradient.log_ratio[name] = loss_gradient[name] * perturbation + per_kl * by_log_ratio
        if objective.moves_prior:
            gradient.prior_offset[name] = (-per_kl / hyper.prior_scale) * by_distance

    updates, optimizer = _optimizer(recipe, hyper, state.step).update(gradient, state.optimizer)
    parameters = optax.apply_updates(state.parameters, updates)
    parameters.offset.update({name: array - run.centre[name] for name, array in statistics.items()})
    just_diverged = (state.diverged_at == 0) & ~(jnp.isfinite(value) & (loss < _DIVERGED_LOSS))
    return State(
        step=state.step + 1,
        parameters=parameters,
        optimizer=optimizer,
        lam=lam,
        metrics=Metrics(value, loss, kl),
        diverged_at=jnp.where(just_diverged, state.step + 1, state.diverged_at),
    )


one_step = jax.jit(step, static_argnames="recipe")


@jax.jit
def posterior(run: Run, state: State) -> Distribution:
    """A plain network has locations and no scales."""
    offset, log_ratio, _ = state.parameters
    return Distribution(
        loc=run.centre | {name: run.centre[name] + offset[name] for name in offset},
        scale=jax.tree.map(lambda t: run.hyper.prior_scale * jnp.exp(t), log_ratio),
    )


def is_sound(weights: Distribution) -> bool:
    is_finite = all(np.isfinite(array).all() for array in jax.tree.leaves(weights))
    return is_finite and all(np.min(scale) > 0 for scale in weights.scale.values())


def _optimizer(recipe: Recipe, hyper: Hyperparameters, step: jax.Array) -> optax.GradientTransformation:
    return optax.sgd(hyper.learning_rate * SCHEDULES[recipe.schedule](step / hyper.steps), hyper.momentum)


def _minibatch(key: jax.Array, data: Examples, recipe: Recipe) -> Examples:
    """Sampled with replacement; the whole set when the batch is as large."""
    size = len(data.y)
    if recipe.batch_size >= size:
        return data.take(jnp.arange(size))
    return data.take(jax.random.randint(key, (recipe.batch_size,), 0, size))


def _in_training_mode(
    recipe: Recipe, run: Run, weights: Weights, batch: Examples, key: jax.Array
) -> tuple[tuple[jax.Array, Weights], Weights]:
    """The mean loss and the new statistics, and the gradient, with dropout and the batch's own statistics."""

    def loss(weights: Weights) -> tuple[jax.Array, Weights]:
        assert recipe.network.apply_in_training
        logits, statistics = recipe.network.apply_in_training(run.centre | weights, batch.x, key)
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch.y).mean(), statistics

    return jax.value_and_grad(loss, has_aux=True)(weights)


def _loss_and_gradient(
    recipe: Recipe, run: Run, weights: Weights, batch: Examples
) -> tuple[jax.Array, Weights]:
    """The batch's mean loss, accumulated over micro-batches where the network asks for them."""
    size = len(batch.y)

    @jax.value_and_grad
    def share_of_loss(weights: Weights, part: Examples, counts: jax.Array) -> jax.Array:
        log_p = -optax.softmax_cross_entropy_with_integer_labels(
            recipe.network.apply(run.centre | weights, part.x), part.y
        )
        return jnp.sum(recipe.objective.loss(log_p, run.hyper), where=counts) / size

    micro_batch = recipe.network.micro_batch
    if micro_batch is None or size <= micro_batch:
        return share_of_loss(weights, batch, jnp.ones(size, bool))

    def add_part(total: tuple[jax.Array, Weights], rows: jax.Array) -> tuple[tuple[jax.Array, Weights], None]:
        return jax.tree.map(
            jnp.add, total, share_of_loss(weights, batch.take(rows % size), rows < size)
        ), None

    rows = jnp.arange(size + -size % micro_batch).reshape(-1, micro_batch)
    return jax.lax.scan(add_part, (jnp.float32(0), jax.tree.map(jnp.zeros_like, weights)), rows)[0]
