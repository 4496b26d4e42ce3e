"""Runs side by side: one run's step, vmapped within each device and sharded across them."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pacbayes_jax._base.compiling import compiled
from pacbayes_jax._base.tracing import is_key
from pacbayes_jax.certificates._network import Examples, fixed_layers, past_fixed_layers
from pacbayes_jax.training._noise import noise_pool
from pacbayes_jax.training._recipe import Recipe, Run, advance, many_steps
from pacbayes_jax.training._step import State

_SHARDED, _REPLICATED = PartitionSpec("run"), PartitionSpec()


class Layout(NamedTuple):
    """How many of the local devices are used, and how many runs each holds."""

    devices: int = 1
    per_device: int = 1

    @property
    def width(self) -> int:
        return self.devices * self.per_device


class Grid:
    """Runs of one recipe on the same data. Spare places repeat the last run, so that one trace serves all."""

    def __init__(
        self, recipe: Recipe, members: Sequence[tuple[Run, State]], data: Examples, layout: Layout
    ) -> None:
        recipe, data = _shortened(recipe, members, data)
        self._recipe, self._size = recipe, len(members)
        shared = (data, noise_pool(members[0][0].prior))
        if layout.width == 1:
            self._mesh, self._shared = None, shared
            self.runs, self.states = jax.device_put(members[0][0]), copied(members[0][1])
            return
        # A vmapped convolution fails under jax.make_mesh's explicit axes.
        self._mesh = Mesh(np.array(jax.local_devices()[: layout.devices]), ("run",))
        padded = [*members, *[members[-1]] * (layout.width - len(members))]
        sharding = NamedSharding(self._mesh, _SHARDED)
        self.runs, self.states = jax.tree.map(lambda *each: jax.device_put(_stack(each), sharding), *padded)
        self._shared = jax.device_put(shared, NamedSharding(self._mesh, _REPLICATED))

    def advance(self, steps: int) -> None:
        if self._mesh is None:
            self.states = advance(self._recipe, self.runs, self.states, *self._shared, steps)
        else:
            self.states = _advance(self._recipe, self._mesh, self.runs, self.states, *self._shared, steps)

    def diverged_at(self) -> list[int]:
        return np.atleast_1d(self.states.diverged_at)[: self._size].tolist()

    def objectives(self) -> np.ndarray:
        return np.atleast_1d(self.states.metrics.objective)[: self._size]

    def states_on_host(self) -> list[State]:
        states = jax.tree.map(np.array, self.states)
        if self._mesh is None:
            return [states]
        return [jax.tree.map(lambda array, i=index: array[i], states) for index in range(self._size)]


@compiled(static=0)
def copied(state: State) -> State:
    """Training uses up the arrays of the state that it is given."""
    return jax.tree.map(jnp.copy, state)


def _shortened(
    recipe: Recipe, members: Sequence[tuple[Run, State]], data: Examples
) -> tuple[Recipe, Examples]:
    """Skips the leading layers that are fixed, and the same in every run."""
    (first, state), network = members[0], recipe.network
    changing = state.parameters.offset
    names = [name for layer in network.layers[: fixed_layers(network, changing)] for name in layer.names]
    is_shared = all(
        np.array_equal(run.prior.loc[name], first.prior.loc[name]) for run, _ in members for name in names
    )
    if recipe.learner.changes_inputs or not is_shared:
        return recipe, data
    network, data = past_fixed_layers(network, first.prior.loc, changing, data)
    return dataclasses.replace(recipe, network=network), data


def _stack(arrays: Sequence[Any]) -> Any:
    """Stacks on the host, or one device would hold every run. Keys are tiny, and have no NumPy form."""
    return jnp.stack(arrays) if is_key(arrays[0]) else np.stack(arrays)


@compiled(static=2, donate=3)
def _advance(
    recipe: Recipe, mesh: Mesh, runs: Run, states: State, data: Examples, pool: jax.Array, steps: int
) -> State:
    def on_one_device(runs: Run, states: State, data: Examples, pool: jax.Array, steps: int) -> State:
        def advance_one(run: Run, state: State) -> State:
            return many_steps(recipe, run, state, data, pool, steps)

        if len(states.step) > 1:
            return jax.vmap(advance_one)(runs, states)
        # A batch axis of one would still cost XLA its fast unbatched kernels.
        state = advance_one(*jax.tree.map(lambda array: array[0], (runs, states)))
        return jax.tree.map(lambda array: array[None], state)

    specs = (_SHARDED, _SHARDED, _REPLICATED, _REPLICATED, _REPLICATED)
    sharded = jax.shard_map(on_one_device, mesh=mesh, in_specs=specs, out_specs=_SHARDED, check_vma=False)
    return sharded(runs, states, data, pool, steps)
