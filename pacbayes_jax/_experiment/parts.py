"""From a config's names to an objective, an optimiser, a noise family and a network, ours or the user's."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen, nnx
from ml_collections import ConfigDict

from pacbayes_jax._errors import InputError
from pacbayes_jax._experiment import user_code
from pacbayes_jax._nets import optimizers
from pacbayes_jax._nets.families import FAMILIES, Family, users_family
from pacbayes_jax._nets.initialisers import DRAWINGS, Drawing
from pacbayes_jax._nets.models import MODELS
from pacbayes_jax._nets.network import Network, build_network
from pacbayes_jax._nets.objectives import OBJECTIVES, Objective, users_objective
from pacbayes_jax._nets.users_network import classifier, users_network


def objective_like(name: str) -> Objective:
    """For what kind of objective it is, without running a user's code: theirs are all like pb_quad."""
    return OBJECTIVES.get(name, OBJECTIVES["pb_quad"])


@functools.cache  # Here and below, equal names give the same object, and so share compiled code.
def objective_named(name: str) -> Objective:
    return OBJECTIVES.get(name) or users_objective(user_code.load(name))


@functools.cache
def family_named(name: str) -> Family:
    return FAMILIES.get(name) or users_family(user_code.load(name))


def optimizer_for(settings: ConfigDict) -> optimizers.Optimizer:
    """From a config's `prior` or `train` section."""
    name, schedule = settings.optimizer, settings.schedule
    is_users = user_code.is_reference(name)
    return optimizers.Optimizer(
        optimizers.users_optimizer(user_code.load(name)) if is_users else optimizers.from_optax(name),
        optimizers.SCHEDULES.get(schedule) or optimizers.users_schedule(user_code.load(schedule)),
        settings.get("in_prior_units", False),
    )


def example_like(x: Any) -> jax.ShapeDtypeStruct:
    """As the network gets it, with pixels scaled."""
    return jax.ShapeDtypeStruct(x.shape[1:], jnp.float32 if x.dtype == np.uint8 else x.dtype)


def network_for(
    config: ConfigDict,
    example: jax.ShapeDtypeStruct,
    class_names: tuple[str, ...],
    result: Mapping[str, Any] | None = None,
    drawing: Drawing = DRAWINGS[0],
) -> tuple[Network, tuple[str, ...]]:
    """Returns the network and its classes. With a finished run's `result`, it is as that run had it."""
    model = config.model
    if model.name in MODELS:
        if model.pretrained:
            raise InputError(
                f"{model.name} has no pretrained weights. Name your own model, as module:function."
            )
        sizes = (example.shape, model.hidden, len(class_names))
        return build_network(model.name, *sizes, model.trainable, drawing), class_names
    stored = (result or {}).get("inputs", {})
    return _users(
        model.name,
        example,
        model.hidden,
        class_names,
        stored.get("classes_in_data", len(class_names)),
        tuple(stored.get("classes", ())) != class_names,
        model.trainable,
        model.pretrained,
        result and result.get("initialisation", "own"),
        drawing,
        tuple(((result or {}).get("model") or {}).get("types", {}).items()),
    )


@functools.cache
def _users(
    name: str,
    example: jax.ShapeDtypeStruct,
    hidden: tuple[int, ...],
    class_names: tuple[str, ...],
    classes: int,
    keeps_all: bool,
    trainable: str,
    pretrained: bool,
    initialisation: str | None,
    drawing: Drawing,
    types: tuple[tuple[str, str], ...],
) -> tuple[Network, tuple[str, ...]]:
    model = user_code.load(name)
    if not isinstance(model, linen.Module | nnx.Module):
        offered = {"shape": example.shape, "hidden": hidden, "classes": classes, "rngs": nnx.Rngs(0)}
        function, arguments = model, user_code.wanted(model, offered)
        if "rngs" in arguments and not pretrained and initialisation != "defaults":

            def model(rngs: nnx.Rngs) -> Any:
                return function(**(arguments | {"rngs": rngs}))
        else:
            model = user_code.called(name, function, arguments)
    if initialisation and isinstance(model, linen.Module) and model.scope is None:
        pretrained = False
    return classifier(
        users_network(model, example, trainable, pretrained, drawing, dict(types)), class_names, keeps_all
    )
