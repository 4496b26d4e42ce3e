"""Noise families: a weight is `loc + scale * unit noise`."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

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
