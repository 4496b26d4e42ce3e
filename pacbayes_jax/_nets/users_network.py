"""Any Flax classifier as a `Network`. Nothing is assumed of its layers, so draws are per batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from pacbayes_jax._errors import InputError
from pacbayes_jax._nets.flax_modules import functions_of, is_module
from pacbayes_jax._nets.network import Network, Weights, matching


def users_network(
    model: Any, example: jax.ShapeDtypeStruct, class_names: Sequence[str], trainable: str, pretrained: bool
) -> Network:
    if not is_module(model):
        raise InputError(
            f"Cannot use a {type(model).__name__} as a model. Give a Linen module, an NNX module, or a "
            "function from `rngs` to an NNX module."
        )
    blank = jnp.zeros((1, *example.shape), example.dtype)
    try:
        functions = functions_of(model, blank, pretrained)
        arrays = jax.eval_shape(functions.init, jax.random.key(0))
        shape = jax.eval_shape(functions.infer, arrays, blank).shape
    except InputError:
        raise
    except Exception as error:  # It is the user's code, and may raise anything.
        raise InputError(
            f"Cannot run the model on examples of shape {example.shape} and type {example.dtype}: "
            f"{type(error).__name__}: {error}\nIt must map a batch to logits. A Linen module with BatchNorm "
            "or dropout needs an argument named train or deterministic."
        ) from error
    columns = _logit_columns(shape, class_names)
    moving = matching(trainable, functions.parameters)
    if other := [name for name in moving if arrays[name].dtype != jnp.float32]:
        raise InputError(f"{other[0]} has type {arrays[other[0]].dtype}. Keep the parameters in float32.")

    def logits(output: jax.Array) -> jax.Array:
        output = output.reshape(len(output), -1).astype(jnp.float32)
        return output[:, jnp.array(columns)] if columns else jnp.pad(output, [(0, 0), (1, 0)])

    def apply(weights: Mapping[str, jax.Array], x: jax.Array) -> jax.Array:
        # Each example is a batch of its own, so no module can let one prediction depend on another example.
        return logits(jax.vmap(lambda example: functions.infer(dict(weights), example[None])[0])(x))

    def apply_in_training(weights: Weights, x: jax.Array, key: jax.Array) -> tuple[jax.Array, Weights]:
        output, statistics = functions.train(weights, x, key)
        return logits(output), statistics

    # A frozen layer's statistics stay frozen, and there is one mode for the whole module.
    can_train = _owners(functions.statistics) <= _owners(moving) or not trainable
    return Network(
        init=functions.init if pretrained else jax.jit(functions.init),
        apply=apply,
        trainable=moving,
        initialisation="pretrained" if pretrained else "defaults" if isinstance(model, nnx.Module) else "own",
        apply_in_training=apply_in_training if can_train else None,
        statistics=functions.statistics if can_train else (),
    )


def _owners(names: Sequence[str]) -> set[str]:
    return {name.removeprefix("batch_stats/").rpartition("/")[0] for name in names}


def _logit_columns(shape: tuple[int, ...], class_names: Sequence[str]) -> list[int]:
    """Which output is each class's logit. Empty if there is one, for the second class against the first."""
    classes = len(class_names)
    if shape in ((1,), (1, 1)) and classes == 2:
        return []
    if shape == (1, classes):
        return list(range(classes))
    if len(shape) == 2 and all(name.isdecimal() and int(name) < shape[1] for name in class_names):
        return list(map(int, class_names))
    raise InputError(
        f"For one example the model returns shape {shape}, but the labels have {classes} classes. "
        f"Make it return (1, {classes}) logits."
    )
