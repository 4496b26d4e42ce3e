"""A user's function as the operations that it performs, which later edits to its code cannot change."""

import collections
import functools
import hashlib
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from pacbayes_jax._base.compiling import compiled
from pacbayes_jax._base.jaxprs import nested, variables


class Traced:
    """A function, frozen for arguments of one shape. Two are equal if they perform the same operations."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        # A new lambda, or JAX would reuse an earlier trace of a function whose globals have changed.
        closed, self.output = jax.make_jaxpr(lambda *each: function(*each), return_shape=True)(*arguments)
        copies = [
            value if isinstance(value, jax.Array) else np.array(value, variable.aval.dtype)
            for variable, value in zip(closed.jaxpr.constvars, closed.consts, strict=True)
        ]
        self.closed = core.ClosedJaxpr(closed.jaxpr, copies)
        self._inputs = str(jax.tree.structure(arguments))

    def __call__(self, *arguments: Any) -> Any:
        outputs = core.jaxpr_as_fun(self.closed)(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(self.output), outputs)

    def run(self, products: Mapping[int, Callable[..., jax.Array]], *arguments: Any) -> Any:
        """Calls the function, but hands over the product that each of these `vector_products` is in.

        The callee gets a function `product(vector, matrix)` and the vector, and returns what stands for it.
        """
        jaxpr = self.closed.jaxpr
        given = [*self.closed.consts, *jax.tree.leaves(arguments)]
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))
        callees = {jaxpr.invars[place]: callee for place, callee in products.items()}
        for step in jaxpr.eqns:
            inputs = sorted(dict.fromkeys(variables(step.invars)), key=lambda each: each in callees)
            alone = jaxpr.replace(
                constvars=[], invars=inputs, outvars=step.outvars, eqns=[step], effects=step.effects
            )
            operation = core.jaxpr_as_fun(core.ClosedJaxpr(alone, []))
            if inputs and inputs[-1] in callees:
                outputs = [callees[inputs[-1]](lambda *each, f=operation: f(*each)[0], values[inputs[0]])]
            else:
                outputs = operation(*(values[each] for each in inputs))
            values.update(zip(step.outvars, outputs, strict=True))
        outputs = [each.val if isinstance(each, core.Literal) else values[each] for each in jaxpr.outvars]
        return jax.tree.unflatten(jax.tree.structure(self.output), outputs)

    def vector_products(self) -> list[int]:
        """Finds the arguments' leaves that are used once, in a float32 product with a vector."""
        jaxpr, found = self.closed.jaxpr, []
        uses = collections.Counter(
            variables([*jaxpr.outvars, *(v for step in jaxpr.eqns for v in step.invars)])
        )
        for step in jaxpr.eqns:
            if step.primitive.name != "dot_general" or len(variables(step.invars)) < 2:
                continue
            summed, batched = step.params["dimension_numbers"]
            if any(batched) or any(each.aval.dtype != jnp.float32 for each in (*step.invars, *step.outvars)):
                continue
            for side in (0, 1):
                vector, matrix = step.invars[side], step.invars[1 - side]
                is_vector = vector.aval.size == math.prod(vector.aval.shape[axis] for axis in summed[side])
                if is_vector and uses[matrix] == 1 and matrix in jaxpr.invars and vector not in jaxpr.invars:
                    found.append(jaxpr.invars.index(matrix))
        return found

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Traced) and other._compared == self._compared

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the operations and their constants. Another version of JAX may give another."""
        digest = hashlib.sha256(re.sub(r" at 0x[0-9a-f]+", "", f"{self._inputs}{self.closed}").encode())
        for constant in self.constants():
            digest.update(constant.tobytes())
        return digest.hexdigest()[:24]

    @property
    def calls_python(self) -> bool:
        """Whether it calls back into Python code, which the digest cannot see."""
        return bool(self._callbacks)

    @functools.cached_property
    def has_convolution(self) -> bool:
        return any(step.primitive.name == "conv_general_dilated" for step in self._steps())

    @functools.cached_property
    def resolution(self) -> float:
        """The relative rounding error of the coarsest float type that it computes in."""
        types = {getattr(each.aval, "dtype", bool) for step in self._steps() for each in step.outvars}
        floats = [kind for kind in types if jnp.issubdtype(kind, jnp.floating)]
        return max(float(jnp.finfo(kind).eps) for kind in (jnp.float32, *floats))

    def peak_bytes(self) -> int:
        """Estimates the memory of a call, as a few copies of the largest array that it makes."""
        arrays = [each.aval for step in self._steps() for each in step.outvars if hasattr(each.aval, "dtype")]
        return 4 * max((each.size * each.dtype.itemsize for each in arrays), default=0)

    def constants(self) -> Iterator[np.ndarray]:
        """Yields every number and array that the function holds, as opposed to those that it is given."""
        for jaxpr in (self.closed, *nested(self.closed.eqns)):
            operands = [*(each for step in jaxpr.eqns for each in step.invars), *_open(jaxpr).outvars]
            literals = [each.val for each in operands if isinstance(each, core.Literal)]
            for value in (*getattr(jaxpr, "consts", ()), *literals):
                yield np.asarray(jax.random.key_data(value) if is_key(value) else value)

    @functools.cached_property
    def _compared(self) -> tuple[Any, ...]:
        """A random operation keeps the way of drawing that it was traced with, which its text leaves out."""
        drawing = [step for step in self._steps() if step.primitive.name.startswith("random_")]
        return self.digest, self._callbacks, [repr(step.ctx) for step in drawing]

    @functools.cached_property
    def _callbacks(self) -> list[int]:
        return [id(step) for step in self._steps() if "callback" in step.primitive.name]

    def _steps(self) -> Iterator[Any]:
        return (step for jaxpr in (self.closed, *nested(self.closed.eqns)) for step in jaxpr.eqns)


@compiled(static=1)
def call_compiled(function: Traced, *arguments: Any) -> Any:
    return function(*arguments)


def is_key(value: Any) -> bool:
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _open(jaxpr: Any) -> Any:
    return getattr(jaxpr, "jaxpr", jaxpr)
