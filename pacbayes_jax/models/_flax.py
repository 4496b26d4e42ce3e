"""A Linen or NNX module as pure functions of flat dictionaries. The module itself is never changed."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen, nnx

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.signatures import required_arguments
from pacbayes_jax._base.tracing import is_key
from pacbayes_jax.models import _modes
from pacbayes_jax.models._initialisers import Drawing, default_value

Arrays = dict[str, jax.Array]  # Keyed by path, such as "Dense_0/kernel".


class ModelMismatch(InputError):
    """The module fails on examples of this shape."""


class Functions(NamedTuple):
    """A module as functions of its arrays.

    `train` runs dropout and BatchNorm as in training, and also returns the new statistics. `infer` takes a
    batch of at least `least_batch` examples. `nested` lays the arrays out as the module's own variables.
    """

    init: Callable[[jax.Array], Arrays]
    infer: Callable[..., Any]
    train: Callable[[Arrays, jax.Array, jax.Array], tuple[jax.Array, Arrays]]
    parameters: tuple[str, ...]
    statistics: tuple[str, ...]
    nested: Callable[[Arrays], Any]
    least_batch: int = 1


def is_module(model: Any) -> bool:
    """Says whether this is a Linen module, an NNX module, or builds an NNX module from `rngs` alone."""
    if isinstance(model, linen.Module | nnx.Module):
        return True
    if inspect.isclass(model):
        return issubclass(model, nnx.Module)
    if isinstance(model, functools.partial) and inspect.isclass(model.func):
        return is_module(model.func)
    return required_arguments(model) == ["rngs"]


def functions_of(
    model: Any,
    example: Any,
    pretrained: bool,
    drawing: Drawing,
    numbers_generators: bool = False,
    unpack: Callable[[Any], Any] = lambda x: x,
) -> Functions:
    """Finds a way to run the module on batches of such examples. Initialisers only ever see zeros.

    `unpack` turns a batch into what the module takes, such as a dictionary of arrays.
    """
    failures: list[Exception] = []
    is_linen = isinstance(model, linen.Module)
    for size, is_forced in ((1, False), (2, False), (1, True), (2, True))[: 4 if is_linen else 2]:
        try:
            if is_linen:
                functions = _from_linen(
                    model, unpack(np.zeros((size, *example.shape), example.dtype)), pretrained, is_forced
                )
            else:
                functions = from_nnx(model, pretrained, drawing.reads_layers, numbers_generators)
            functions = _unpacking(functions, unpack)
            # A module that squeezes its output loses a batch axis of 1. A batch of 2 must be no coincidence.
            for batch in {size, 2 * size - 1}:
                _check_output(functions, jax.ShapeDtypeStruct((batch, *example.shape), example.dtype))
            return functions._replace(init=drawing.in_force()(functions.init), least_batch=size)
        except InputError:
            raise
        except Exception as error:  # It is the user's code, and may raise anything.
            failures.append(error)
    raise ModelMismatch(
        f"Cannot run the model on examples of shape {example.shape} and type {example.dtype}: "
        f"{type(failures[0]).__name__}: {failures[0]}\nIt must map a batch, along the first axis, to one "
        "array of logits. A module with BatchNorm or dropout needs an argument or a field named train."
    ) from failures[0]


def _unpacking(functions: Functions, unpack: Callable[[Any], Any]) -> Functions:
    return functions._replace(
        infer=lambda arrays, x, *more, **options: functions.infer(arrays, unpack(x), *more, **options),
        train=lambda arrays, x, key: functions.train(arrays, unpack(x), key),
    )


def _check_output(functions: Functions, batch: jax.ShapeDtypeStruct) -> None:
    output = jax.eval_shape(lambda x: functions.infer(functions.init(jax.random.key(0)), x), batch)
    if not isinstance(output, jax.ShapeDtypeStruct):
        raise InputError(
            f"The model returns a {type(output).__name__}. Make it return the logits alone, as one array."
        )
    if output.shape[:1] != batch.shape[:1]:
        raise ValueError(f"for a batch of {batch.shape[0]} it returns shape {output.shape}")


def _from_linen(model: linen.Module, batch: Any, pretrained: bool, is_forced: bool) -> Functions:
    if pretrained and model.scope is None:
        raise InputError("A pretrained Linen module must come with its weights. Pass model.bind(variables).")
    module, given = model.unbind() if model.scope is not None else (model, {})

    def called(method: str, is_training: bool, *arguments: Any, **options: Any) -> Any:
        call = getattr(_modes.linen_in_mode(module, is_training), method)
        options |= _modes.mode_arguments(module, is_training)
        with _modes.switching_layers(is_training) if is_forced else contextlib.nullcontext():
            return _modes.with_named_axes(lambda: call(*arguments, **options))

    def variables(key: jax.Array) -> Any:
        return given if pretrained else called("init", False, key, jax.tree.map(jnp.zeros_like, batch))

    def by_path(variables: Any) -> Arrays:
        leaves = jax.tree.leaves_with_path(linen.unbox(variables))
        return {jax.tree_util.keystr(path, simple=True, separator="/"): array for path, array in leaves}

    def flat(variables: Any) -> Arrays:
        return {path.removeprefix("params/"): array for path, array in by_path(variables).items()}

    template = linen.unbox(jax.eval_shape(variables, jax.random.key(0)))
    paths = dict(zip(flat(template), by_path(template), strict=True))

    def nested(arrays: Arrays) -> Any:
        return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in paths])

    def train(arrays: Arrays, x: jax.Array, key: jax.Array) -> tuple[jax.Array, Arrays]:
        # Every stream that is not given, such as dropout's, falls back on "params".
        output, updated = called(
            "apply", True, nested(arrays), x, rngs={"params": key}, mutable=["batch_stats"]
        )
        return output, flat(updated)

    return Functions(
        init=lambda key: flat(variables(key)),
        infer=lambda arrays, x: called("apply", False, nested(arrays), x),
        train=train,
        parameters=tuple(name for name, path in paths.items() if path.startswith("params/")),
        statistics=tuple(name for name, path in paths.items() if path.startswith("batch_stats/")),
        nested=nested,
    )


def from_nnx(
    model: Any, pretrained: bool = False, reads_layers: bool = True, numbers_generators: bool = False
) -> Functions:
    """`model` is a module or builds one. A built one keeps its constants, and its weights if `pretrained`.

    Each redrawn array's key follows from its place, which `numbers_generators` counts among all the state.
    """
    is_built = isinstance(model, nnx.Module)
    if pretrained and not is_built:
        raise InputError(
            "A pretrained NNX module must come with its weights. Pass the module that holds them."
        )
    built = nnx.clone(model) if is_built else None
    found: dict[str, Any] = {}

    def is_generator(path: Any, value: Any) -> bool:
        return isinstance(value, nnx.RngState) or is_key(value)

    def taken_apart(key: jax.Array) -> Any:
        module = built if is_built else model(rngs=nnx.Rngs(key))
        for _, layer in list(
            nnx.iter_graph(module)
        ):  # Flax takes a constant that is being traced for static.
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
                    arrays[names[path]] = default_value(jax.random.fold_in(key, index), *own)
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
            _modes.switch_nnx(module, False)
            prepare(module)
            return module(x, **_modes.mode_arguments(module, False))

        return _modes.with_named_axes(run)

    def train(arrays: Arrays, x: jax.Array, key: jax.Array) -> tuple[jax.Array, Arrays]:
        def run() -> tuple[jax.Array, Arrays]:
            module = holding(arrays, key)
            _modes.switch_nnx(module, True)
            output = module(x, **_modes.mode_arguments(module, True))
            updated = nnx.to_flat_state(nnx.state(module, nnx.BatchStat))
            return output, {names[path]: each.get_value() for path, each in updated if path in names}

        return _modes.with_named_axes(run)

    parameters, statistics = (
        tuple(names[path] for path, each in variables.items() if isinstance(each, kind))
        for kind in (nnx.Param, nnx.BatchStat)
    )
    return Functions(init, infer, train, parameters, statistics, nested)
