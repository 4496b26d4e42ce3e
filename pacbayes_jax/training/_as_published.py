"""The procedure released with "PAC-Bayes with Backprop". It trains the prior too, so it certifies nothing."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from pacbayes_jax.certificates._distributions import Distribution, Weights
from pacbayes_jax.certificates._losses import Loss
from pacbayes_jax.certificates._network import Examples, Network
from pacbayes_jax.training._recipe import PosteriorLearner, Run
from pacbayes_jax.training._step import Evaluation, Parameters, State, zeros
from pacbayes_jax.training._surrogates import bounded_cross_entropy


class MovingParameters(NamedTuple):
    """The posterior's `Parameters`, and how far the prior has moved from its start."""

    offset: Weights
    log_ratio: Weights
    prior_offset: Weights


@dataclasses.dataclass(frozen=True)
class MovingPriorLearner(PosteriorLearner):
    """With `has_softplus`, the optimiser moves rho, where scale = softplus(rho)."""

    has_softplus: bool = False

    def start(self, network: Network, prior: Distribution) -> MovingParameters:
        return MovingParameters(*(zeros(prior, prior.scale) for _ in MovingParameters._fields))

    def evaluate(
        self, network: Network, run: Run, state: State, batch: Examples, key: jax.Array, pool: jax.Array
    ) -> tuple[Evaluation, Weights]:
        offset, log_ratio, prior_offset = MovingParameters._make(state.parameters)
        from_moved = Parameters(jax.tree.map(jnp.subtract, offset, prior_offset), log_ratio)
        run, state = run._replace(prior=moved_prior(run.prior, state)), state._replace(parameters=from_moved)
        found, _ = super().evaluate(network, run, state, batch, key, pool)
        gradient = MovingParameters._make([*found.gradient, jax.tree.map(jnp.negative, found.kl_gradient)])
        for name, scale in _scales(run.prior, log_ratio).items() if self.has_softplus else ():
            gradient.log_ratio[name] *= -jnp.expm1(-scale) / scale  # That is d ln(scale) / d rho.
        return found._replace(gradient=gradient), {}

    def updated(self, prior: Distribution, parameters: MovingParameters, updates: MovingParameters) -> Any:
        steps = dict(updates.log_ratio)
        for name, scale in _scales(prior, parameters.log_ratio).items() if self.has_softplus else ():
            # softplus(rho + step) - softplus(rho), in a form that keeps a tiny step's digits.
            growth = jnp.log1p(-jnp.expm1(-scale) * jnp.expm1(steps[name]))
            steps[name] = jnp.log1p(growth / scale)
        return super().updated(prior, parameters, updates._replace(log_ratio=steps))


def _scales(prior: Distribution, log_ratio: Weights) -> Weights:
    return {name: prior.scale[name] * jnp.exp(each) for name, each in log_ratio.items()}


def moved_prior(prior: Distribution, state: State) -> Distribution:
    offsets = MovingParameters._make(state.parameters).prior_offset
    moved = {name: prior.loc[name] + offset for name, offset in offsets.items()}
    return dataclasses.replace(prior, loc=prior.loc | moved)


def released_cross_entropy(p_min: float) -> Loss:
    """The released code divides by sqrt(ln(1 / p_min)), so its loss can exceed 1."""
    return Partial(_rescaled, bounded_cross_entropy(p_min), np.sqrt(-np.log(np.float32(p_min))))


def _rescaled(loss: Loss, factor: jax.Array, logits: jax.Array, labels: jax.Array) -> jax.Array:
    return loss(logits, labels) * factor
