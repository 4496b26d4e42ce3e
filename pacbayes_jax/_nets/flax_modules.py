"""A user's Linen or NNX module as pure functions of flat dictionaries. The module itself is never changed."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from flax import linen, nnx, traverse_util

from pacbayes_jax._errors import InputError

Arrays = dict[str, jax.Array]  # Keyed by path, such as "Dense_0/kernel".

_TRAINING_FLAGS = {"train": True, "training": True, "is_training": True, "deterministic": False}


class Functions(NamedTuple):
    """`train` runs dropout and BatchNorm as in training, and also returns the new statistics."""

    init: Callable[[jax.Array], Arrays]
    infer: Callable[[Arrays, jax.Array], jax.Array]
    train: Callable[[Arrays, jax.Array, jax.Array], tuple[jax.Array, Arrays]]
    parameters: tuple[str, ...]
    statistics: tuple[str, ...]


def is_module(model: Any) -> bool:
    """A Linen module, an NNX module, or something that builds an NNX module from `rngs` alone."""
    if isinstance(model, linen.Module | nnx.Module):
        return True
    return issubclass(model, nnx.Module) if inspect.isclass(model) else required_arguments(model) == ["rngs"]


def parameters_of(function: Any) -> list[inspect.Parameter]:
    try:
        if inspect.isclass(function):  # NNX's metaclass hides the constructor's signature.
            return list(inspect.signature(function.__init__).parameters.values())[1:]
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []


def required_arguments(function: Any) -> list[str]:
    return [each.name for each in parameters_of(function) if each.default is each.empty]


def mode_arguments(module: Any, is_training: bool) -> dict[str, Any]:
    taken = {each.name for each in parameters_of(module.__call__)}
    return {name: value == is_training for name, value in _TRAINING_FLAGS.items() if name in taken}


def functions_of(model: Any, blank: jax.Array, pretrained: bool) -> Functions:
    """`blank` is a batch of zeros, so that no initialiser can see an example."""
    return (
        _from_linen(model, blank, pretrained)
        if isinstance(model, linen.Module)
        else _from_nnx(model, pretrained)
    )


def _from_linen(model: linen.Module, blank: jax.Array, pretrained: bool) -> Functions:
    if pretrained and model.scope is None:
        raise InputError("A pretrained Linen module must come with its weights. Pass model.bind(variables).")
    module, given = model.unbind() if model.scope is not None else (model, {})

    def flat(variables: Any) -> Arrays:
        arrays = traverse_util.flatten_dict(linen.unbox(variables), sep="/")
        return {name.removeprefix("params/"): array for name, array in arrays.items()}

    def fresh(key: jax.Array) -> Any:
        return module.init(key, blank, **mode_arguments(module, False))

    template = given if pretrained else jax.eval_shape(fresh, jax.random.key(0))
    paths = dict(zip(flat(template), traverse_util.flatten_dict(linen.unbox(template)), strict=True))
    parameters = tuple(name for name, path in paths.items() if path[0] == "params")
    statistics = tuple(name for name, path in paths.items() if path[0] == "batch_stats")

    def nested(arrays: Arrays) -> Any:
        return traverse_util.unflatten_dict({path: arrays[name] for name, path in paths.items()})

    def infer(arrays: Arrays, x: jax.Array) -> Any:
        return module.apply(nested(arrays), x, **mode_arguments(module, False))

    def train(arrays: Arrays, x: jax.Array, key: jax.Array) -> tuple[jax.Array, Arrays]:
        output, updated = module.apply(
            nested(arrays), x, rngs={"params": key}, mutable=["batch_stats"], **mode_arguments(module, True)
        )  # Every stream that is not given, such as dropout's, falls back on "params".
        return output, flat(updated)

    return Functions(
        lambda key: flat(given if pretrained else fresh(key)), infer, train, parameters, statistics
    )


def _from_nnx(model: Any, pretrained: bool) -> Functions:
    is_built = isinstance(model, nnx.Module)
    if pretrained and not is_built:
        raise InputError(
            "A pretrained NNX module must come with its weights. Pass the module that holds them."
        )
    template = nnx.clone(model) if is_built else nnx.eval_shape(lambda: model(rngs=nnx.Rngs(0)))
    structure, *states = nnx.split(template, nnx.RngState, ...)
    generators, state = states
    variables = {"/".join(map(str, path)): variable for path, variable in nnx.to_flat_state(state)}

    def flat(state: Any) -> Arrays:
        return dict(zip(variables, jax.tree.leaves(state), strict=True))

    def init(key: jax.Array) -> Arrays:
        if not is_built:
            return flat(nnx.state(model(rngs=nnx.Rngs(key)), nnx.Not(nnx.RngState)))
        return flat(state if pretrained else redrawn(state, key))

    def merged(arrays: Arrays, key: jax.Array) -> Any:
        leaves, layout = jax.tree.flatten(generators)
        seeded = [
            jax.numpy.broadcast_to(jax.random.fold_in(key, index), leaf.shape)
            if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
            else jax.numpy.zeros(leaf.shape, leaf.dtype)
            for index, leaf in enumerate(leaves)
        ]
        own = jax.tree.unflatten(jax.tree.structure(state), [arrays[name] for name in variables])
        return nnx.merge(structure, jax.tree.unflatten(layout, seeded), own)

    def infer(arrays: Arrays, x: jax.Array) -> Any:
        module = merged(arrays, jax.random.key(0))
        module.eval()
        return module(x, **mode_arguments(module, False))

    statistics = tuple(name for name, each in variables.items() if isinstance(each, nnx.BatchStat))

    def train(arrays: Arrays, x: jax.Array, key: jax.Array) -> tuple[jax.Array, Arrays]:
        module = merged(arrays, key)
        module.train()
        output = module(x, **mode_arguments(module, True))
        updated = flat(nnx.state(module, nnx.Not(nnx.RngState)))
        return output, {name: updated[name] for name in statistics}

    parameters = tuple(name for name, each in variables.items() if isinstance(each, nnx.Param))
    return Functions(init, infer, train, parameters, statistics)


def redrawn(state: Any, key: jax.Array) -> Any:
    """A built NNX module has forgotten its initialisers, so each array gets Flax's default for its name."""
    fresh: list[Any] = []
    for index, (path, variable) in enumerate(nnx.to_flat_state(state)):
        if isinstance(variable, nnx.RngState):
            fresh.append((path, variable))
            continue
        if not isinstance(variable, nnx.Param | nnx.BatchStat):
            raise InputError(
                f"Cannot tell how to initialise {'/'.join(map(str, path))}, which is neither a Param nor a "
                "BatchStat. Pass a function that builds the module instead: lambda rngs: Model(rngs)."
            )
        old, initialisers = variable.get_value(), jax.nn.initializers
        if path[-1] in ("scale", "var"):
            initialiser: Any = initialisers.ones
        elif path[-1] in ("bias", "mean") or old.ndim < 2:
            initialiser = initialisers.zeros
        else:
            fan: Any = "fan_out" if path[-1] == "embedding" else "fan_in"
            initialiser = initialisers.variance_scaling(1.0, fan, "truncated_normal")
        fresh.append(
            (path, variable.replace(initialiser(jax.random.fold_in(key, index), old.shape, old.dtype)))
        )
    return nnx.from_flat_state(fresh)
