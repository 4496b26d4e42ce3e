"""A Flax module as a random network: fresh weights for each draw, and its last layer's features."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen, nnx

from pacbayes_jax._errors import InputError
from pacbayes_jax._nets.flax_modules import mode_arguments, redrawn
from pacbayes_jax.gp._kernels.sampled import RandomNetwork

DenseCalls = list[tuple[jax.Array, jax.Array]]  # Each call's input and output.


def random_network(model: Any, x: np.ndarray) -> RandomNetwork:
    """`model` is a Linen module, an NNX module, or a function from `rngs` to an NNX module.

    Only the shape and type of `x` are read, and no weight that the module arrives with.
    """
    blank = jnp.zeros((1, *x.shape[1:]), jax.dtypes.canonicalize_dtype(x.dtype))
    try:
        draw, run = _from_linen(model, blank) if isinstance(model, linen.Module) else _from_nnx(model)

        def features(weights: Any, batch: jax.Array) -> jax.Array:
            calls: DenseCalls = []
            return _last_features(run(weights, batch, calls), calls).reshape(len(batch), -1)

        width = jax.eval_shape(lambda key: features(draw(key), blank), jax.random.key(0)).shape[1]
    except InputError:
        raise
    except Exception as error:  # It is the user's code, and may raise anything.
        raise InputError(
            f"Cannot run the module on examples of shape {x.shape[1:]}: {type(error).__name__}: {error}\n"
            "It must map a batch to one array, with BatchNorm and dropout in inference mode."
        ) from error
    return RandomNetwork(jax.jit(draw), features, width)


def _last_features(output: jax.Array, calls: DenseCalls) -> jax.Array:
    """A final dense layer is the read-out, whose Gaussian weights the kernel averages over exactly."""
    if calls and (output is calls[-1][1] or output.size == calls[-1][1].size == len(output)):
        output = calls[-1][0]
    return output.astype(jnp.promote_types(output.dtype, jnp.float32))


def _from_linen(module: linen.Module, blank: jax.Array) -> tuple[Callable[..., Any], Callable[..., Any]]:
    module, arguments = module.clone(), mode_arguments(module, False)

    def run(weights: Any, x: jax.Array, calls: DenseCalls) -> Any:
        def record(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            output = call(*args, **kwargs)
            if isinstance(context.module, linen.Dense) and context.method_name == "__call__" and args:
                calls.append((args[0], output))
            return output

        with linen.intercept_methods(record):
            return module.apply(weights, x, **arguments)

    return lambda key: module.init(key, blank, **arguments), run


def _from_nnx(model: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    is_built = isinstance(model, nnx.Module)
    template = nnx.clone(model) if is_built else nnx.eval_shape(lambda: model(rngs=nnx.Rngs(0)))
    template.eval()
    structure, state = nnx.split(template)

    def draw(key: jax.Array) -> Any:
        return redrawn(state, key) if is_built else nnx.state(model(rngs=nnx.Rngs(key)))

    def run(weights: Any, x: jax.Array, calls: DenseCalls) -> Any:
        module = nnx.merge(structure, weights, copy=True)
        for _, layer in nnx.iter_graph(module):
            if isinstance(layer, nnx.Linear):
                object.__setattr__(layer, "__class__", _recording(type(layer), calls))
        return module(x, **mode_arguments(module, False))

    return draw, run


def _recording(kind: Any, calls: DenseCalls) -> type:
    def call(self: Any, inputs: jax.Array, *args: Any, **kwargs: Any) -> jax.Array:
        calls.append((inputs, kind.__call__(self, inputs, *args, **kwargs)))
        return calls[-1][1]

    return type(kind.__name__, (kind,), {"__call__": call})
