"""Tries a user's noise family out, and derives what the shipped ones have in closed form."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax._base.errors import InputError, blaming_user
from pacbayes_jax._base.host import host_device
from pacbayes_jax._base.tracing import Traced


def derived(given: Any) -> tuple[Callable[..., np.ndarray], Callable[..., Any], str]:
    """Returns its KL in float64, that KL's gradient, and a hash of its operations."""

    def exact_kl(d: np.ndarray, t: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True), jax.default_device(host_device()):
            return np.asarray(given.kl(jnp.asarray(d), jnp.asarray(t)), np.float64)

    def both(key: jax.Array, d: jax.Array) -> tuple[jax.Array, jax.Array]:
        return given.sample(key, (2, 3), jnp.float32), given.kl(d, d + 1)

    with blaming_user("The noise family failed", "Give a NoiseFamily(sample, kl)."):
        trace = Traced(both, jax.random.key(0), np.zeros(5, np.float32))
        with jax.ensure_compile_time_eval():
            values = exact_kl(np.array([0, 1, -1, 0, 0.0]), np.array([0, 0, 0, 1, -1.0]))
    has_shapes = trace.output[0].shape == (2, 3) and values.shape == (5,)
    if not (has_shapes and values[0] >= 0 and values[1:].min() > 0):
        raise InputError(
            "A noise family's sample must have the shape that is asked for, and its kl must be one number "
            "for each weight, positive wherever d or t is not 0."
        )
    gradient = jax.grad(lambda d, t: given.kl(d, t).sum(), argnums=(0, 1))
    return exact_kl, gradient, trace.digest
