"""Runs side by side: one run's step, vmapped within each device and sharded across them."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pacbayes_jax._base.compiling import compiled
from pacbayes_jax._base.tracing import is_key
from pacbayes_jax.certificates._network import Examples, arrays_before, past_fixed_layers
from pacbayes_jax.training._noise import noise_pool
from pacbayes_jax.training._recipe import PlainLearner, Recipe, Run, advance, block, block_length
from pacbayes_jax.training._sampling import TrainingData
from pacbayes_jax.training._step import State

_SHARDED, _REPLICATED = PartitionSpec("run"), PartitionSpec()


class Layout(NamedTuple):
    """How many of the local devices hold runs, and how many each. Or one run takes `batch_devices`."""

    devices: int = 1
    per_device: int = 1
    batch_devices: int = 1

    @property
    def width(self) -> int:
        return self.devices * self.per_device


class Own(NamedTuple):
    """Marks an argument of `Places.map` of which each run has its own."""

    stacked: Any


class Places(NamedTuple):
    """Where `size` runs lie. Spare places repeat the last run, so that one trace serves every chunk.

    A run that is alone has no mesh, and its arrays have no axis of runs.
    """

    size: int
    width: int
    mesh: Mesh | None

    def stack(self, trees: Sequence[Any]) -> Any:
        """Moves one pytree of each run to its device."""
        if self.mesh is None:
            return jax.device_put(trees[0])
        sharding, padded = (
            NamedSharding(self.mesh, _SHARDED),
            [*trees, *[trees[-1]] * (self.width - self.size)],
        )
        return jax.tree.map(lambda *each: jax.device_put(_stacked(each), sharding), *padded)

    def share(self, tree: Any) -> Any:
        """Gives every device a copy of what all runs read."""
        return jax.device_put(tree, self.mesh and NamedSharding(self.mesh, _REPLICATED))

    def map(self, function: Callable[..., Any], fixed: tuple[Hashable, ...], *arguments: Any) -> Any:
        """Calls a compiled function for all the runs at once. `fixed` are its leading, static arguments."""
        is_own = tuple(isinstance(each, Own) for each in arguments)
        plain = [each.stacked if isinstance(each, Own) else each for each in arguments]
        if self.mesh is None:
            return function(*fixed, *plain)
        return _compiled_for_each_run(function, fixed, is_own, self.mesh, *plain)

    def on_host(self, stacked: Any) -> Any:
        """Returns the arrays in NumPy, each with one row for each run."""
        arrays = jax.device_get(stacked)
        return jax.tree.map(
            lambda array: array[: self.size] if self.mesh else np.asarray(array)[None], arrays
        )


class Moment(NamedTuple):
    """A copy of all the runs at one step. It stays on the devices, and training may go on beside it."""

    places: Places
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
        mesh = _mesh(layout.devices) if layout.width > 1 else None
        self.places = Places(len(members), layout.width, mesh)
        self.runs, states = self.places.stack(members)
        self.states = states if mesh else _copied(states)
        self._shared = self.places.share((data, noise_pool(members[0][0].prior)))
        if layout.batch_devices > 1:
            sharding = NamedSharding(_mesh(layout.batch_devices), _SHARDED)
            self._recipe = dataclasses.replace(self._recipe, batch_sharding=sharding)
            self.runs, self.states, self._shared = jax.device_put(
                (self.runs, self.states, self._shared), NamedSharding(sharding.mesh, _REPLICATED)
            )
        self.block_length = block_length(self._recipe)

    def advance(self, steps: int) -> None:
        """Queues the steps, and does not wait for the devices."""
        mesh, (data, pool) = self.places.mesh, self._shared
        if mesh is None:
            self.states = advance(self._recipe, self.runs, self.states, data, pool, steps)
            return
        for left in range(steps, 0, -self.block_length):
            self.states = sharded_block(self._recipe, mesh, self.runs, self.states, data, pool, left)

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


def _mesh(devices: int) -> Mesh:
    """A vmapped convolution fails under the explicit axes of `jax.make_mesh`."""
    return Mesh(np.array(jax.local_devices()[:devices]), ("run",))


def _shortened(
    recipe: Recipe, members: Sequence[tuple[Run, State]], data: TrainingData
) -> tuple[Recipe, TrainingData]:
    """Skips the leading layers that are fixed, and the same in every run."""
    (first, state), network = members[0], recipe.network
    changing, in_training = state.parameters.offset, isinstance(recipe.learner, PlainLearner)
    names = arrays_before(network, changing, in_training)
    is_shared = all(
        np.array_equal(run.prior.loc[name], first.prior.loc[name]) for run, _ in members for name in names
    )
    if recipe.learner.changes_inputs or not is_shared:
        return recipe, data
    network, (x, _) = past_fixed_layers(
        network, first.prior.loc, changing, Examples(data.x, None), in_training
    )
    return dataclasses.replace(recipe, network=network), data._replace(x=x)


def _stacked(arrays: Sequence[Any]) -> Any:
    """Stacks on the host, or one device would hold every run. Keys are tiny, and have no NumPy form."""
    return jnp.stack(arrays) if is_key(arrays[0]) else np.stack(arrays)


def _for_each_run(
    function: Callable[..., Any],
    fixed: tuple[Any, ...],
    is_own: tuple[bool, ...],
    mesh: Mesh,
    *arguments: Any,
) -> Any:
    def on_one_device(*local: Any) -> Any:
        def one_run(own: dict[int, Any]) -> Any:
            return function(*fixed, *(own.get(index, each) for index, each in enumerate(local)))

        own = {index: each for index, each in enumerate(local) if is_own[index]}
        if len(jax.tree.leaves(own)[0]) > 1:
            return jax.vmap(one_run)(own)
        # A batch axis of one would still cost XLA its fast unbatched kernels.
        return jax.tree.map(lambda array: array[None], one_run(jax.tree.map(lambda array: array[0], own)))

    specs = tuple(_SHARDED if each else _REPLICATED for each in is_own)
    return jax.shard_map(on_one_device, mesh=mesh, in_specs=specs, out_specs=_SHARDED, check_vma=False)(
        *arguments
    )


_compiled_for_each_run = compiled(static=4)(_for_each_run)


@compiled(static=2, donate=3)
def sharded_block(recipe: Recipe, mesh: Mesh, runs: Run, states: State, *shared: Any) -> State:
    return _for_each_run(block, (recipe,), (True, True, False, False, False), mesh, runs, states, *shared)
