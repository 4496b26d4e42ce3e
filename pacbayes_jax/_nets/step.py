"""One run's training step: a pure function, so that a grid of runs is its `vmap` over `Run` and `State`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pacbayes_jax._nets.batch_loss import batch_loss
from pacbayes_jax._nets.network import Examples, Weights
from pacbayes_jax._nets.objectives import Hyperparameters
from pacbayes_jax._nets.recipe import Recipe, Run
from pacbayes_jax._nets.training_noise import pooled_noise
from pacbayes_jax.bounds._divergence import Distribution

_DIVERGED_LOSS = 1e6  # A blow-up can kill every ReLU and then stay finite.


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
    objective, network, hyper = recipe.objective, recipe.network, run.hyper
    names = tuple(_prior_scales(recipe, hyper)) or network.trainable + network.statistics

    def zeros(is_needed: bool) -> Weights:
        return {name: jnp.zeros_like(run.centre[name]) for name in names if is_needed}

    parameters = Parameters(zeros(True), zeros(objective.is_stochastic), zeros(objective.moves_prior))
    return State(
        step=jnp.int32(0),
        parameters=parameters,
        optimizer=recipe.optimizer.build(hyper.learning_rate, hyper.momentum).init(
            _as_optimised(recipe, run, parameters)
        ),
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

    # These are empty for a plain network.
    scales = _prior_scales(recipe, hyper)
    noise = pooled_noise(noise_key, pool, log_ratio)
    gap = jax.tree.map(jnp.subtract, offset, prior_offset) if objective.moves_prior else offset
    distance = {name: gap[name] * (1 / scales[name]) for name in log_ratio}
    kl_terms = [recipe.family.kl(distance[name], log_ratio[name]).ravel() for name in log_ratio]
    variances = {}
    for name in log_ratio:
        deviation = jnp.exp(log_ratio[name] + jnp.log(scales[name]))
        if objective.integrates_last_layer and name in recipe.network.layers[-1].names:
            variances[name] = deviation**2
        else:
            weights[name] += deviation * noise[name]
    # Without the barrier, XLA on a CPU fuses the terms into a reduction that is several times slower.
    kl = jnp.maximum(sum(terms.sum() for terms in jax.lax.optimization_barrier(kl_terms)), jnp.float32(0))

    batch = _minibatch(batch_key, data, recipe)
    if recipe.augmentation:
        noise_key, augmentation_key = jax.random.split(noise_key)
        batch = batch._replace(
            x=recipe.augmentation.fading(augmentation_key, batch.x, state.step / hyper.steps)
        )
    loss, by_weight, by_variance, statistics = batch_loss(recipe, run, weights, variances, batch, noise_key)
    lam = objective.next_lambda(loss, kl, state.lam, hyper)
    value, (per_loss, per_kl) = jax.value_and_grad(objective.value, argnums=(0, 1))(loss, kl, lam, hyper)

    gradient = Parameters({name: per_loss * array for name, array in by_weight.items()}, {}, {})
    for name in log_ratio:
        by_distance, by_log_ratio = recipe.family.kl_gradient(distance[name], log_ratio[name])
        if name in variances:
            through_loss = (2 * per_loss) * by_variance[name] * variances[name]
        else:
            through_loss = by_weight[name] * (
                (per_loss * scales[name]) * jnp.exp(log_ratio[name]) * noise[name]
            )
        gradient.offset[name] += (per_kl / scales[name]) * by_distance
        gradient.log_ratio[name] = through_loss + per_kl * by_log_ratio
        if objective.moves_prior:
            gradient.prior_offset[name] = (-per_kl / scales[name]) * by_distance

    parameters, optimizer = _descended(recipe, run, state, gradient)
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


@functools.partial(jax.jit, static_argnames="recipe")
def posterior(recipe: Recipe, run: Run, state: State) -> Distribution:
    """A plain network has locations and no scales."""
    offset, log_ratio, _ = state.parameters
    return Distribution(
        loc=run.centre | {name: run.centre[name] + offset[name] for name in offset},
        scale={
            name: scale * jnp.exp(log_ratio[name]) for name, scale in _prior_scales(recipe, run.hyper).items()
        },
    )


def is_sound(weights: Distribution) -> bool:
    is_finite = all(np.isfinite(array).all() for array in jax.tree.leaves(weights))
    return is_finite and all(np.min(scale) > 0 for scale in weights.scale.values())


def _prior_scales(recipe: Recipe, hyper: Hyperparameters) -> Weights:
    """Of the random arrays."""
    factors = dict(recipe.scale_factors) or dict.fromkeys(recipe.network.trainable, 1.0)
    return {
        name: hyper.prior_scale * factor for name, factor in factors.items() if recipe.objective.is_stochastic
    }


def _descended(
    recipe: Recipe, run: Run, state: State, gradient: Parameters
) -> tuple[Parameters, optax.OptState]:
    rate = run.hyper.learning_rate * recipe.optimizer.schedule(state.step, run.hyper.steps)
    updates, optimizer = recipe.optimizer.build(rate, run.hyper.momentum).update(
        _by_unit(recipe, run, jnp.multiply, gradient),
        state.optimizer,
        _as_optimised(recipe, run, state.parameters),
    )
    parameters = optax.apply_updates(state.parameters, _by_unit(recipe, run, jnp.multiply, updates))
    for name, offset in state.parameters.offset.items():
        if recipe.weight_decay and offset.ndim > 1:
            parameters.offset[name] -= (rate * recipe.weight_decay) * (run.centre[name] + offset)
    return parameters, optimizer


def _as_optimised(recipe: Recipe, run: Run, parameters: Parameters) -> Parameters:
    """For an optimiser that reads the parameters: a plain network's weights, or a posterior's offsets."""
    if recipe.objective.is_stochastic:
        return _by_unit(recipe, run, jnp.divide, parameters)
    return parameters._replace(
        offset={name: run.centre[name] + each for name, each in parameters.offset.items()}
    )


def _by_unit(recipe: Recipe, run: Run, operation: Callable[..., jax.Array], tree: Any) -> Parameters:
    """Multiplies or divides the locations by the unit that the optimiser moves them in."""
    if not (recipe.optimizer.in_prior_units and recipe.objective.is_stochastic):
        return tree
    scales = _prior_scales(recipe, run.hyper)
    offset, prior_offset = (
        {name: operation(array, scales[name]) for name, array in part.items()}
        for part in (tree.offset, tree.prior_offset)
    )
    return Parameters(offset, tree.log_ratio, prior_offset)


def _minibatch(key: jax.Array, data: Examples, recipe: Recipe) -> Examples:
    """Sampled with replacement; the whole set when the batch is as large."""
    size = len(data.y)
    if recipe.batch_size >= size:
        return data.take(jnp.arange(size))
    return data.take(jax.random.randint(key, (recipe.batch_size,), 0, size))
