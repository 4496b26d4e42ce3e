"""The step that the driver takes: `_step`'s, with a minibatch, cheap noise and a schedule added."""

import abc
import dataclasses
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from jax.sharding import NamedSharding

from pacbayes_jax._base.compiling import compiled
from pacbayes_jax.certificates._distributions import Distribution, Weights, ready
from pacbayes_jax.certificates._losses import Loss
from pacbayes_jax.certificates._network import Examples, Network
from pacbayes_jax.training import _step
from pacbayes_jax.training._noise import pooled_noise
from pacbayes_jax.training._objectives import Objective
from pacbayes_jax.training._optimizers import Optimizer
from pacbayes_jax.training._sampling import TrainingData, minibatch
from pacbayes_jax.training._step import Evaluation, Metrics, Parameters, State

if TYPE_CHECKING:
    from pacbayes_jax.models._images import Augmentation

_BLOCK = 25  # Light steps in one call. It divides the usual numbers of steps.
# Weights times examples. A heavier step outlasts the host's work on the next call, so it needs no loop.
_HEAVY_FOR_A_CPU, _HEAVY_FOR_AN_ACCELERATOR = 2**24, 2**33


class Run(NamedTuple):
    """What one run keeps constant. It is traced, so runs that differ only here share one compiled step."""

    key: jax.Array
    prior: Distribution  # A plain network starts from its locations, and has no scales.
    objective: Objective | None
    loss: Loss
    learning_rate: Any
    momentum: Any
    steps: Any


class Learner(Hashable, Protocol):
    """Says which parameters there are, and how a step moves them."""

    def init(self, recipe: "Recipe", run: Run) -> State: ...

    def step(
        self, recipe: "Recipe", run: Run, state: State, batch: Examples, key: jax.Array, pool: jax.Array
    ) -> State: ...

    def distributions(self, state: State, prior: Distribution) -> tuple[Distribution, Distribution]:
        """Returns the posterior, and the prior that it is to be certified against."""

    def kl(self, state: State, prior: Distribution) -> jax.Array:
        """Returns the KL in float32, for the metrics."""


class OffsetLearner(abc.ABC):
    """Moves offsets from the prior's locations, by gradients that are written out for speed."""

    @abc.abstractmethod
    def start(self, network: Network, prior: Distribution) -> Any: ...

    @abc.abstractmethod
    def evaluate(
        self, network: Network, run: Run, state: State, batch: Examples, key: jax.Array, pool: jax.Array
    ) -> tuple[Evaluation, Weights]:
        """Also returns BatchNorm's new statistics, of which a posterior has none."""

    def updated(self, prior: Distribution, parameters: Any, updates: Any) -> Any:
        return optax.apply_updates(parameters, updates)

    def init(self, recipe: "Recipe", run: Run) -> State:
        parameters = self.start(recipe.network, run.prior)
        optimizer = recipe.optimizer.build(run.learning_rate, run.momentum)
        return _step.first_state(parameters, optimizer.init(_as_optimised(recipe, run, parameters)))

    def step(
        self, recipe: "Recipe", run: Run, state: State, batch: Examples, key: jax.Array, pool: jax.Array
    ) -> State:
        found, statistics = self.evaluate(recipe.network, run, state, batch, key, pool)
        rate = run.learning_rate * recipe.optimizer.schedule(state.step, run.steps)
        updates, optimizer = recipe.optimizer.build(rate, run.momentum).update(
            _by_unit(recipe, run, jnp.multiply, found.gradient),
            state.optimizer,
            _as_optimised(recipe, run, state.parameters),
        )
        updates = _by_unit(recipe, run, jnp.multiply, updates)
        parameters = self.updated(run.prior, state.parameters, updates)
        centre, decay = run.prior.loc, recipe.optimizer.weight_decay
        for name, offset in state.parameters.offset.items():
            if decay and offset.ndim > 1:
                parameters.offset[name] -= (rate * decay) * (centre[name] + offset)
        parameters.offset.update({name: array - centre[name] for name, array in statistics.items()})
        return _step.next_state(state, parameters, optimizer, found.lam, found.metrics)

    def distributions(self, state: State, prior: Distribution) -> tuple[Distribution, Distribution]:
        return _step.posterior(state, prior), prior

    def kl(self, state: State, prior: Distribution) -> jax.Array:
        offset, log_ratio, family = state.parameters.offset, state.parameters.log_ratio, ready(prior.family)
        terms = (
            family.kl(offset[name] / scale, log_ratio[name]).sum() for name, scale in prior.scale.items()
        )
        return sum(terms, jnp.float32(0))


@dataclasses.dataclass(frozen=True)
class PosteriorLearner(OffsetLearner):
    """Trains a posterior of independent weights, under a prior that stays as it is."""

    integrates_last_layer: bool = False

    def start(self, network: Network, prior: Distribution) -> Any:
        return _step.at_prior(prior)

    def evaluate(
        self, network: Network, run: Run, state: State, batch: Examples, key: jax.Array, pool: jax.Array
    ) -> tuple[Evaluation, Weights]:
        assert run.objective
        noise = pooled_noise(key, pool, state.parameters.log_ratio)
        integrated = network.layers[-1].names if self.integrates_last_layer else ()
        found = _step.evaluate(
            network, run.prior, state.parameters, noise, batch, run.loss, run.objective, state.lam, integrated
        )
        return found, {}


