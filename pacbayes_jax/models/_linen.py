"""A Linen module as pure functions of a flat dictionary of arrays."""

import contextlib
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.models._modules import MODE_FLAGS, Arrays, Functions, mode_arguments, with_named_axes


def from_linen(model: linen.Module, batch: Any, pretrained: bool, is_forced: bool) -> Functions:
    if pretrained and model.scope is None:
        raise InputError("A pretrained Linen module must come with its weights. Pass model.bind(variables).")
    module, given = model.unbind() if model.scope is not None else (model, {})

    def called(method: str, is_training: bool, *arguments: Any, **options: Any) -> Any:
        call = getattr(_in_mode(module, is_training), method)
        options |= mode_arguments(module, is_training)
        with contextlib.ExitStack() as stack:
            if is_forced:
                from pacbayes_jax.models._linen_layers import switching_layers

                stack.enter_context(switching_layers(is_training))
            return with_named_axes(lambda: call(*arguments, **options))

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
        rngs = {"params": key}
        output, updated = called("apply", True, nested(arrays), x, rngs=rngs, mutable=["batch_stats"])
        return output, flat(updated)

    return Functions(
        init=lambda key: flat(variables(key)),
        infer=lambda arrays, x: called("apply", False, nested(arrays), x),
        train=train,
        parameters=tuple(name for name, path in paths.items() if path.startswith("params/")),
        statistics=tuple(name for name, path in paths.items() if path.startswith("batch_stats/")),
        nested=nested,
    )


def _in_mode(module: linen.Module, is_training: bool) -> linen.Module:
    """Returns a copy whose own field, if it has one, is switched as an argument of that name would be."""
    fields = {field.name for field in dataclasses.fields(module)} - set(mode_arguments(module, is_training))
    switches = [name for name in fields & MODE_FLAGS.keys() if isinstance(getattr(module, name), bool | None)]
    values: dict[str, Any] = {name: MODE_FLAGS[name] == is_training for name in switches}
    return module.clone(**values)
