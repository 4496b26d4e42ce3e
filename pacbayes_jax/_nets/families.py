"""Noise families: a weight is `loc + scale * unit noise`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from pacbayes_jax._errors import InputError
from pacbayes_jax.bounds import _divergence


@dataclass(frozen=True)
class Family:
    """Each KL is per weight, in d = (loc - prior loc) / prior scale and t = ln(scale / prior scale).

    A certificate rests on `sample` and `exact_kl` alone. The other two only steer training.
    """

    sample: Callable[[jax.Array, tuple[int, ...], DTypeLike], jax.Array]
    exact_kl: _divergence.PerWeightKL
    kl: Callable[[jax.Array, jax.Array], jax.Array]
    kl_gradient: Callable[[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]


# The gradients are in closed form, and share no exponential with the KL: XLA writes a shared
# exponential out to memory, which costs more than computing it twice.


def _gaussian_kl(d: jax.Array, t: jax.Array) -> jax.Array:
    return (d**2 + (jnp.exp(2 * t) - 1 - 2 * t)) / 2


def _gaussian_kl_gradient(d: jax.Array, t: jax.Array) -> tuple[jax.Array, jax.Array]:
    ratio = jnp.exp(t)
    return d, (ratio - 1) * (ratio + 1)


def _laplace_kl(d: jax.Array, t: jax.Array) -> jax.Array:
    return jnp.abs(d) - t + (jnp.exp(t - jnp.abs(d) * jnp.exp(-t)) - 1)


def _laplace_kl_gradient(d: jax.Array, t: jax.Array) -> tuple[jax.Array, jax.Array]:
    ratio = jnp.exp(t)
    overlap = jnp.exp(-jnp.abs(d) / ratio)
    return jnp.sign(d) * (1 - overlap), overlap * (ratio + jnp.abs(d)) - 1


GAUSSIAN = Family(jax.random.normal, _divergence.gaussian_kl, _gaussian_kl, _gaussian_kl_gradient)
LAPLACE = Family(jax.random.laplace, _divergence.laplace_kl, _laplace_kl, _laplace_kl_gradient)

FAMILIES = {"gaussian": GAUSSIAN, "laplace": LAPLACE}


@dataclass(frozen=True)
class NoiseFamily:
    """Your own noise: a weight is `loc + scale * sample(key, shape, dtype)`.

    `kl(d, t)`, in jax.numpy, is each weight's KL from its prior, where d = (loc - prior loc) / prior scale
    and t = ln(scale / prior scale). The certificate is true only if it is at least the real KL, which is
    not checked, and results say so.
    """

    sample: Callable[..., jax.Array]
    kl: Callable[[jax.Array, jax.Array], jax.Array]


def users_family(given: Any) -> Family:
    def exact_kl(d: np.ndarray, t: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
            return np.asarray(given.kl(jnp.asarray(d), jnp.asarray(t)), np.float64)

    d, t = np.array([0, 1, -1, 0, 0.0]), np.array([0, 0, 0, 1, -1.0])
    try:
        values, noise = exact_kl(d, t), given.sample(jax.random.key(0), (2, 3), jnp.float32)
    except Exception as error:  # It is the user's code, and may raise anything.
        raise InputError(
            f"The noise family failed: {type(error).__name__}: {error}. Give a NoiseFamily(sample, kl)."
        ) from error
    if noise.shape != (2, 3) or values.shape != (5,) or not (values[0] >= 0 and values[1:].min() > 0):
        raise InputError(
            "A noise family's sample must have the shape that is asked for, and its kl must be one number "
            "for each weight, positive wherever d or t is not 0."
        )
    return Family(
        given.sample, exact_kl, given.kl, jax.grad(lambda d, t: given.kl(d, t).sum(), argnums=(0, 1))
    )
