"""Any optax optimiser and schedule, with a learning rate and a momentum that may be traced."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax

from pacbayes_jax._errors import InputError

Build = Callable[[jax.Array, jax.Array], optax.GradientTransformation]  # From learning rate and momentum.
Schedule = Callable[[jax.Array, jax.Array], Any]  # The learning rate's factor at a step, of so many.

_WARM_UP = 0.05  # Of the steps.


def _cosine(step: jax.Array, steps: jax.Array) -> Any:
    return optax.cosine_decay_schedule(1.0, 1)(step / steps)


SCHEDULES: dict[str, Schedule] = {
    "constant": lambda step, steps: jnp.float32(1),
    "cosine": _cosine,
    "warmup_cosine": lambda step, steps: (
        _cosine(step, steps) * jnp.minimum(1, (step + 1) / (_WARM_UP * steps))
    ),
}


@dataclass(frozen=True)
class Optimizer:
    """With `in_prior_units` it moves (loc - prior loc) / prior scale, where otherwise it moves loc."""

    build: Build = optax.sgd
    schedule: Schedule = SCHEDULES["constant"]
    in_prior_units: bool = False


def is_in_optax(name: str) -> bool:
    function = getattr(optax, name, None)
    return inspect.isfunction(function) and "learning_rate" in inspect.signature(function).parameters


@functools.cache  # Here and below, equal arguments give the same object, and so share compiled code.
def from_optax(name: str) -> Build:
    function = getattr(optax, name)
    taken = inspect.signature(function).parameters

    def build(rate: jax.Array, momentum: jax.Array) -> optax.GradientTransformation:
        # The step decays the weights itself, alike for every optimiser.
        offered = {"learning_rate": rate, "momentum": momentum, "b1": momentum, "weight_decay": 0.0}
        return function(**{key: value for key, value in offered.items() if key in taken})

    return _tried(name, build)


@functools.cache
def users_optimizer(function: Callable[..., optax.GradientTransformation]) -> Build:
    return _tried(getattr(function, "__name__", "given"), lambda rate, momentum: function(rate))


@functools.cache
def users_schedule(schedule: Callable[..., Any]) -> Schedule:
    try:
        jax.eval_shape(lambda step: jnp.float32(schedule(step)).reshape(()), jnp.int32(0))
    except Exception as error:  # It is the user's code, and may raise anything.
        raise InputError(
            f"The schedule failed: {type(error).__name__}: {error}\nIt must map a step count to a factor on "
            "the learning rate, as optax's schedules do."
        ) from error
    return lambda step, steps: schedule(step)


def _tried(name: str, build: Build) -> Build:
    def first_update(rate: jax.Array, weights: jax.Array) -> Any:
        optimizer = build(rate, rate)
        return optimizer.update(weights, optimizer.init(weights), weights)[1]

    try:
        state = jax.eval_shape(first_update, jnp.float32(0), jnp.zeros((2, 2), jnp.float32))
        if any(jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) for leaf in jax.tree.leaves(state)):
            raise TypeError("its state holds a random key, which a checkpoint cannot")
    except Exception as error:  # It may be the user's code, and raise anything.
        raise InputError(
            f"The optimiser {name} failed: {type(error).__name__}: {error}\nIt must map a learning rate to "
            "an optax transformation that needs only gradients and parameters, as adam does."
        ) from error
    return build
