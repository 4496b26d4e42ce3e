"""Trains any posterior by differentiating its sampler, together with the prior's scales and the objective."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax

from pacbayes_jax.certificates._distributions import Distribution, Weights
from pacbayes_jax.certificates._network import Examples, Network, in_parts
from pacbayes_jax.training import _scale_grid as grid
from pacbayes_jax.training._kronecker import Kronecker
from pacbayes_jax.training._objectives import next_lambda
from pacbayes_jax.training._recipe import Recipe, Run
from pacbayes_jax.training._smoothed_error import Survey, smoothed_error, surveyed
from pacbayes_jax.training._step import Metrics, State, batch_loss, first_state, next_state

Carried = TypeVar("Carried")


_SETTLED = 0.6  # The share of the steps after which the bases and the prior's scales stay as they are.
_HEAD_START_ENDS = 0.4  # As a share of the steps.
_SURVEY_STEPS = 20  # Between two measurements of the error and of the noise on the logits.
_REFRESHES = 16  # Of the bases.
_SCALE_RATE = 0.4  # As a share of the learning rate.


class Learnt(NamedTuple):
    """What the optimiser moves. A prior's scale is the given one times exp(log_factor)."""

    posterior: Any
    log_factor: Weights
    objective: Any


class Variables(NamedTuple):
    """A state's parameters: what is learnt by gradients, and what training keeps track of."""

    learnt: Learnt
    frames: Any
    survey: Survey


class Slopes(NamedTuple):
    """The objective's gradient by the drawn weights, by the KL and by its own parameters."""

    by_weight: Weights
    by_kl: jax.Array
    by_objective: Any
    lam: jax.Array
    metrics: Metrics


@dataclasses.dataclass(frozen=True)
class OwnForm:
    """Gives a user's `Posterior` the methods of `Kronecker`."""

    frozen: Any

    def start(self, key: jax.Array, prior: Distribution) -> tuple[Any, dict[str, Any]]:
        return self.frozen.init(key, prior), {}

    def draw(
        self, key: jax.Array, parameters: Any, frames: Any, prior: Distribution, pool: jax.Array
    ) -> Weights:
        return self.frozen.sample(key, parameters, prior)

    def kl(self, parameters: Any, prior: Distribution) -> jax.Array:
        return self.frozen.kl(parameters, prior)

    def distribution(self, parameters: Any, frames: Any, prior: Distribution) -> Distribution:
        return self.frozen.member(parameters, prior)

    def rescaled(self, parameters: Any, ratios: Weights) -> Any:
        return parameters

    def units(self, parameters: Any, prior: Distribution, in_prior_units: bool) -> tuple[Any, Any]:
        ones = jax.tree.map(lambda _: 1.0, parameters)
        return ones, ones


