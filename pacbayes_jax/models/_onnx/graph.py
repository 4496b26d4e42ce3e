"""An ONNX graph under construction, and the walk through a JAX function that fills it."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jax.extend import core
from onnx import helper, numpy_helper

from pacbayes_jax._base.errors import InputError

# A rule gets the graph, an operation's inputs and its parameters, and returns its outputs or their names.
Rule = Callable[..., Any]

_CALLS = ("jit", "pjit", "closed_call", "checkpoint", "remat", "remat2", "custom_jvp_call", "custom_vjp_call")


@dataclasses.dataclass(eq=False)
class Tensor:
    """An array of the graph. A constant has a `value`, and gets its name when a node first reads it."""

    shape: tuple[Any, ...]
    dtype: Any
    name: str = ""
    value: Any = None


def constant(value: Any) -> Tensor:
    return Tensor(value.shape, value.dtype, value=value)


def stored_as(dtype: Any) -> np.dtype:
    """Floats of fewer than 32 bits are held as float32, since few runtimes compute with them."""
    is_narrow = jnp.issubdtype(dtype, jnp.floating) and np.dtype(dtype).itemsize < 4
    return np.dtype(np.float32 if is_narrow else dtype)


def declared(name: str, dtype: Any, shape: Sequence[Any] | None = None) -> onnx.ValueInfoProto:
    sizes = None if shape is None else [size if is_fixed(size) else str(size) for size in shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(stored_as(dtype)), sizes)


def is_fixed(size: Any) -> bool:
    """Says whether a size is the same for every batch."""
    return not jax.export.is_symbolic_dim(size)


def inexpressible(operation: str) -> InputError:
    return InputError(
        f"The model uses the operation {operation}, which cannot be exported to ONNX. Write the model "
        "without it and train again, or deploy it in Flax, with .network.variables. See "
        "docs/guides/export.md for the operations that can be exported."
    )


class Graph:
    """The nodes and constants so far. The first axis of `examples` is the only size that may vary."""

    def __init__(self, rules: Mapping[str, Rule], examples: Tensor) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._rules, self._examples, self._numbers = rules, examples, itertools.count()

    def inner(self) -> "Graph":
        """Starts the body of a loop, which can read all that this graph holds."""
        body = copy.copy(self)
        body.nodes = []
        return body

    def new_name(self, stem: str) -> str:
        return f"{stem}_{next(self._numbers)}"

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node with one output. An input is a Tensor, a name or a NumPy array."""
        return self.node_with_outputs(1, kind, *inputs, **attributes)[0]

    def node_with_outputs(self, count: int, kind: str, *inputs: Any, **attributes: Any) -> list[str]:
        outputs = [self.new_name(kind) for _ in range(count)]
        # Some releases of ONNX Runtime fail as they fuse nodes that have no names.
        node = helper.make_node(kind, list(map(self.name_of, inputs)), outputs, outputs[0], **attributes)
        self.nodes.append(node)
        return outputs

    def name_of(self, array: Any) -> str:
        if isinstance(array, str):
            return array
        tensor = array if isinstance(array, Tensor) else constant(array)
        if not tensor.name:
            tensor.name = self.new_name("constant")
            value = np.asarray(tensor.value).astype(stored_as(tensor.dtype))
            self.constants.append(numpy_helper.from_array(value, tensor.name))
        return tensor.name

    def cast(self, array: Any, dtype: Any) -> Any:
        if isinstance(array, Tensor) and stored_as(array.dtype) == stored_as(dtype):
            return array
        return self.node("Cast", array, to=helper.np_dtype_to_tensor_dtype(stored_as(dtype)))

    def integers(self, sizes: Sequence[Any]) -> Any:
        """Makes a vector of sizes, each of which is fixed or a multiple of the batch's."""
        if all(map(is_fixed, sizes)):
            return np.array(sizes, np.int64)
        factors = [0 if is_fixed(size) else int(size // self._examples.shape[0]) for size in sizes]
        batch = self.node("Shape", self._examples, end=1)
        fixed = self.integers([size if is_fixed(size) else 0 for size in sizes])
        return self.node("Add", self.node("Mul", batch, self.integers(factors)), fixed)

    def reshape(self, array: Any, shape: Sequence[Any]) -> Any:
        if isinstance(array, Tensor) and array.shape == tuple(shape):
            return array
        if sum(not is_fixed(size) for size in shape) == 1:
            shape = [size if is_fixed(size) else -1 for size in shape]
        return self.node("Reshape", array, self.integers(shape), allowzero=int(0 in shape))

    def call(self, function: Callable[..., Any], *inputs: Tensor) -> Any:
        """Adds the operations of a JAX function, and returns its outputs as Tensors."""
        kinds = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in inputs]
        jaxpr, layout = jax.make_jaxpr(lambda *each: function(*each), return_shape=True)(*kinds)
        return jax.tree.unflatten(jax.tree.structure(layout), self.walk(jaxpr, inputs))

    def walk(self, closed: Any, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Adds the operations of a jaxpr."""
        jaxpr = getattr(closed, "jaxpr", closed)
        held = zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True)
        known = {variable: _held(variable, value) for variable, value in held}
        known.update(zip(jaxpr.invars, inputs, strict=True))

        def read(operand: Any) -> Tensor:
            return _held(operand, operand.val) if isinstance(operand, core.Literal) else known[operand]

        for step in _needed(jaxpr):
            known.update(zip(step.outvars, self._step(step, list(map(read, step.invars))), strict=True))
        return list(map(read, jaxpr.outvars))

    def _step(self, step: Any, inputs: list[Tensor]) -> list[Tensor]:
        name, kinds = step.primitive.name, [each.aval for each in step.outvars]
        if name in _CALLS:
            return self.walk(step.params.get("jaxpr") or step.params["call_jaxpr"], inputs)
        sizes = [size for kind in kinds for size in kind.shape] + [step.params.get("dim", 0)]
        if all(each.value is not None for each in inputs) and all(map(is_fixed, sizes)):
            # What no example affects is worked out now, so it may use any operation.
            with step.ctx.manager:
                values = step.primitive.bind(*(each.value for each in inputs), **step.params)
            return list(map(constant, values if step.primitive.multiple_results else [values]))
        if name not in self._rules:
            raise inexpressible(name)
        outputs = self._rules[name](self, *inputs, out=kinds[0], **step.params)
        return [
            each if isinstance(each, Tensor) else Tensor(kind.shape, kind.dtype, each)
            for each, kind in zip(outputs if isinstance(outputs, list) else [outputs], kinds, strict=True)
        ]


def in_jax(function: Callable[..., Any]) -> Rule:
    """Makes a rule of a function that computes the operation by simpler ones."""

    def rule(graph: Graph, *inputs: Tensor, **parameters: Any) -> Any:
        return graph.call(lambda *arrays: function(*arrays, **parameters), *inputs)

    return rule


def _held(variable: Any, value: Any) -> Tensor:
    return constant(value if isinstance(value, jax.Array) else np.array(value, variable.aval.dtype))


def _needed(jaxpr: Any) -> list[Any]:
    """Returns the steps that the outputs depend on."""
    steps, wanted = [], set(map(id, jaxpr.outvars))
    for step in reversed(jaxpr.eqns):
        if wanted.intersection(map(id, step.outvars)):
            steps.append(step)
            wanted.update(map(id, step.invars))
    return steps[::-1]
