"""Switches a user's module between training and inference, in whichever way it offers."""

import dataclasses
import inspect
import re
from collections.abc import Callable
from typing import Any

import jax
from flax import linen, nnx

from pacbayes_jax._base.signatures import parameters_of

_FLAGS = {"train": True, "training": True, "is_training": True, "deterministic": False}  # While training.
_LAYER_FLAGS = _FLAGS | {"use_running_average": False}


def mode_arguments(module: Any, is_training: bool) -> dict[str, bool]:
    taken = {each.name for each in parameters_of(module.__call__)}
    return {name: value == is_training for name, value in _FLAGS.items() if name in taken}


def linen_in_mode(module: linen.Module, is_training: bool) -> linen.Module:
    """Returns a copy whose own field, if it has one, is switched as an argument of that name would be."""
    fields = {field.name for field in dataclasses.fields(module)} - set(mode_arguments(module, is_training))
    switches = [name for name in _FLAGS if name in fields and isinstance(getattr(module, name), bool | None)]
    values: dict[str, Any] = {name: _FLAGS[name] == is_training for name in switches}
    return module.clone(**values)


def switching_layers(is_training: bool) -> Any:
    """A context for Linen modules that do not hand the mode on to their layers, such as a Sequential.

    Inference overrules every layer. Training only fills in what is unset, so that a frozen part stays frozen.
    """

    def switch(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if context.method_name != "__call__":
            return call(*args, **kwargs)
        layer = context.module
        bound = inspect.signature(layer.__call__).bind_partial(*args, **kwargs)
        for name, in_training in _LAYER_FLAGS.items():
            is_passed = bound.arguments.get(name) is not None
            is_field = isinstance(getattr(layer, name, None), bool)
            if is_training and (is_passed or is_field):
                continue
            if is_passed or (name in bound.signature.parameters and not is_field):
                bound.arguments[name] = in_training == is_training
            elif is_field:  # This is a copy that `apply` made, not the user's own.
                object.__setattr__(layer, name, in_training == is_training)
        return call(*bound.args, **bound.kwargs)

    return linen.intercept_methods(switch)


def switch_nnx(module: nnx.Module, is_training: bool) -> None:
    (type(module).train if is_training else type(module).eval)(module)  # A field may hide the method.
    for _, layer in nnx.iter_graph(module):
        for name, in_training in _FLAGS.items():
            if isinstance(layer, nnx.Module) and isinstance(vars(layer).get(name), bool):
                setattr(layer, name, in_training == is_training)


def with_named_axes(function: Callable[[], Any]) -> Any:
    """Calls the function. Axes that it names, as BatchNorm does for several devices, get the size 1."""
    try:
        return function()
    except NameError as error:
        if not (unbound := re.search(r"unbound axis name: ([\w-]+)", str(error))):
            raise
        bound = jax.vmap(lambda: with_named_axes(function), axis_name=unbound[1], axis_size=1)
        return jax.tree.map(lambda array: array[0], bound())
