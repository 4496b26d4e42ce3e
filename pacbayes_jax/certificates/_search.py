"""Looks for a good draw among those that a posterior offers. Nothing here can make a bound false.

The network starts at the posterior's mean. Each block in turn then gets the candidate that lies farthest down
the bound's gradient, so that its noise cancels the harm of the noise before it. A block's candidates are the
stretches of one stream, and so one FFT scores them all.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import signal

from pacbayes_jax._base.compiling import compiled
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.certificates._draws import PLANS, Choice, Draws, Plan, log_choices
from pacbayes_jax.certificates._losses import zero_one
from pacbayes_jax.certificates._network import Examples, Network, outputs_of, past_fixed_layers

_BATCH = 2048
_GRADIENTS = 64
_SOFTNESS = 0.5
_PASSES = 1


class Goal(NamedTuple):
    """`bound` maps an error and nats to a bound on n units. Examples count by their `weights`, if any."""

    data: Examples
    weights: np.ndarray | None
    n: int
    bound: Callable[[float, float], float]


def best_draw(network: Network, draws: Draws, goal: Goal, effort: int, progress: bool) -> Choice:
    search = _Search(network, draws, goal)
    found = [search.run(plan) for plan in PLANS[:3]]
    return min(found, key=lambda each: each[0])[1]


class _Search:
    def __init__(self, network: Network, draws: Draws, goal: Goal) -> None:
        self.draws, self.goal = draws, goal
        self.random = np.random.default_rng(list(draws.digest))
        mean = draws.weights(np.zeros(len(draws.loc)))
        self.network, self.data = past_fixed_layers(network, mean, draws.shapes, goal.data)
        self.labels = np.asarray(self.data.y)
        weights = np.ones(len(self.labels)) if goal.weights is None else goal.weights
        self.shares = weights / weights.sum()
        self.margins = self.margins_of(mean)
        noise = self.random.standard_normal(len(draws.loc)) * (1 if draws.is_gaussian else 2**0.5)
        noisy = self.margins_of(draws.weights(noise))
        self.spread = float(np.std(noisy - self.margins)) + 1e-30
        error = float(np.clip(self.shares @ (self.margins <= 0), 0.5 / goal.n, 0.99))
        bound = min(goal.bound(error, max(draws.log_ratio(noise), 0)), 0.999)
        self.price = goal.n * math.log(bound * (1 - error) / (error * (1 - bound)))
        d, r = draws.distance, draws.ratio
        self.pull = r * (d if draws.is_gaussian else -np.sign(d) * np.expm1(-np.abs(d) / r))

    def margins_of(self, weights: Weights) -> np.ndarray:
        return np.asarray(_margins(outputs_of(self.network, weights, self.data.x), self.labels))

    def slope(self, noise: np.ndarray) -> np.ndarray:
        rows = self.random.choice(len(self.shares), _BATCH, p=self.shares)
        weights = self.draws.weights(noise)
        random = {name: weights.pop(name) for name in self.draws.shapes}
        shares = np.full(_BATCH, 1 / _BATCH, np.float32)
        gradient = _gradient(self.network, random, weights, self.data, rows, shares, _SOFTNESS * self.spread)
        return np.nan_to_num(self.price * self.draws.scale * self.draws.flat(gradient)) + self.pull

    def run(self, plan: Plan) -> tuple[float, Choice]:
        draws, noise, chosen = self.draws, np.zeros(len(self.draws.loc)), [0] * plan.blocks
        for blocks in np.array_split(np.arange(plan.blocks), min(plan.blocks, _GRADIENTS)):
            slope = self.slope(noise)
            for block in blocks.tolist():
                stream, own = draws.stream(plan, block), slope[block :: plan.blocks]
                if len(own):
                    chosen[block] = int(signal.fftconvolve(stream, own[::-1], "valid").argmin())
                    noise[block :: plan.blocks] = stream[chosen[block] :][: len(own)]
        wrong = zero_one(outputs_of(self.network, draws.weights(noise), self.data.x), self.labels)
        nats = draws.log_ratio(noise) + log_choices(plan)
        return self.goal.bound(min(float(self.shares @ wrong), 1), nats), Choice(plan, tuple(chosen))


def _margins(logits: jax.Array, labels: jax.Array) -> jax.Array:
    is_own = jnp.arange(logits.shape[1]) == labels[:, None]
    return jnp.where(is_own, logits, 0).sum(axis=1) - jnp.where(is_own, -jnp.inf, logits).max(axis=1)


@compiled(static=1)
def _gradient(
    network: Network,
    random: Weights,
    fixed: Weights,
    data: Examples,
    rows: jax.Array,
    shares: jax.Array,
    softness: float,
) -> Weights:
    def soft_error(random: Weights) -> jax.Array:
        x, y = data.take(rows)
        return shares @ jax.nn.sigmoid(-_margins(network.apply(fixed | random, x), y) / softness)

    return jax.grad(soft_error)(random)
