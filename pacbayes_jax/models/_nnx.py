"""An NNX module as pure functions of a flat dictionary of arrays."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.tracing import is_key
from pacbayes_jax.models._modules import MODE_FLAGS, Arrays, Functions, mode_arguments, with_named_axes


def from_nnx(
    model: Any, pretrained: bool = False, reads_layers: bool = True, numbers_generators: bool = False
) -> Functions:
    """`model` is a module or builds one. A built one keeps its constants, and its weights if `pretrained`.

    Each redrawn array's key follows from its place, which `numbers_generators` counts among all the state.
    """
    is_built = isinstance(model, nnx.Module)
    if pretrained and not is_built:
        cure = "Pass the module that holds them."
        raise InputError(f"A pretrained NNX module must come with its weights. {cure}")
    built = nnx.clone(model) if is_built else None
    found: dict[str, Any] = {}

    def is_generator(path: Any, value: Any) -> bool:
        return isinstance(value, nnx.RngState) or is_key(value)

    def taken_apart(key: jax.Array) -> Any:
        module = built if is_built else model(rngs=nnx.Rngs(key))
        # Flax takes a constant that is being traced for static.
        for _, layer in list(nnx.iter_graph(module)):
            for name, value in list(vars(layer).items()) if isinstance(layer, nnx.Module) else ():
                if isinstance(value, jax.core.Tracer):
                    setattr(layer, name, nnx.data(value))
        found["structure"], *states = nnx.split(module, is_generator, ...)
        return states

    generators, state = jax.eval_shape(taken_apart, jax.random.key(0))
    structure = found["structure"]
    variables = {path: each for path, each in nnx.to_flat_state(state) if jax.tree.leaves(each)}
    names = {path: "/".join(map(str, path)) for path in variables}

    def flat(state: Any) -> Arrays:
        return dict(zip(names.values(), jax.tree.leaves(state), strict=True))

    def init(key: jax.Array) -> Arrays:
        arrays = flat(taken_apart(key)[1])
        if is_built and not pretrained:
            layers = dict(nnx.iter_graph(built)) if reads_layers else {}
            places = nnx.to_flat_state(nnx.state(built) if numbers_generators else state)
            for index, (path, _) in enumerate(places):
                if isinstance(variables.get(path), nnx.Param | nnx.BatchStat):
                    own = (path[-1], layers.get(path[:-1]), arrays[names[path]])
                    arrays[names[path]] = _default_value(jax.random.fold_in(key, index), *own)
        return arrays

    def nested(arrays: Arrays) -> Any:
        return jax.tree.unflatten(jax.tree.structure(state), [arrays[name] for name in names.values()])

    def holding(arrays: Arrays, key: jax.Array | None = None) -> Any:
        leaves, layout = jax.tree.flatten(generators)
        seeded = [
            jnp.broadcast_to(jax.random.fold_in(jax.random.key(0) if key is None else key, index), leaf.shape)
            if is_key(leaf)
            else jnp.zeros(leaf.shape, leaf.dtype)
            for index, leaf in enumerate(leaves)
        ]
        return nnx.merge(structure, jax.tree.unflatten(layout, seeded), nested(arrays))

    def infer(arrays: Arrays, x: jax.Array, prepare: Callable[[Any], None] = lambda module: None) -> Any:
        def run() -> Any:
            module = holding(arrays)
            _switch_mode(module, False)
            prepare(module)
            return module(x, **mode_arguments(module, False))

        return with_named_axes(run)

    def train(arrays: Arrays, x: jax.Array, key: jax.Array) -> tuple[jax.Array, Arrays]:
        def run() -> tuple[jax.Array, Arrays]:
            module = holding(arrays, key)
            _switch_mode(module, True)
            output = module(x, **mode_arguments(module, True))
            updated = nnx.to_flat_state(nnx.state(module, nnx.BatchStat))
            return output, {names[path]: each.get_value() for path, each in updated if path in names}

        return with_named_axes(run)

    parameters, statistics = (
        tuple(names[path] for path, each in variables.items() if isinstance(each, kind))
        for kind in (nnx.Param, nnx.BatchStat)
    )
    return Functions(init, infer, train, parameters, statistics, nested)


def _default_value(key: jax.Array, name: Any, layer: Any, like: Any) -> jax.Array:
    """Draws Flax's default for such an array, since a built NNX module has forgotten its initialisers."""
    initialisers, shape = jax.nn.initializers, like.shape
    if name in ("scale", "var"):
        return initialisers.ones(key, shape, like.dtype)
    if isinstance(layer, nnx.PReLU):
        return initialisers.constant(0.01)(key, shape, like.dtype)
    if name in ("bias", "mean") or len(shape) < 2 or (name == "lora_b" and layer is not None):
        return initialisers.zeros(key, shape, like.dtype)
    # The shape alone cannot tell an input axis from one of attention heads, or of stacked layers.
    if name == "kernel" and isinstance(layer, nnx.Linear | nnx.LinearGeneral):
        inputs = int(np.prod(layer.in_features))
        shape = (inputs, math.prod(shape) // inputs)
    gain = math.prod(shape[: -2 - len(layer.kernel_size)]) if isinstance(layer, nnx.Conv) else 1
    fan: Any = "fan_out" if name == "embedding" else "fan_in"
    draw = initialisers.variance_scaling(gain, fan, "truncated_normal")
    return draw(key, shape, like.dtype).reshape(like.shape)


def _switch_mode(module: nnx.Module, is_training: bool) -> None:
    (type(module).train if is_training else type(module).eval)(module)  # A field may hide the method.
    for _, layer in nnx.iter_graph(module):
        for name, in_training in MODE_FLAGS.items():
            if isinstance(layer, nnx.Module) and isinstance(vars(layer).get(name), bool):
                setattr(layer, name, in_training == is_training)
