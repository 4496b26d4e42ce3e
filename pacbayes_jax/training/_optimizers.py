"""Any optax optimiser and schedule, with a learning rate and a momentum that may be traced."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pacbayes_jax._base.errors import blaming_user
from pacbayes_jax._base.tracing import Traced, is_key

Build = Callable[[jax.Array, jax.Array], optax.GradientTransformation]  # From learning rate and momentum.
Schedule = Callable[[jax.Array, jax.Array], Any]  # The learning rate's factor at a step, of so many.

_WARM_UP = 0.05  # Of the steps.


def _cosine(step: jax.Array, steps: jax.Array) -> Any:
    return optax.cosine_decay_schedule(1.0, 1)(step / steps)


def _warmup_cosine(step: jax.Array, steps: jax.Array) -> Any:
    return _cosine(step, steps) * jnp.minimum(1, (step + 1) / (_WARM_UP * steps))


SCHEDULES: dict[str, Schedule] = {
    "constant": lambda step, steps: jnp.float32(1),
    "cosine": _cosine,
    "warmup_cosine": _warmup_cosine,
}


@dataclass(frozen=True)
class Optimizer:
    """With `in_prior_units` it moves (loc - prior loc) / prior scale, where otherwise it moves loc."""

    build: Build = optax.sgd
    schedule: Schedule = SCHEDULES["constant"]
    in_prior_units: bool = False
    weight_decay: float = 0.0


def is_in_optax(name: str) -> bool:
    function = getattr(optax, name, None)
    return inspect.isfunction(function) and "learning_rate" in inspect.signature(function).parameters


@functools.cache  # Equal names give the same object, and so share compiled code.
def from_optax(name: str) -> Build:
    function = getattr(optax, name)
    taken = inspect.signature(function).parameters

    def build(rate: jax.Array, momentum: jax.Array) -> optax.GradientTransformation:
        # The step decays the weights itself, alike for every optimiser.
        offered = {"learning_rate": rate, "momentum": momentum, "b1": momentum, "weight_decay": 0.0}
        return function(**{key: value for key, value in offered.items() if key in taken})

    traced_update(build, name)
    return build


def traced_update(build: Build, name: str) -> Traced:
    """Tries the optimiser out."""

    def first_update(rate: jax.Array, weights: jax.Array) -> Any:
        optimizer = build(rate, rate)
        return optimizer.update(weights, optimizer.init(weights), weights)

    cure = (
        "It must map a learning rate to an optax transformation that needs only gradients and parameters, as "
        "adam does."
    )
    with blaming_user(f"The optimiser {name} failed", cure):
        trace = Traced(first_update, np.float32(0), np.zeros((2, 2), np.float32))
        if any(map(is_key, jax.tree.leaves(trace.output))):
            raise TypeError("its state holds a random key, which a checkpoint cannot")
    return trace
