"""Looks for a good draw among those that a posterior offers. Nothing here can make a bound false.

The network starts at the posterior's mean. Each block in turn then gets the candidate that lies farthest down
the bound's gradient, so that its noise cancels the harm of the noise before it. A block's candidates are the
stretches of one stream, and so one FFT scores them all. That work is on the device, in float32. Only the
numbers of the chosen candidates leave it, and `Draws` then makes their noise exactly.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial
from scipy import fft

from pacbayes_jax._base.compiling import compiled
from pacbayes_jax._base.progress import progress_bar
from pacbayes_jax.bounds._draw_plans import PLANS, Choice, Plan, log_choices
from pacbayes_jax.certificates._distributions import Distribution, Weights
from pacbayes_jax.certificates._draws import Draws
from pacbayes_jax.certificates._losses import Loss, zero_one
from pacbayes_jax.certificates._network import Examples, Network, losses_of, outputs_of, past_fixed_layers

# The plans that are tried, from the cheapest to the dearest in nats.
_LADDER = (PLANS[0], *(plan for plan in PLANS if plan.candidates == 2**14))
_BATCH = 2048  # The most examples behind one gradient.
_PART = 256  # The most whose activations are held at once.
_MOST_GRADIENTS = 64  # For one plan. More blocks than this share their gradients.
_SHORTEST_BLOCK = 4096  # Shorter ones are padded, so that they share their compiled code.
_MOMENTUM = 0.75
_SOFTNESS = 0.3  # The width of the smoothed error, as a share of what a draw does to a margin.
_PULL = 1.3  # The gradient of D is exact and that of the error is not, so the first counts for more.


class Goal(NamedTuple):
    """`bound` maps an error and nats to a bound on n units. Examples count by their `weights`, if any.

    Without a `surrogate`, the outputs are logits, and a smoothed count of their errors stands in for it.
    """

    data: Examples
    weights: np.ndarray | None
    n: int
    bound: Callable[[float, float], float]
    losses: Callable[[Any, Any], np.ndarray] = zero_one
    surrogate: Loss | None = None


def allowance(trained_on: int, examples: int) -> int:
    """Returns how many examples' gradients the search may take, after training took `trained_on`."""
    return max(trained_on // 4, 2 * examples)


def expected_work(trained_on: int, examples: int) -> int:
    """Returns roughly how many examples' gradients a search takes if it climbs the whole ladder."""
    ladder = sum(_cost(plan, min(_BATCH, examples), examples) for plan in _LADDER)
    return min(ladder, allowance(trained_on, examples))


def _cost(plan: Plan, batch: int, examples: int) -> int:
    """Counts examples' gradients. Judging the result takes a prediction for each, which is a third."""
    return min(plan.blocks, _MOST_GRADIENTS) * batch + examples // 3


def best_draw(network: Network, draws: Draws, goal: Goal, trained_on: int, progress: bool) -> Choice:
    """Climbs the ladder two plans at a time while that pays, and then tries the plans around the best."""
    search = DrawSearch(network, draws, goal)
    left = allowance(trained_on, len(search.labels))
    best_bound, best_choice = math.inf, Choice(_LADDER[0], (0,))

    with progress_bar(label="Searching the draws", shown=progress) as bar:

        def improves(plan: Plan) -> bool:
            nonlocal left, best_bound, best_choice
            if search.cost(plan) > left and math.isfinite(best_bound):
                return False
            left -= search.cost(plan)
            bound, choice = search.run(plan)
            if is_better := bound < best_bound:
                best_bound, best_choice = bound, choice
            bar.update()
            return is_better

        improves(_LADDER[0])
        misses = 0
        for plan in _LADDER[3::2]:
            misses = 0 if improves(plan) else misses + 1
            if misses == 2:  # One miss is often luck, since a few blocks gain less than draws vary.
                break
        rung = _LADDER.index(best_choice.plan)
        for plan in reversed(_LADDER[max(rung - 1, 0) : rung + 2]):
            improves(plan)
    return best_choice


class DrawSearch:
    """Finds one good choice under any plan, for one posterior."""

    def __init__(self, network: Network, draws: Draws, goal: Goal) -> None:
        self.draws, self.goal = draws, goal
        self.random = np.random.default_rng(list(draws.digest))
        self.posterior = jax.device_put(draws.posterior)
        # The same posterior, in units of the prior's scale and measured from its centre.
        distance, ratio = (draws.parts(each.astype(np.float32)) for each in (draws.distance, draws.ratio))
        self.standard = dataclasses.replace(self.posterior, loc=distance, scale=ratio)
        self.standard, mean = jax.device_put(self.standard), self.posterior.loc
        self.network, self.data = past_fixed_layers(network, mean, draws.shapes, goal.data)
        self.labels = np.asarray(self.data.y)
        weights = np.ones(len(self.labels)) if goal.weights is None else np.asarray(goal.weights, np.float64)
        self.shares = weights / weights.sum()
        part = network.micro_batch or min(_PART, len(self.labels))
        self.batch_shape = (math.ceil(min(_BATCH, len(self.labels)) / part), part)

        unit_noise = self.random.standard_normal if draws.is_gaussian else self.random.laplace
        typical, log_ratio = self.judged(np.float32(unit_noise(size=len(draws.loc))))
        self.surrogate, self.chances = goal.surrogate, self.shares
        if goal.surrogate is None:
            margins, noisy_margins = self.margins_of(mean), self.margins_of(typical)
            spread = float(np.std(noisy_margins - margins)) + 1e-30
            self.surrogate = Partial(_soft_error, _SOFTNESS * spread)
            # A draw seldom flips an example with a wide margin, so few of those are looked at.
            chances = self.shares * (np.exp(-np.abs(margins) / spread) + 0.01)
            self.chances, error = chances / chances.sum(), float(self.shares @ (margins <= 0))
        else:
            error = self.error_of(mean)

        # The price is the number of nats that harm the bound as much as one unit of error does.
        error = float(np.clip(error, 0.5 / goal.n, 0.99))
        bound = min(goal.bound(error, max(log_ratio, 0)), 0.999)
        self.price = goal.n * math.log(bound * (1 - error) / (error * (1 - bound)))
        self.edges, self.pull = np.cumsum(self.chances)[:-1], _pull(draws.is_gaussian, self.standard)

    def judged(self, noise: Any) -> tuple[Weights, float]:
        """Returns a draw's weights, and roughly its log-ratio D."""
        weights, log_ratio = _judged(self.draws.is_gaussian, self.posterior, self.standard, noise)
        return self.posterior.loc | weights, float(log_ratio)

    def margins_of(self, weights: Weights) -> np.ndarray:
        margins = np.float64(_margins(outputs_of(self.network, weights, self.data.x), self.labels))
        return np.where(np.isfinite(margins), margins, 0)

    def error_of(self, weights: Weights) -> float:
        losses = losses_of(self.network, weights, self.data.x, self.labels, self.goal.losses)
        return min(float(self.shares @ losses), 1)

    def cost(self, plan: Plan) -> int:
        return _cost(plan, math.prod(self.batch_shape), len(self.labels))

    def batch(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns rows, and factors that make a sum over them an unbiased estimate of the mean over all."""
        size = math.prod(self.batch_shape)
        if size >= len(self.labels):
            return np.arange(size) % len(self.labels), np.pad(self.shares, (0, size - len(self.labels)))
        marks = (np.arange(size) + self.random.random()) / size
        rows = np.searchsorted(self.edges, marks, side="right")
        return rows, self.shares[rows] / (size * self.chances[rows])

    def run(self, plan: Plan) -> tuple[float, Choice]:
        """Chooses each block's candidate in turn. Returns the bound of the result, and the choice."""
        size, chosen = len(self.draws.loc), []
        noise, direction = (jnp.zeros(size, jnp.float32) for _ in range(2))
        longest = max(math.ceil(size / plan.blocks), _SHORTEST_BLOCK)
        words = fft.next_fast_len(longest + max(plan.candidates, _LADDER[-1].candidates), real=True)
        # Stale gradients help only while a block is a small step.
        momentum = min(_MOMENTUM, plan.blocks / _MOST_GRADIENTS)
        for blocks in np.array_split(np.arange(plan.blocks), min(plan.blocks, _MOST_GRADIENTS)):
            rows, factors = (each.reshape(self.batch_shape) for each in self.batch())
            batch, earlier = (rows, np.float32(self.price * factors)), (momentum, direction, self.pull)
            direction = _direction(
                self.network, self.posterior, noise, self.data, batch, self.surrogate, earlier
            )
            for block in blocks.tolist():
                stream = (self.draws.stream(plan, block, words) >> np.uint64(40)).astype(np.int32)
                noise, start = _with_best(
                    self.draws.is_gaussian, longest, noise, direction, stream, plan, block
                )
                chosen.append(start)
        weights, log_ratio = self.judged(noise)
        bound = self.goal.bound(self.error_of(weights), log_ratio + log_choices(plan))
        return bound, Choice(plan, tuple(map(int, jax.device_get(chosen))))


def _margins(logits: jax.Array | np.ndarray, labels: jax.Array | np.ndarray) -> jax.Array:
    is_own = jnp.arange(logits.shape[1]) == labels[:, None]
    return jnp.where(is_own, logits, 0).sum(axis=1) - jnp.where(is_own, -jnp.inf, logits).max(axis=1)


def _soft_error(softness: float, logits: jax.Array, labels: jax.Array) -> jax.Array:
    return jax.nn.sigmoid(-_margins(logits, labels) / softness)


def _drawn(distribution: Distribution, noise: jax.Array) -> Weights:
    """Returns the random arrays of the draw that has this unit noise."""
    loc, scale, basis = distribution.loc, distribution.scale, distribution.basis
    parts = ravel_pytree({name: jnp.float32(loc[name]) for name in scale})[1](noise)
    moves = {name: scale[name] * part for name, part in parts.items()}
    return {
        name: loc[name] + (basis[name].applied(move) if name in basis else move)
        for name, move in moves.items()
    }


@compiled(static=1)
def _judged(
    is_gaussian: bool, posterior: Distribution, standard: Distribution, noise: jax.Array
) -> tuple[Weights, jax.Array]:
    energy = (lambda unit: unit**2 / 2) if is_gaussian else jnp.abs
    moved, ratio = ravel_pytree(_drawn(standard, noise))[0], ravel_pytree(standard.scale)[0]
    return _drawn(posterior, noise), jnp.sum(energy(moved) - energy(noise) - jnp.log(ratio))


@compiled(static=1)
def _pull(is_gaussian: bool, standard: Distribution) -> jax.Array:
    """Returns the mean gradient of D by the unit noise, with the weight that it gets."""
    distance, ratio = ravel_pytree(standard.loc)[0], ravel_pytree(standard.scale)[0]
    if is_gaussian:
        return _PULL * jax.vjp(functools.partial(_drawn, standard), jnp.zeros_like(ratio))[1](standard.loc)[0]
    return -_PULL * ratio * jnp.sign(distance) * jnp.expm1(-jnp.abs(distance) / ratio)


@compiled(static=1)
def _direction(
    network: Network,
    posterior: Distribution,
    noise: jax.Array,
    data: Examples,
    batch: tuple[jax.Array, jax.Array],
    surrogate: Loss,
    earlier: tuple[float, jax.Array, jax.Array],
) -> jax.Array:
    """Returns the bound's gradient by the unit noise, in nats, with momentum. The batch comes in parts."""
    random, to_noise = jax.vjp(functools.partial(_drawn, posterior), noise)

    def weighted_loss(random: Weights, rows: jax.Array, factors: jax.Array) -> jax.Array:
        x, y = data.take(rows)
        return factors @ surrogate(network.apply(posterior.loc | random, x), y).ravel()

    def add_part(total: Weights, part: tuple[jax.Array, jax.Array]) -> tuple[Weights, None]:
        return jax.tree.map(jnp.add, total, jax.grad(weighted_loss)(random, *part)), None

    gradient = jax.lax.scan(add_part, jax.tree.map(jnp.zeros_like, random), batch)[0]
    [by_noise] = to_noise(jax.tree.map(lambda each: jnp.where(jnp.isfinite(each), each, 0), gradient))
    momentum, direction, pull = earlier
    return momentum * direction + by_noise + pull


@compiled(static=2, donate=2)
def _with_best(
    is_gaussian: bool,
    longest: int,
    noise: jax.Array,
    direction: jax.Array,
    stream: jax.Array,
    plan: Plan,
    block: int,
) -> tuple[jax.Array, jax.Array]:
    """Gives a block the candidate that lies farthest down. `stream` has the top 24 bits of each word."""
    centred = (2 * stream + (1 - 2**24)).astype(jnp.float32) / 2**24
    if is_gaussian:
        unit = math.sqrt(2) * jax.lax.erf_inv(centred)
    else:
        unit = -jnp.sign(centred) * jnp.log1p(-jnp.abs(centred))
    places = block + plan.blocks * jnp.arange(longest)
    own = direction.at[places].get(mode="fill", fill_value=0)
    scores = jnp.fft.irfft(jnp.fft.rfft(unit) * jnp.fft.rfft(own, len(unit)).conj(), len(unit))
    start = jnp.where(jnp.arange(len(unit)) < plan.candidates, jnp.nan_to_num(scores), jnp.inf).argmin()
    return noise.at[places].set(jax.lax.dynamic_slice(unit, (start,), (longest,)), mode="drop"), start