@dataclasses.dataclass(frozen=True)
class PlainLearner(OffsetLearner):
    """Trains a plain network, with dropout, augmentation and each batch's own statistics."""

    dropout: float = 0.0
    augmentation: "Augmentation | None" = None

    def start(self, network: Network, prior: Distribution) -> Parameters:
        return Parameters(_step.zeros(prior, network.trainable + network.statistics), {})

    def evaluate(
        self, network: Network, run: Run, state: State, batch: Examples, key: jax.Array, pool: jax.Array
    ) -> tuple[Evaluation, Weights]:
        if self.augmentation:
            key, augmentation_key = jax.random.split(key)
            augmented = self.augmentation.fading(augmentation_key, batch.x, state.step / run.steps)
            batch = batch._replace(x=augmented)
        centre, in_training = run.prior.loc, network.apply_in_training
        weights = {name: centre[name] + offset for name, offset in state.parameters.offset.items()}

        def loss_of(weights: Weights) -> tuple[jax.Array, Weights]:
            assert in_training
            logits, statistics = in_training(centre | weights, batch.x, key, self.dropout)
            return run.loss(logits, batch.y).mean(), statistics

        statistics: Weights = {}
        if in_training and (network.trace or network.statistics or self.dropout):
            (loss, statistics), gradient = jax.value_and_grad(loss_of, has_aux=True)(weights)
        else:
            loss, (gradient, _) = _step.batch_loss(network, centre, (weights, {}), batch, run.loss)
        metrics = Metrics(loss, loss, jnp.float32(0))
        return Evaluation(Parameters(gradient, {}), {}, state.lam, metrics), statistics


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What is compiled into the step. With `batch_sharding`, several devices share each batch."""

    network: Network
    learner: Learner
    batch_size: int
    optimizer: Optimizer
    side_by_side: int = 1  # The runs on each device.
    batch_sharding: NamedSharding | None = None


@compiled(static=1)
def initial_state(recipe: Recipe, run: Run) -> State:
    return recipe.learner.init(recipe, run)


def advance(recipe: Recipe, run: Run, state: State, data: TrainingData, pool: jax.Array, steps: int) -> State:
    """Takes `steps` steps, and may use up the state's arrays. It does not wait for the device."""
    for left in range(steps, 0, -block_length(recipe)):
        state = _compiled_block(recipe, run, state, data, pool, left)
    return state


def block_length(recipe: Recipe) -> int:
    """Returns the number of steps in one call to the device. It never depends on how a run is cut up."""
    network, is_cpu = recipe.network, jax.default_backend() == "cpu"
    work = recipe.side_by_side * recipe.batch_size * sum(array.size for array in network.template.values())
    is_heavy = network.micro_batch or work > (_HEAVY_FOR_A_CPU if is_cpu else _HEAVY_FOR_AN_ACCELERATOR)
    return 1 if is_heavy or loops_badly(network) else _BLOCK


def loops_badly(network: Network) -> bool:
    """On a CPU, a stock convolution's gradient crawls inside a compiled loop or a vmap."""
    return bool(network.trace and network.trace.has_convolution) and jax.default_backend() == "cpu"


def block(recipe: Recipe, run: Run, state: State, data: TrainingData, pool: jax.Array, left: int) -> State:
    """Takes a block of steps, and discards any beyond the `left` that are wanted.

    A GPU waits for the host at each turn of a loop whose count is traced, so the count is fixed. Discarding
    lets every way of cutting a run up execute the same code, and so end on the same bits.
    """

    def turn(index: jax.Array, state: State) -> State:
        after = one_step(recipe, run, state, data, pool)
        return jax.tree.map(lambda new, old: jnp.where(index < left, new, old), after, state)

    if (length := block_length(recipe)) == 1:
        return one_step(recipe, run, state, data, pool)
    return jax.lax.fori_loop(0, length, turn, state)


def one_step(recipe: Recipe, run: Run, state: State, data: TrainingData, pool: jax.Array) -> State:
    """The run's key and the step's number decide the minibatch and the noise."""
    batch_key, noise_key = jax.random.split(jax.random.fold_in(run.key, state.step))
    batch = minibatch(batch_key, data, recipe.batch_size)
    if recipe.batch_sharding:
        batch = jax.lax.with_sharding_constraint(batch, recipe.batch_sharding)
    return recipe.learner.step(recipe, run, state, batch, noise_key, pool)


_compiled_block = compiled(static=1, donate=2, wide_vectors=True)(block)
step_once = compiled(static=1, wide_vectors=True)(one_step)  # It leaves the given state usable.


@compiled(static=1)
def distributions_of(
    learner: Learner, state: State, prior: Distribution
) -> tuple[Distribution, Distribution]:
    return learner.distributions(state, prior)


def _as_optimised(recipe: Recipe, run: Run, parameters: Parameters) -> Parameters:
    """An optimiser that reads the parameters gets a plain network's weights, or a posterior's offsets."""
    if run.prior.scale:
        return _by_unit(recipe, run, jnp.divide, parameters)
    return Parameters({name: run.prior.loc[name] + each for name, each in parameters.offset.items()}, {})


def _by_unit(recipe: Recipe, run: Run, operation: Callable[..., jax.Array], tree: Any) -> Parameters:
    """Multiplies or divides the locations by the unit that the optimiser moves them in."""
    if not (recipe.optimizer.in_prior_units and run.prior.scale):
        return tree
    locations = {
        field: {name: operation(array, run.prior.scale[name]) for name, array in arrays.items()}
        for field, arrays in tree._asdict().items()
        if field != "log_ratio"
    }
    return tree._replace(**locations)
