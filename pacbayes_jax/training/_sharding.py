"""Runs side by side: one run's function, vmapped within each device and sharded across them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pacbayes_jax._base.compiling import compiled
from pacbayes_jax._base.tracing import is_key
from pacbayes_jax.training._recipe import Recipe, Run, block, block_length
from pacbayes_jax.training._step import State

Axes = tuple[int | None, ...]  # As `jax.vmap`'s: 0 where each run has its own argument, and None if shared.

_SHARDED, _REPLICATED = PartitionSpec("run"), PartitionSpec()


def mesh_of(devices: int) -> Mesh:
    """A vmapped convolution fails under the explicit axes of `jax.make_mesh`."""
    return Mesh(np.array(jax.local_devices()[:devices]), ("run",))


def shardings(mesh: Mesh) -> tuple[NamedSharding, NamedSharding]:
    """Returns the sharding that splits the first axis among the devices, and the one that replicates."""
    return NamedSharding(mesh, _SHARDED), NamedSharding(mesh, _REPLICATED)


class Sharded(NamedTuple):
    """`size` runs in `width` places. Spare places repeat the last run, so one trace serves every chunk."""

    size: int
    width: int
    mesh: Mesh

    def stack(self, trees: Sequence[Any]) -> Any:
        """Moves one pytree of each run to its device."""
        padded, sharding = [*trees, *[trees[-1]] * (self.width - self.size)], shardings(self.mesh)[0]
        return jax.tree.map(lambda *each: jax.device_put(_stacked(each), sharding), *padded)

    def share(self, tree: Any) -> Any:
        """Gives every device a copy of what all runs read."""
        return jax.device_put(tree, shardings(self.mesh)[1])

    def map(self, function: Callable[..., Any], fixed: tuple[Hashable, ...], axes: Axes, *arrays: Any) -> Any:
        """Calls a compiled function for all the runs at once. `fixed` are its leading, static arguments."""
        return _compiled_for_each_run(function, fixed, axes, self.mesh, *arrays)

    def advance(self, recipe: Recipe, runs: Run, states: State, data: Any, pool: Any, steps: int) -> State:
        for left in range(steps, 0, -block_length(recipe)):
            states = sharded_block(recipe, self.mesh, runs, states, data, pool, left)
        return states

    def on_host(self, stacked: Any) -> Any:
        """Returns the arrays in NumPy, each with one row for each run."""
        return jax.tree.map(lambda array: array[: self.size], jax.device_get(stacked))


def _stacked(arrays: Sequence[Any]) -> Any:
    """Stacks on the host, or one device would hold every run. Keys are tiny, and have no NumPy form."""
    return jnp.stack(arrays) if is_key(arrays[0]) else np.stack(arrays)


def _for_each_run(function: Callable[..., Any], fixed: Any, axes: Axes, mesh: Mesh, *arguments: Any) -> Any:
    def on_one_device(*local: Any) -> Any:
        def one_run(own: dict[int, Any]) -> Any:
            return function(*fixed, *(own.get(index, each) for index, each in enumerate(local)))

        own = {index: each for index, each in enumerate(local) if axes[index] == 0}
        if len(jax.tree.leaves(own)[0]) > 1:
            return jax.vmap(one_run)(own)
        # A batch axis of one would still cost XLA its fast unbatched kernels.
        return jax.tree.map(lambda array: array[None], one_run(jax.tree.map(lambda array: array[0], own)))

    specs = tuple(_SHARDED if axis == 0 else _REPLICATED for axis in axes)
    sharded = jax.shard_map(on_one_device, mesh=mesh, in_specs=specs, out_specs=_SHARDED, check_vma=False)
    return sharded(*arguments)


_compiled_for_each_run = compiled(static=4, wide_vectors=True)(_for_each_run)


@compiled(static=2, donate=3, wide_vectors=True)
def sharded_block(recipe: Recipe, mesh: Mesh, runs: Run, states: State, *shared: Any) -> State:
    return _for_each_run(block, (recipe,), (0, 0, None, None, None), mesh, runs, states, *shared)
