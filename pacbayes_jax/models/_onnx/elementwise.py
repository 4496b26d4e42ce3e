"""Rules for the operations that treat each element by itself."""

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from onnx import helper

from pacbayes_jax.models._onnx.graph import Graph, Rule, Tensor, in_jax, inexpressible, stored_as

_SAME_NAME = (
    "abs acos acosh add asin asinh atan atanh ceil cos cosh div erf exp floor log mul neg sign sin sinh "
    "sqrt sub tan tanh"
)
_NODES = {name: name.capitalize() for name in _SAME_NAME.split()} | {
    "add_any": "Add",
    "logistic": "Sigmoid",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}
_UNCHANGED = "copy copy_p device_put name optimization_barrier sharding_constraint stop_gradient"
_SMALL = 1e-3  # Below this, two terms of a series are more exact than a difference from 1.


def _node(kind: str, for_booleans: str = "", **attributes: Any) -> Rule:
    def rule(graph: Graph, *inputs: Tensor, **_: Any) -> str:
        return graph.node(
            for_booleans if for_booleans and inputs[0].dtype == bool else kind, *inputs, **attributes
        )

    return rule


def rounding(rule: Rule) -> Rule:
    """Makes a rule round its result to a narrow float, such as bfloat16, wherever JAX does."""

    def rounded(graph: Graph, *inputs: Tensor, out: Any, **parameters: Any) -> Any:
        result = rule(graph, *inputs, out=out, **parameters)
        if isinstance(result, list) or stored_as(out.dtype) == out.dtype:
            return result
        if out.dtype.itemsize < 2:
            raise inexpressible(f"of rounding to {out.dtype}")
        return graph.cast(
            graph.node("Cast", result, to=helper.np_dtype_to_tensor_dtype(out.dtype)), out.dtype
        )

    return rounded


def _convert(graph: Graph, x: Tensor, *, out: Any, **_: Any) -> str:
    if jnp.issubdtype(out.dtype, jnp.complexfloating):
        raise inexpressible("of making a complex number (as in an fft)")
    return graph.name_of(graph.cast(x, out.dtype))


def _select(graph: Graph, which: Tensor, *cases: Tensor, out: Any, **_: Any) -> Any:
    if out.dtype == bool:  # Runtimes choose only among numbers.
        return graph.call(
            lambda which, *cases: lax.select_n(which, *map(jnp.int32, cases)) > 0, which, *cases
        )
    if which.dtype == bool:
        return graph.node("Where", which, cases[1], cases[0])
    chosen: Any = cases[0]
    for number, case in enumerate(cases[1:], 1):
        chosen = graph.node("Where", graph.node("Equal", which, np.array(number, which.dtype)), case, chosen)
    return chosen


def _round(graph: Graph, x: Tensor, *, rounding_method: Any, **_: Any) -> Any:
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return graph.node("Round", x)
    return graph.call(lambda x: jnp.sign(x) * jnp.floor(jnp.abs(x) + 0.5), x)


def _integer_power(x: Array, *, y: int, **_: Any) -> Array:
    product = functools.reduce(lax.mul, [x] * abs(y)) if y else jnp.ones_like(x)
    return 1 / product if y < 0 else product


def _angle(y: Array, x: Array, **_: Any) -> Array:
    def is_negative(value: Array) -> Array:
        return (value < 0) | (1 / value < 0)  # The second finds -0.0.

    half_turn = jnp.where(is_negative(y), -math.pi, math.pi)
    return jnp.arctan(jnp.where(y == 0, y, y / x)) + jnp.where(is_negative(x), half_turn, 0)


RULES: dict[str, Rule] = {
    **{name: _node(kind) for name, kind in _NODES.items()},
    **{name: _node(f"Bitwise{name.capitalize()}", name.capitalize()) for name in ("and", "or", "xor", "not")},
    **dict.fromkeys(_UNCHANGED.split(), lambda graph, *inputs, **_: list(inputs)),
    "max": _node("Max", "Or"),
    "min": _node("Min", "And"),
    "rem": _node("Mod", fmod=1),
    "pow": lambda graph, x, y, **_: graph.node("Pow", x, graph.cast(y, x.dtype)),
    "convert_element_type": _convert,
    "select_n": _select,
    "round": _round,
    "atan2": in_jax(_angle),
    "cbrt": in_jax(lambda x, **_: jnp.sign(x) * jnp.abs(x) ** (1 / 3)),
    "clamp": in_jax(lambda low, x, high, **_: jnp.minimum(jnp.maximum(x, low), high)),
    "erfc": in_jax(lambda x, **_: 1 - lax.erf(x)),
    "exp2": in_jax(lambda x, **_: 2.0**x),
    "expm1": in_jax(lambda x, **_: jnp.where(jnp.abs(x) < _SMALL, x + x * x / 2, jnp.exp(x) - 1)),
    "integer_pow": in_jax(_integer_power),
    "is_finite": in_jax(lambda x, **_: jnp.abs(x) < jnp.inf),
    "log1p": in_jax(lambda x, **_: jnp.where(jnp.abs(x) < _SMALL, x - x * x / 2, jnp.log(1 + x))),
    "ne": in_jax(lambda x, y, **_: ~lax.eq(x, y)),
    "rsqrt": in_jax(lambda x, **_: 1 / jnp.sqrt(x)),
    "square": in_jax(lambda x, **_: x * x),
}
