"""Cuts a traced network in two: the front that no changing weight reaches, and the rest."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from pacbayes_jax._base.jaxprs import nested, variables

_HEAVY = ("dot_general", "conv_general_dilated")


class Halves(NamedTuple):
    """`front(*leaves)` gives one float32 vector. The outputs are then `back(vector, *other leaves)`.

    The front reads the example and the leaves in `read`. The back takes all the leaves but the example.
    """

    front: Any
    back: Any
    read: tuple[int, ...]
    size: int


def halves(closed: core.ClosedJaxpr, example: int, changing: Collection[int]) -> Halves | None:
    """Returns None if the front does no real work, or ends in values that float32 cannot hold exactly.

    `example` and `changing` are places among the function's leaves.
    """
    jaxpr = closed.jaxpr
    moving, of_example = {jaxpr.invars[place] for place in changing}, {jaxpr.invars[example]}
    for step in jaxpr.eqns:
        for tainted in (moving, of_example):
            if tainted.intersection(variables(step.invars)):
                tainted.update(step.outvars)
    fixed = of_example - moving
    earlier, later = list[Any](), list[Any]()
    for step in jaxpr.eqns:
        inputs = variables(step.invars)
        if not moving.intersection(inputs):
            earlier.append(step)
        if moving.intersection(inputs) or not fixed.intersection(inputs):
            later.append(step)  # What reads fixed weights alone may be needed on both sides.
    back_steps, needed = _needed(later, jaxpr.outvars)
    boundary = [each for each in needed if each in fixed]
    front_steps, read = _needed(earlier, boundary)
    is_worthwhile = boundary and any(map(_is_heavy, front_steps))
    if not is_worthwhile or not all(_fits_float32(each.aval) for each in boundary):
        return None
    ends = np.cumsum([each.aval.size for each in boundary])

    def evaluated(steps: list[Any], inputs: Sequence[Any], outputs: Sequence[Any], *values: Any) -> Any:
        effects = set().union(*(step.effects for step in steps))
        part = jaxpr.replace(invars=list(inputs), outvars=list(outputs), eqns=steps, effects=effects)
        return core.jaxpr_as_fun(core.ClosedJaxpr(part, closed.consts))(*values)

    def front(*leaves: Any) -> jax.Array:
        values = evaluated(front_steps, jaxpr.invars, boundary, *leaves)
        return jnp.concatenate([jnp.ravel(each).astype(jnp.float32) for each in values])

    def back(vector: jax.Array, *others: Any) -> Any:
        values = [
            part.reshape(each.aval.shape).astype(each.aval.dtype)
            for part, each in zip(jnp.split(vector, ends[:-1]), boundary, strict=True)
        ]
        inputs = [each for place, each in enumerate(jaxpr.invars) if place != example]
        return evaluated(back_steps, [*boundary, *inputs], jaxpr.outvars, *values, *others)

    places = tuple(place for place, each in enumerate(jaxpr.invars) if each in read and place != example)
    return Halves(front, back, places, int(ends[-1]))


def _needed(steps: Sequence[Any], outputs: Iterable[Any]) -> tuple[list[Any], dict[Any, None]]:
    """Returns those of the steps that the outputs depend on, and every variable that they read."""
    read, kept = dict.fromkeys(variables(outputs)), []
    for step in reversed(steps):
        if step.effects or any(each in read for each in step.outvars):
            kept.append(step)
            read |= dict.fromkeys(variables(step.invars))
    return kept[::-1], read


def _is_heavy(step: Any) -> bool:
    inner = (each for jaxpr in nested([step]) for each in jaxpr.eqns)
    return any(each.primitive.name in _HEAVY for each in (step, *inner))


def _fits_float32(value: Any) -> bool:
    kind = getattr(value, "dtype", np.int32)
    return kind == jnp.bool_ or (jnp.issubdtype(kind, jnp.floating) and np.dtype(kind).itemsize <= 4)
