"""Rules for the operations that combine many elements: products, convolutions, pooling, sums and sorting."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pacbayes_jax.models._onnx.graph import Graph, Rule, Tensor, in_jax, inexpressible


def _product(graph: Graph, left: Tensor, right: Tensor, *, out: Any, dimension_numbers: Any, **_: Any) -> str:
    def as_matrices(side: int, x: Array) -> Array:
        summed, batched = (list(axes[side]) for axes in dimension_numbers)
        free = [axis for axis in range(x.ndim) if axis not in summed + batched]
        parts = [batched] * bool(batched) + ([summed, free] if side else [free, summed])
        x, sizes = x.astype(out.dtype), [math.prod(x.shape[axis] for axis in part) for part in parts]
        return x.transpose([axis for part in parts for axis in part]).reshape(sizes)

    factors = [graph.call(functools.partial(as_matrices, side), x) for side, x in enumerate((left, right))]
    shape = (*factors[0].shape[:-1], factors[1].shape[-1])
    return graph.reshape(Tensor(shape, out.dtype, graph.node("MatMul", *factors)), out.shape)


def _convolution(graph: Graph, x: Tensor, kernel: Tensor, *, out: Any, **settings: Any) -> Tensor:
    if settings["batch_group_count"] != 1:
        raise inexpressible("conv_general_dilated with groups of examples")
    x_axes, kernel_axes, out_axes = settings["dimension_numbers"]
    pads, spacing = settings["padding"], settings["lhs_dilation"]
    # ONNX's own padding can neither crop nor spread the pixels out, as a transposed convolution does.
    first = [(min(low, 0), min(high, 0), step - 1) for (low, high), step in zip(pads, spacing, strict=True)]
    x = graph.call(lambda x: lax.pad(x.transpose(x_axes), np.zeros((), x.dtype), [(0, 0, 0)] * 2 + first), x)
    name = graph.node(
        "Conv",
        x,
        graph.call(lambda kernel: kernel.transpose(kernel_axes), kernel),
        pads=[max(int(each[side]), 0) for side in (0, 1) for each in pads],
        strides=list(map(int, settings["window_strides"])),
        dilations=list(map(int, settings["rhs_dilation"])),
        group=int(settings["feature_group_count"]),
    )
    result = Tensor(tuple(out.shape[axis] for axis in out_axes), out.dtype, name)
    return graph.call(lambda result: result.transpose(np.argsort(out_axes)), result)


def _pooling(combine: Callable[[Array, Array], Array], neutral: float) -> Rule:
    """Pools along one axis after another, by combining shifted slices."""

    def pooled(x: Array, *, out: Any, padding: Any, base_dilation: Any, **window: Any) -> Array:
        filler = neutral
        if jnp.issubdtype(x.dtype, jnp.integer):
            filler = min(max(neutral, jnp.iinfo(x.dtype).min), jnp.iinfo(x.dtype).max)
        widths = [(*ends, step - 1) for ends, step in zip(padding, base_dilation, strict=True)]
        x = lax.pad(x, np.array(filler, x.dtype), widths)
        for axis, length in enumerate(out.shape):
            size, stride, step = (
                window[f"window_{name}"][axis] for name in ("dimensions", "strides", "dilation")
            )
            span = (length - 1) * stride + 1
            shifted = [
                lax.slice_in_dim(x, start, start + span, stride, axis)
                for start in range(0, size * step, step)
            ]
            x = functools.reduce(combine, shifted)
        return x

    return in_jax(pooled)


def _numbers(graph: Graph, x: Tensor) -> Any:
    return graph.cast(x, np.int32) if x.dtype == bool else x


def _reduction(kind: str) -> Rule:
    def rule(graph: Graph, x: Tensor, *, axes: Sequence[int], **_: Any) -> Any:
        name = graph.node(kind, _numbers(graph, x), graph.integers(axes), keepdims=0, noop_with_empty_axes=1)
        return graph.cast(name, bool) if x.dtype == bool else name

    return rule


def _place_of_extreme(kind: str) -> Rule:
    def rule(graph: Graph, x: Tensor, *, out: Any, axes: Sequence[int], **_: Any) -> str:
        return graph.cast(graph.node(kind, _numbers(graph, x), axis=int(axes[0]), keepdims=0), out.dtype)

    return rule


def _running_sum(graph: Graph, x: Tensor, *, axis: int, reverse: bool, **_: Any) -> str:
    return graph.node("CumSum", x, np.int64(axis), reverse=int(reverse))


def _running(combine: Callable[[Array, Array], Array]) -> Rule:
    return in_jax(lambda x, *, axis, reverse, **_: lax.associative_scan(combine, x, reverse, axis))


def _largest(graph: Graph, x: Tensor, *, k: int, axis: int = -1, **_: Any) -> list[str]:
    values, places = graph.node_with_outputs(2, "TopK", x, graph.integers([k]), axis=axis)
    return [values, graph.cast(places, np.int32)]


def _sort(graph: Graph, *arrays: Tensor, dimension: int, num_keys: int, **_: Any) -> list[str]:
    if num_keys != 1:
        raise inexpressible("sort with several keys")
    keys, length = _numbers(graph, arrays[0]), graph.integers([arrays[0].shape[dimension]])
    places = graph.node_with_outputs(2, "TopK", keys, length, axis=dimension, largest=0)[1]
    return [graph.node("GatherElements", each, places, axis=dimension) for each in arrays]


RULES: dict[str, Rule] = {
    "dot_general": _product,
    "conv_general_dilated": _convolution,
    "reduce_window_max": _pooling(lax.max, -math.inf),
    "reduce_window_min": _pooling(lax.min, math.inf),
    "reduce_window_sum": _pooling(lax.add, 0),
    **{f"reduce_{name}": _reduction(f"Reduce{name.capitalize()}") for name in ("sum", "prod", "max", "min")},
    "reduce_and": _reduction("ReduceMin"),
    "reduce_or": _reduction("ReduceMax"),
    "argmax": _place_of_extreme("ArgMax"),
    "argmin": _place_of_extreme("ArgMin"),
    "cumsum": _running_sum,
    "cumprod": _running(lax.mul),
    "cummax": _running(lax.max),
    "cummin": _running(lax.min),
    "top_k": _largest,
    "sort": _sort,
}
