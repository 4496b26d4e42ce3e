"""Rules for the operations that only rearrange, repeat or pad an array's elements."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacbayes_jax.models._onnx.graph import Graph, Rule, Tensor, in_jax


def _transpose(graph: Graph, x: Tensor, *, permutation: Sequence[int], **_: Any) -> Any:
    order = list(map(int, permutation))
    return x if order == sorted(order) else graph.node("Transpose", x, perm=order)


def _reshape(graph: Graph, x: Tensor, *, out: Any, dimensions: Sequence[int] | None, **_: Any) -> Any:
    return graph.reshape(_transpose(graph, x, permutation=dimensions or ()), out.shape)


def _broadcast(graph: Graph, x: Any, *, out: Any, broadcast_dimensions: Sequence[int], **_: Any) -> Any:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    shape = tuple(sizes.get(axis, 1) for axis in range(out.ndim))
    x = graph.reshape(x, shape)
    return x if shape == out.shape else graph.node("Expand", x, graph.integers(out.shape))


def _size(graph: Graph, *, out: Any, dim: Any) -> str:
    return graph.cast(graph.reshape(graph.integers([dim]), ()), out.dtype)


def _iota(graph: Graph, *, out: Any, dimension: int, **_: Any) -> Any:
    length = out.shape[dimension]
    numbers = graph.node("Range", np.int64(0), graph.reshape(graph.integers([length]), ()), np.int64(1))
    line = Tensor((length,), out.dtype, graph.cast(numbers, out.dtype))
    return _broadcast(graph, line, out=out, broadcast_dimensions=[dimension])


def _slice(graph: Graph, x: Tensor, *, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> Any:
    ranges = enumerate(zip(start_indices, limit_indices, strides or [1] * len(x.shape), strict=True))
    cuts = [(*each[:2], axis, each[2]) for axis, each in ranges if each != (0, x.shape[axis], 1)]
    return graph.node("Slice", x, *map(graph.integers, zip(*cuts, strict=True))) if cuts else x


def _reverse(graph: Graph, x: Tensor, *, dimensions: Sequence[int], **_: Any) -> Any:
    cuts = [(-1, np.iinfo(np.int64).min, axis, -1) for axis in dimensions]
    return graph.node("Slice", x, *map(graph.integers, zip(*cuts, strict=True))) if cuts else x


def _pad(graph: Graph, x: Tensor, filler: Tensor, *, padding_config: Any, **_: Any) -> Any:
    lows, highs, gaps = zip(*padding_config, strict=True)
    if any(gaps):
        return graph.call(lambda x, filler: _padded_with_gaps(x, filler, padding_config), x, filler)
    return graph.node("Pad", x, graph.integers(lows + highs), filler) if any(lows + highs) else x


def _padded_with_gaps(x: Array, filler: Array, padding: Any) -> Array:
    for axis, (_, _, gap) in enumerate(padding):
        if gap:
            widths = [(0, gap * (each == axis + 1), 0) for each in range(x.ndim + 1)]
            x = lax.collapse(lax.pad(jnp.expand_dims(x, axis + 1), filler, widths), axis, axis + 2)
    return lax.pad(x, filler, [(low, high - gap, 0) for low, high, gap in padding])


def _split(x: Array, *, sizes: Sequence[int], axis: int, **_: Any) -> list[Array]:
    edges = itertools.accumulate(sizes, initial=0)
    return [lax.slice_in_dim(x, start, stop, axis=axis) for start, stop in itertools.pairwise(edges)]


def _stack(*arrays: Array, axis: int, **_: Any) -> Array:
    return lax.concatenate([jnp.expand_dims(each, axis) for each in arrays], axis)


def _unstack(x: Array, *, axis: int, **_: Any) -> list[Array]:
    return [lax.index_in_dim(x, index, axis, keepdims=False) for index in range(x.shape[axis])]


RULES: dict[str, Rule] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda graph, *inputs, dimension, **_: graph.node("Concat", *inputs, axis=int(dimension)),
    "dim_as_value": _size,
    "iota": _iota,
    "pad": _pad,
    "reshape": _reshape,
    "rev": _reverse,
    "slice": _slice,
    "split": in_jax(_split),
    "squeeze": lambda graph, x, *, out, **_: graph.reshape(x, out.shape),
    "stack": in_jax(_stack),
    "tile": lambda graph, x, *, reps, **_: graph.node("Tile", x, graph.integers(reps)),
    "transpose": _transpose,
    "unstack": in_jax(_unstack),
}
