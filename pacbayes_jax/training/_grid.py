"""Runs of one recipe on the devices: one alone, or several side by side."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax._base.compiling import compiled
from pacbayes_jax.certificates._network import Examples, arrays_before, past_fixed_layers
from pacbayes_jax.training._noise import noise_pool
from pacbayes_jax.training._recipe import PlainLearner, Recipe, Run, advance, block_length
from pacbayes_jax.training._sampling import TrainingData
from pacbayes_jax.training._step import State

if TYPE_CHECKING:
    from pacbayes_jax.training._sharding import Sharded


class Layout(NamedTuple):
    """How many of the local devices hold runs, and how many each. Or one run takes `batch_devices`."""

    devices: int = 1
    per_device: int = 1
    batch_devices: int = 1

    @property
    def width(self) -> int:
        return self.devices * self.per_device


class Alone:
    """Has the methods of `Sharded`, for a single run. Its arrays have no axis of runs."""

    size = 1

    def stack(self, trees: Sequence[Any]) -> Any:
        return jax.device_put(trees[0])

    def share(self, tree: Any) -> Any:
        return jax.device_put(tree)

    def map(self, function: Callable[..., Any], fixed: tuple[Hashable, ...], _: Any, *arguments: Any) -> Any:
        return function(*fixed, *arguments)

    def advance(self, *arguments: Any) -> State:
        return advance(*arguments)

    def on_host(self, tree: Any) -> Any:
        return jax.tree.map(lambda array: np.asarray(array)[None], jax.device_get(tree))


class Moment(NamedTuple):
    """A copy of all the runs at one step. It stays on the devices, and training may go on beside it."""

    places: "Alone | Sharded"
    runs: Run
    states: State

    def states_on_host(self) -> list[State]:
        states = self.places.on_host(self.states)
        return [jax.tree.map(lambda array, i=index: array[i], states) for index in range(self.places.size)]


class Grid:
    """Runs of one recipe on the same data."""

    def __init__(
        self, recipe: Recipe, members: Sequence[tuple[Run, State]], data: TrainingData, layout: Layout
    ) -> None:
        recipe, data = _shortened(recipe, members, data)
        self._recipe = dataclasses.replace(recipe, side_by_side=layout.per_device)
        self.places: Alone | Sharded = Alone()
        if layout != Layout():
            from pacbayes_jax.training import _sharding
        if layout.width > 1:
            self.places = _sharding.Sharded(len(members), layout.width, _sharding.mesh_of(layout.devices))
        self.runs, states = self.places.stack(members)
        self.states = states if layout.width > 1 else _copied(states)
        self._shared = self.places.share((data, noise_pool(members[0][0].prior)))
        if layout.batch_devices > 1:
            by_row, replicated = _sharding.shardings(_sharding.mesh_of(layout.batch_devices))
            self._recipe = dataclasses.replace(self._recipe, batch_sharding=by_row)
            arrays = (self.runs, self.states, self._shared)
            self.runs, self.states, self._shared = jax.device_put(arrays, replicated)
        self.block_length = block_length(self._recipe)

    def advance(self, steps: int) -> None:
        """Queues the steps, and does not wait for the devices."""
        data, pool = self._shared
        self.states = self.places.advance(self._recipe, self.runs, self.states, data, pool, steps)

    def diverged_at(self) -> list[int]:
        return self.places.on_host(self.states.diverged_at).tolist()

    def objectives(self) -> np.ndarray:
        return self.places.on_host(self.states.metrics.objective)

    def moment(self) -> Moment:
        arrays = (self.runs, _copied(self.states))
        if self._recipe.batch_sharding:  # Two threads' collectives on the same devices could deadlock.
            arrays = jax.device_put(arrays, jax.local_devices()[0])
        return Moment(self.places, *arrays)


@compiled(static=0)
def _copied(state: State) -> State:
    """Training uses up the arrays of the state that it is given."""
    return jax.tree.map(jnp.copy, state)


def _shortened(
    recipe: Recipe, members: Sequence[tuple[Run, State]], data: TrainingData
) -> tuple[Recipe, TrainingData]:
    """Skips the leading layers that are fixed, and the same in every run."""
    (first, state), network, learner = members[0], recipe.network, recipe.learner
    if isinstance(learner, PlainLearner) and (learner.dropout or learner.augmentation):
        return recipe, data  # The layers see other inputs at each step.
    centre, is_plain = first.prior.loc, isinstance(learner, PlainLearner)
    changing = first.prior.scale or state.parameters.offset
    names = arrays_before(network, changing, is_plain)
    if not all(np.array_equal(run.prior.loc[name], centre[name]) for run, _ in members for name in names):
        return recipe, data
    network, (x, _) = past_fixed_layers(network, centre, changing, Examples(data.x, None), is_plain)
    return dataclasses.replace(recipe, network=network), data._replace(x=x)
