"""A Flax module as a random network: fresh weights for each draw, and its last layer's features."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen, nnx

from pacbayes_jax._base.compiling import compiled
from pacbayes_jax._base.memory import require_memory
from pacbayes_jax._base.tracing import Traced
from pacbayes_jax.gp._kernels.sampled import RandomNetwork
from pacbayes_jax.models._flax import functions_of
from pacbayes_jax.models._initialisers import Drawing

DenseCalls = list[tuple[jax.Array, jax.Array]]  # Each call's input and output.


def random_network(model: Any, x: np.ndarray, drawing: Drawing) -> RandomNetwork:
    """Adapts a Linen module, an NNX module, or a function from `rngs` to an NNX module.

    Only the shape and type of `x` are read, and no weight that the module arrives with.
    """
    example = jax.ShapeDtypeStruct(x.shape[1:], jax.dtypes.canonicalize_dtype(x.dtype))
    functions = functions_of(model, example, False, drawing, numbers_generators=True)

    def features(weights: Any, batch: jax.Array) -> jax.Array:
        calls: DenseCalls = []
        if isinstance(model, linen.Module):
            with _recording_linen(calls):
                output = functions.infer(weights, batch)
        else:
            output = functions.infer(weights, batch, lambda module: _record_nnx(module, calls))
        return _last_features(output, calls).reshape(len(batch), -1)

    # The inner `jit` is never compiled alone. It is part of the digest by which caches know the module.
    init = Traced(jax.jit(functions.init), jax.random.key(0, impl="threefry2x32"))
    weights = init.output
    size = sum(array.size for array in weights.values())
    require_memory(8 * size, f"A network of {size:,} weights", "Make it narrower")
    blank = jax.ShapeDtypeStruct((functions.least_batch, *example.shape), example.dtype)
    width = jax.eval_shape(features, weights, blank).shape[1]
    return RandomNetwork(functools.partial(_drawn, init, drawing), features, width, init)


@compiled(static=2)
def _drawn(init: Traced, drawing: Drawing, key: jax.Array) -> Any:
    """Two traces that draw in different ways can be equal, so `drawing` keeps their code apart."""
    return init(key)


def _last_features(output: jax.Array, calls: DenseCalls) -> jax.Array:
    """Returns the output, or the input of a final dense layer, whose weights the kernel averages over."""
    if calls and (output is calls[-1][1] or output.size == calls[-1][1].size == len(output)):
        output = calls[-1][0]
    return output.astype(jnp.promote_types(output.dtype, jnp.float32))


def _recording_linen(calls: DenseCalls) -> Any:
    def record(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        output = call(*args, **kwargs)
        if isinstance(context.module, linen.Dense) and context.method_name == "__call__" and args:
            calls.append((args[0], output))
        return output

    return linen.intercept_methods(record)


def _record_nnx(module: nnx.Module, calls: DenseCalls) -> None:
    def recording(kind: Any) -> type:
        def call(self: Any, inputs: jax.Array, *args: Any, **kwargs: Any) -> jax.Array:
            calls.append((inputs, kind.__call__(self, inputs, *args, **kwargs)))
            return calls[-1][1]

        return type(kind.__name__, (kind,), {"__call__": call})

    for _, layer in nnx.iter_graph(module):
        if isinstance(layer, nnx.Linear):
            object.__setattr__(layer, "__class__", recording(type(layer)))