@dataclasses.dataclass(frozen=True)
class GeneralLearner:
    """With `smooths_error`, the run's loss gives way to `smoothed_error`, and the objective gets the error.

    The objective's slopes are at first taken at a KL that is `head_start` nats higher. A bound's own formula
    is steepest at a KL of 0, which would hold the posterior at a prior that only guesses.
    """

    form: Kronecker | OwnForm
    learns_scales: bool
    smooths_error: bool
    head_start: float = 0.0

    def init(self, recipe: Recipe, run: Run) -> State:
        assert run.objective
        posterior, frames = self.form.start(jax.random.fold_in(run.key, 2**31), run.prior)
        log_factors = {name: jnp.float32(0) for name in run.prior.scale if self.learns_scales}
        learnt = Learnt(posterior, log_factors, run.objective._parameters)
        optimizer = recipe.optimizer.build(run.learning_rate, run.momentum).init(learnt)
        return first_state(Variables(learnt, frames, Survey(jnp.float32(0.5), jnp.float32(1))), optimizer)

    def distributions(self, state: State, prior: Distribution) -> tuple[Distribution, Distribution]:
        learnt, frames = self._rounded(state.parameters.learnt, True), state.parameters.frames
        prior = grid.on_grid(prior, learnt.log_factor)
        return self.form.distribution(learnt.posterior, frames, prior), prior

    def kl(self, state: State, prior: Distribution) -> jax.Array:
        return self._kl(state.parameters.learnt, prior)

    def step(
        self, recipe: Recipe, run: Run, state: State, batch: Examples, key: jax.Array, pool: jax.Array
    ) -> State:
        rate = run.learning_rate * recipe.optimizer.schedule(state.step, run.steps)
        optimizer, progress = recipe.optimizer.build(rate, run.momentum), state.step / run.steps
        state = self._with_fresh_bases(state, run, optimizer)
        (learnt, frames, survey), (key, *survey_keys) = state.parameters, jax.random.split(key, 3)

        def draw(learnt: Learnt, key: jax.Array = key) -> Weights:
            return self.form.draw(key, learnt.posterior, frames, _scaled(run.prior, learnt), pool)

        def measure(earlier: Survey) -> Survey:
            first, second = (
                _outputs(recipe.network, run.prior.loc | draw(learnt, each), batch) for each in survey_keys
            )
            return surveyed(earlier, (first, second), batch.y, state.step == 0)

        if self.smooths_error:
            survey = _when(state.step % _SURVEY_STEPS == 0, measure, survey)
            run = run._replace(loss=smoothed_error(survey, progress))
        weights, pull_back = jax.vjp(draw, learnt)
        kl, kl_gradient = jax.value_and_grad(lambda learnt: self._kl(learnt, run.prior))(learnt)
        if learnt.objective is None:
            slopes = self._of_mean_loss(recipe.network, run, state, weights, batch, kl, survey)
        else:
            slopes = _of_each_loss(recipe.network, run, state, weights, batch, kl)
        [through_loss] = pull_back(slopes.by_weight)
        if isinstance(self.form, Kronecker):
            frames = self.form.observed(frames, through_loss.posterior)
        gradient = optax.tree.add_scale(through_loss, slopes.by_kl, kl_gradient)

        before, after = self.form.units(learnt.posterior, run.prior, recipe.optimizer.in_prior_units)
        gradient = Learnt(
            optax.tree.mul(gradient.posterior, before), gradient.log_factor, slopes.by_objective
        )
        updates, moments = optimizer.update(gradient, state.optimizer, learnt)
        updates = updates._replace(posterior=optax.tree.mul(updates.posterior, after))
        variables = Variables(self._moved(learnt, updates, progress), frames, survey)
        return next_state(state, variables, moments, slopes.lam, slopes.metrics)

    def _moved(self, learnt: Learnt, updates: Learnt, progress: jax.Array) -> Learnt:
        """Once the scales are rounded to their grid, the posterior has the remaining steps to adapt."""
        log_factors, is_settled = {}, progress >= _SETTLED
        for name, each in learnt.log_factor.items():
            log_factors[name] = grid.within_grid(
                each + jnp.where(is_settled, 0, _SCALE_RATE * updates.log_factor[name])
            )
        return self._rounded(
            optax.apply_updates(learnt, updates)._replace(log_factor=log_factors), is_settled
        )

    def _rounded(self, learnt: Learnt, is_due: Any) -> Learnt:
        rounded = {
            name: jnp.where(is_due, grid.rounded(each), each) for name, each in learnt.log_factor.items()
        }
        ratios = {name: jnp.exp(learnt.log_factor[name] - each) for name, each in rounded.items()}
        return Learnt(self.form.rescaled(learnt.posterior, ratios), rounded, learnt.objective)

    def _kl(self, learnt: Learnt, prior: Distribution) -> jax.Array:
        return self.form.kl(learnt.posterior, _scaled(prior, learnt))

    def _with_fresh_bases(self, state: State, run: Run, optimizer: optax.GradientTransformation) -> State:
        (learnt, frames, survey), form = state.parameters, self.form
        if not (frames and isinstance(form, Kronecker)):
            return state

        def refresh(carried: tuple[Learnt, Any, Any]) -> tuple[Learnt, Any, Any]:
            posterior, frames = form.refreshed(carried[0].posterior, carried[1])
            learnt = carried[0]._replace(posterior=posterior)
            return learnt, frames, optimizer.init(learnt)  # Its moments belong to the old bases.

        learnt, frames, moments = _when(
            _is_refreshed(state.step, run.steps), refresh, (learnt, frames, state.optimizer)
        )
        return state._replace(parameters=Variables(learnt, frames, survey), optimizer=moments)

    def _of_mean_loss(
        self,
        network: Network,
        run: Run,
        state: State,
        weights: Weights,
        batch: Examples,
        kl: jax.Array,
        survey: Survey,
    ) -> Slopes:
        objective, kl = run.objective, jnp.maximum(kl, 0)
        assert objective
        loss, (by_weight, _) = batch_loss(network, run.prior.loc, (weights, {}), batch, run.loss)
        if self.smooths_error:
            loss = jnp.where(jnp.isfinite(loss), survey.error, loss)
        lam = next_lambda(objective, loss, kl, state.lam)
        head_start = self.head_start * jnp.maximum(1 - state.step / run.steps / _HEAD_START_ENDS, 0)
        by_loss, by_kl = jax.grad(objective, (0, 1))(loss, kl + head_start, lam)
        metrics = Metrics(objective(loss, kl, lam), loss, kl)
        return Slopes(optax.tree.scale(by_loss, by_weight), by_kl, None, lam, metrics)


