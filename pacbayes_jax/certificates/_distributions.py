"""Distributions over weights, priors and posteriors alike. Each weight is `loc + scale * unit noise`."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax._base.errors import InputError, blaming_user
from pacbayes_jax.bounds import _divergence

if TYPE_CHECKING:
    from pacbayes_jax.certificates._bases import Basis

Weights = dict[str, Any]  # Arrays by their paths, such as "layers/0/kernel".


@dataclasses.dataclass(frozen=True)
class NoiseFamily:
    """A kind of noise. `GAUSSIAN` and `LAPLACE` are shipped, and you can make your own.

    A certificate is true only if `kl` is at least the real KL divergence. That is not checked for your own
    family, and the results of `fit` and the commands say so.

    Attributes:
        sample: A function `sample(key, shape, dtype)` that draws unit noise, as `jax.random.normal` does.
        kl: A function `kl(d, t)`, in jax.numpy, that gives each weight's KL divergence from its prior. Both
            arguments have the weights' shape: d = (loc - prior loc) / prior scale, and
            t = ln(scale / prior scale).
    """

    sample: Callable[..., jax.Array]
    kl: Callable[[jax.Array, jax.Array], jax.Array]


@dataclasses.dataclass(frozen=True)
class Family(NoiseFamily):
    """A family that is ready for use. A certificate rests on `sample` and `exact_kl` alone."""

    sample: Callable[..., jax.Array] = dataclasses.field(repr=False)
    kl: Callable[[jax.Array, jax.Array], jax.Array] = dataclasses.field(repr=False)
    exact_kl: _divergence.PerWeightKL = dataclasses.field(compare=False, repr=False)
    kl_gradient: Callable[..., tuple[jax.Array, jax.Array]] = dataclasses.field(compare=False, repr=False)
    name: str  # A user's is a hash of its operations, so that changed code never meets stale compiled code.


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


GAUSSIAN: NoiseFamily = Family(
    jax.random.normal, _gaussian_kl, _divergence.gaussian_kl, _gaussian_kl_gradient, "gaussian"
)
"""Gaussian noise, whose scale is the standard deviation."""

LAPLACE: NoiseFamily = Family(
    jax.random.laplace, _laplace_kl, _divergence.laplace_kl, _laplace_kl_gradient, "laplace"
)
"""Laplace noise, whose scale is b. Its standard deviation is 1.41 b."""

FAMILIES = {"gaussian": GAUSSIAN, "laplace": LAPLACE}


@functools.partial(
    jax.tree_util.register_dataclass, data_fields=("loc", "scale", "basis"), meta_fields=("family",)
)
@dataclasses.dataclass(frozen=True, eq=False)
class Distribution:
    """Random weights. It is a pytree, and any distribution can serve as a prior.

    Attributes:
        loc: The location of every array of the network, by its name.
        scale: The scale of each random array, by its name, as one number or in the array's shape. An array
            that has no scale is fixed at its location.
        family: The kind of noise.
        basis: The `Basis` in which an array's Gaussian noise is independent, by the array's name. Any other
            array has independent weights.
    """

    loc: Weights
    scale: Weights
    family: NoiseFamily = GAUSSIAN
    basis: dict[str, "Basis"] = dataclasses.field(default_factory=dict)

    @classmethod
    def around(
        cls, weights: Mapping[str, Any], scale: float | Mapping[str, Any], family: NoiseFamily = GAUSSIAN
    ) -> "Distribution":
        """Centres a distribution on a network's weights.

        Args:
            weights: The arrays by their names, as `Network.init` returns them.
            scale: One positive number for every array of floats, or a mapping from the names of the random
                arrays to numbers or arrays that broadcast to their shapes. Use a mapping over
                `network.trainable` to leave out BatchNorm's statistics and frozen layers.
            family: The kind of noise.

        Returns:
            The distribution, with its scales in float32.
        """
        if not isinstance(scale, Mapping):
            floats = [name for name, array in weights.items() if jnp.issubdtype(array.dtype, jnp.floating)]
            scale = dict.fromkeys(floats, scale)
        if unknown := [name for name in scale if name not in weights]:
            names = ", ".join(weights)
            raise InputError(f"There is a scale for {unknown[0]!r}, but the weights are: {names}.")
        scales = {name: np.asarray(each, np.float32) for name, each in scale.items()}
        for name, each in scales.items():
            if not np.all((each > 0) & np.isfinite(each)):
                raise InputError(f"The scale of {name} must be positive and finite. To fix it, leave it out.")
            shape = weights[name].shape
            with blaming_user(f"The scale of {name} does not fit", f"Give it the shape {shape}."):
                scales[name] = np.broadcast_to(each, shape) if each.ndim else each
        return cls(dict(weights), scales, ready(family))

    def sample(self, key: jax.Array) -> Weights:
        """Draws one set of weights.

        Args:
            key: A JAX random key.

        Returns:
            Every array by its name, in its own shape, with the fixed ones as they are.
        """
        names, drawn = sorted(self.scale), dict(self.loc)
        for name, name_key in zip(names, jax.random.split(key, len(names)), strict=True):
            noise = self.scale[name] * self.family.sample(name_key, self.loc[name].shape, jnp.float32)
            drawn[name] = self.loc[name] + (self.basis[name].applied(noise) if name in self.basis else noise)
        return drawn

    def kl(self, prior: "Distribution") -> float:
        """Computes the KL divergence to a prior, in float64 on the host, so it cannot be traced.

        Args:
            prior: A distribution of the same family with the same random arrays. Its fixed arrays must
                equal this one's bit for bit, since they are outside the KL.

        Returns:
            The divergence in nats, rounded up.
        """
        family = ready(self.family)
        if family.name != ready(prior.family).name:
            raise InputError("The posterior and the prior must have the same noise family.")
        if type(prior) is not Distribution:
            raise InputError(
                "Only a Posterior of your own can measure its KL from a distribution of your own."
            )
        rotated = {name: _rotated_kl(self, prior, name) for name in self.basis | prior.basis}
        return _divergence.total_kl(
            family.exact_kl, (self.loc, self.scale), (prior.loc, prior.scale), rotated
        )

    @property
    def is_gaussian(self) -> bool:
        return self.family is GAUSSIAN and type(self) is Distribution


def _rotated_kl(posterior: Distribution, prior: Distribution, name: str) -> Callable[[], float]:
    from pacbayes_jax.certificates._bases import Basis, gaussian_kl

    if not (posterior.is_gaussian and name in posterior.scale):
        raise InputError(f"{name} has a basis, so it must be random, with Gaussian noise.")
    return lambda: gaussian_kl(
        *((each.loc[name], each.scale[name], each.basis.get(name, Basis())) for each in (posterior, prior))
    )


def as_sampled(distribution: Distribution) -> Distribution:
    """Returns the very float32 numbers that draws are made from, so that the KL describes those."""
    parts = {name: dict(getattr(distribution, name)) for name in ("loc", "scale", "basis")}
    whole = dataclasses.replace(distribution, **parts, family=ready(distribution.family))
    if jax.tree_util.all_leaves([whole]):
        raise InputError(
            "A subclass of Distribution cannot be certified. Subclass pacbayes_jax.Posterior instead."
        )
    return jax.tree.map(_in_32_bits, whole)


def _in_32_bits(array: Any) -> Any:
    array = array if hasattr(array, "dtype") else np.asarray(array)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def ready(given: Any) -> Family:
    if isinstance(given, Family):
        return given
    from pacbayes_jax.certificates._users_family import derived

    return Family(given.sample, given.kl, *derived(given))
