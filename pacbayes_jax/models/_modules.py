"""What a Linen module and an NNX module have in common."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from flax import linen, nnx

from pacbayes_jax._base.signatures import parameters_of, required_arguments

Arrays = dict[str, jax.Array]  # Keyed by path, such as "Dense_0/kernel".

# The arguments and fields by which a module is switched to training or to inference, as they are in training.
MODE_FLAGS = {"train": True, "training": True, "is_training": True, "deterministic": False}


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


def mode_arguments(module: Any, is_training: bool) -> dict[str, bool]:
    taken = {each.name for each in parameters_of(module.__call__)}
    return {name: value == is_training for name, value in MODE_FLAGS.items() if name in taken}


def with_named_axes(function: Callable[[], Any]) -> Any:
    """Calls the function. Axes that it names, as BatchNorm does for several devices, get the size 1."""
    try:
        return function()
    except NameError as error:
        if not (unbound := re.search(r"unbound axis name: ([\w-]+)", str(error))):
            raise
        bound = jax.vmap(lambda: with_named_axes(function), axis_name=unbound[1], axis_size=1)
        return jax.tree.map(lambda array: array[0], bound())