def _of_each_loss(
    network: Network, run: Run, state: State, weights: Weights, batch: Examples, kl: jax.Array
) -> Slopes:
    """A first pass finds how much each example's loss counts, so that the second can take micro-batches."""
    assert run.objective
    losses = run.loss(_outputs(network, run.prior.loc | weights, batch), batch.y).ravel()
    own, kl = state.parameters.learnt.objective, jnp.maximum(kl, 0)
    value, (by_loss, by_kl, by_own) = jax.value_and_grad(run.objective, (0, 1, 2))(losses, kl, own)

    def weighted_loss(outputs: jax.Array, targets: tuple[Any, jax.Array]) -> jax.Array:
        return run.loss(outputs, targets[0]).ravel() * targets[1]

    weighted = Examples(batch.x, (batch.y, by_loss * len(losses)))
    _, (by_weight, _) = batch_loss(network, run.prior.loc, (weights, {}), weighted, weighted_loss)
    return Slopes(by_weight, by_kl, by_own, state.lam, Metrics(value, losses.mean(), kl))


def _scaled(prior: Distribution, learnt: Learnt) -> Distribution:
    scales = {name: prior.scale[name] * jnp.exp(each) for name, each in learnt.log_factor.items()}
    return dataclasses.replace(prior, scale=prior.scale | scales)


def _outputs(network: Network, weights: Weights, batch: Examples) -> jax.Array:
    size = len(batch.x)
    x = batch.x[jnp.arange(size + -size % (network.micro_batch or 1)) % size]
    return in_parts(network, lambda _, part: network.apply(weights, part), x)[:size]


def _is_refreshed(step: jax.Array, steps: jax.Array) -> jax.Array:
    """The bases change at even intervals until they are settled, and twice more at the very start."""
    interval = jnp.maximum(_SURVEY_STEPS, _SETTLED * steps / _REFRESHES).astype(jnp.int32)
    is_due = (step % interval == 0) | (step == _SURVEY_STEPS) | (step == 2 * _SURVEY_STEPS)
    return is_due & (step > 0) & (step < _SETTLED * steps)


def _when(is_due: jax.Array, function: Callable[[Carried], Carried], carried: Carried) -> Carried:
    """Under `vmap`, `cond` would do the work at every step. A loop of at most one turn does not."""

    def turn(pair: tuple[jax.Array, Carried]) -> tuple[jax.Array, Carried]:
        return jnp.bool_(False), function(pair[1])

    return jax.lax.while_loop(lambda pair: pair[0], turn, (is_due, carried))[1]
