"""Walks the operations of a traced function."""

from collections.abc import Iterable, Iterator
from typing import Any

import jax
from jax.extend import core


def variables(operands: Iterable[Any]) -> list[Any]:
    return [each for each in operands if not isinstance(each, core.Literal)]


def nested(steps: Iterable[Any]) -> Iterator[Any]:
    """Yields the traces that these steps call, at any depth."""
    for step in steps:
        for inner in jax.tree.leaves(list(step.params.values())):
            if isinstance(inner, core.Jaxpr | core.ClosedJaxpr):
                yield inner
                yield from nested(inner.eqns)
