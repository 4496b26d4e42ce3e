"""Rules for reading and writing at computed places. Each is turned into places along one flat axis."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacbayes_jax.models._onnx.graph import Graph, Rule, Tensor, in_jax


def _gather(
    graph: Graph,
    x: Tensor,
    indices: Tensor,
    *,
    dimension_numbers: Any,
    slice_sizes: Sequence[Any],
    mode: Any,
    fill_value: Any,
    **_: Any,
) -> Tensor:
    """The axes that are taken whole stay as they are, and the others are flattened into rows of a table."""
    numbers, axes, leading = dimension_numbers, range(len(x.shape)), len(indices.shape) - 1
    batched = dict(zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True))
    kept = [axis for axis in axes if axis not in (*numbers.collapsed_slice_dims, *batched)]
    whole = [axis for axis in kept if slice_sizes[axis] == x.shape[axis]]
    cut = [axis for axis in axes if axis not in whole]
    windows = [axis for axis in kept if axis in cut]
    shape = (*indices.shape[:-1], *(slice_sizes[axis] for axis in windows))
    row_shape = tuple(x.shape[axis] for axis in whole)

    def rows_of(indices: Array) -> tuple[Array, Array]:
        rows, is_inside, starts = jnp.zeros(shape, jnp.int32), jnp.array(True), {}
        for column, axis in enumerate(numbers.start_index_map):
            start = lax.index_in_dim(indices.astype(jnp.int32), column, leading, keepdims=False)
            start = start.reshape(start.shape + (1,) * len(windows))
            starts[axis] = jnp.clip(start, 0, x.shape[axis] - slice_sizes[axis])
            is_inside &= starts[axis] == start
        counted = batched | {axis: leading + place for place, axis in enumerate(windows)}
        for axis in cut:
            offset = lax.broadcasted_iota(jnp.int32, shape, counted[axis]) if axis in counted else 0
            rows = rows * x.shape[axis] + starts.get(axis, 0) + offset
        return rows, is_inside.reshape(is_inside.shape + (1,) * len(whole))

    def arranged(taken: Array, is_inside: Array) -> Array:
        if mode == lax.GatherScatterMode.FILL_OR_DROP:
            taken = jnp.where(is_inside, taken, np.array(fill_value, taken.dtype))
        sources = [leading + (windows + whole).index(axis) for axis in kept]
        return jnp.moveaxis(taken, sources, numbers.offset_dims)

    count = math.prod(x.shape[axis] for axis in cut)
    table = graph.call(lambda x: x.transpose(cut + whole).reshape(count, *row_shape), x)
    rows, is_inside = graph.call(rows_of, indices)
    return graph.call(
        arranged, Tensor(shape + row_shape, x.dtype, graph.node("Gather", table, rows)), is_inside
    )


def _dynamic_slice(x: Array, *starts: Array, slice_sizes: Sequence[Any], **_: Any) -> Array:
    axes = tuple(range(x.ndim))
    numbers = lax.GatherDimensionNumbers(axes, (), axes)
    return lax.gather(x, jnp.stack(starts), numbers, slice_sizes, mode="clip")


def _places(shape: Sequence[Any]) -> Array:
    return lax.iota(jnp.int32, math.prod(shape)).reshape(shape)


def _written(graph: Graph, x: Tensor, places: Tensor, updates: Tensor, reduction: str) -> str:
    """Writes into the flattened array. The place -1 is a spare one, which is then dropped."""
    flat = graph.node("Concat", graph.reshape(x, [-1]), np.zeros(1, x.dtype), axis=0)
    lines = (graph.reshape(each, [-1]) for each in (places, updates))
    flat = graph.node("ScatterElements", flat, *lines, reduction=reduction)
    return graph.reshape(graph.node("Slice", flat, graph.integers([0]), graph.integers([-1])), x.shape)


def _scatter(reduction: str) -> Rule:
    def rule(
        graph: Graph,
        x: Tensor,
        indices: Tensor,
        updates: Tensor,
        *,
        dimension_numbers: Any,
        mode: Any,
        **_: Any,
    ) -> str:
        # A scatter writes where the gather with the same numbers reads.
        numbers = lax.GatherDimensionNumbers(*dimension_numbers)
        single = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
        window = (updates.shape[axis] for axis in numbers.offset_dims)
        sizes = [1 if axis in single else next(window) for axis in range(len(x.shape))]
        outside = "clip" if mode == lax.GatherScatterMode.CLIP else "fill"
        places = graph.call(
            lambda indices: lax.gather(
                _places(x.shape), indices, numbers, sizes, mode=outside, fill_value=-1
            ),
            indices,
        )
        return _written(graph, x, places, updates, reduction)

    return rule


def _dynamic_update_slice(graph: Graph, x: Tensor, update: Tensor, *starts: Tensor, **_: Any) -> str:
    places = graph.call(
        lambda *starts: _dynamic_slice(_places(x.shape), *starts, slice_sizes=update.shape), *starts
    )
    return _written(graph, x, places, update, "none")


RULES: dict[str, Rule] = {
    "gather": _gather,
    "dynamic_slice": in_jax(_dynamic_slice),
    "dynamic_update_slice": _dynamic_update_slice,
    "scatter": _scatter("none"),
    **{f"scatter{joint}{name}": _scatter(name) for name in ("add", "mul", "max", "min") for joint in "-_"},
}
