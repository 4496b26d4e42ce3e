"""A user's own family of posteriors, given by a sampler and a KL."""

import abc
import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax._base.errors import InputError, blaming_user
from pacbayes_jax._base.host import host_device
from pacbayes_jax._base.tracing import Traced
from pacbayes_jax.certificates._distributions import Distribution, Weights, as_sampled

_DRAWS_IN_MEAN = 32
_ROUND_UP = 1 + 1e-9


class Posterior(abc.ABC):
    """A family of distributions over a network's weights. Give an instance to `fit` as `posterior`.

    Every method gets `prior`, a `Distribution` whose `scale` names the random arrays. `kl` may measure from
    any other distribution that follows from `prior` alone, so your class can define its own prior too. A
    certificate is true only if `kl` is at least the real divergence. That is not checked, and results say so.
    """

    @abc.abstractmethod
    def init(self, key: jax.Array, prior: Distribution) -> Any:
        """Returns the first parameters, as a pytree of float32 arrays. Training moves them all."""

    @abc.abstractmethod
    def sample(self, key: jax.Array, parameters: Any, prior: Distribution) -> Weights:
        """Draws the random arrays, by their names, as a differentiable function of the parameters."""

    @abc.abstractmethod
    def kl(self, parameters: Any, prior: Distribution) -> jax.Array:
        """Returns the KL divergence in nats, in jax.numpy. A certificate calls it with float64 arrays."""

    def distribution(self, parameters: Any, prior: Distribution) -> Distribution:
        """Returns the member of the family with these parameters, for `certificates.certify`.

        Args:
            parameters: A pytree like that of `init`.
            prior: The prior that the parameters were trained with.

        Returns:
            The distribution. Its `loc` is the mean of a few draws, and its `scale` is the prior's.
        """
        prior = as_sampled(prior)
        return frozen(self, prior).member(parameters, prior)


class Frozen(NamedTuple):
    """A `Posterior` as the operations that it performs, which later edits to its code cannot change."""

    init: Traced
    sample: Traced
    kl: Traced
    exact_kl: Traced

    def member(self, parameters: Any, prior: Distribution) -> "Member":
        def add(total: Weights, key: jax.Array) -> tuple[Weights, None]:
            return jax.tree.map(jnp.add, total, self.sample(key, parameters, prior)), None

        keys = jax.random.split(_any_key(), _DRAWS_IN_MEAN)
        totals = jax.lax.scan(
            add, {name: jnp.zeros(prior.loc[name].shape, jnp.float32) for name in prior.scale}, keys
        )[0]
        mean = {name: total / _DRAWS_IN_MEAN for name, total in totals.items()}
        scales = {name: jnp.broadcast_to(prior.scale[name], each.shape) for name, each in mean.items()}
        return Member(prior.loc | mean, scales, prior.family, parameters=parameters, prior=prior, form=self)


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=("loc", "scale", "basis", "parameters", "prior"),
    meta_fields=("family", "form"),
)
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Member(Distribution):
    """One distribution of a user's family. Its draws follow from `parameters` and `prior` alone."""

    parameters: Any
    prior: Distribution
    form: Frozen

    def sample(self, key: jax.Array) -> Weights:
        key = jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl="threefry2x32")
        return self.prior.loc | self.form.sample(key, self.parameters, self.prior)

    def kl(self, prior: Distribution) -> float:
        is_same = _are_equal(self.prior.loc, prior.loc) and _are_equal(self.prior.scale, prior.scale)
        if not is_same or type(prior) is not Distribution or prior.basis or prior.family != self.family:
            raise InputError("A Posterior's KL is from the prior that it was made with. Give that one.")
        with jax.enable_x64(True), jax.default_device(host_device()):
            kl = float(self.form.exact_kl(*_in_64_bits((self.parameters, self.prior))))
        if not -1e-6 < kl < math.inf:
            raise InputError(f"The posterior's KL is {kl}, but must be a finite number from 0 up.")
        return max(kl, 0) * _ROUND_UP


def frozen(given: Any, prior: Distribution) -> Frozen:
    """Tries a user's `Posterior` out, or its class."""
    given = given() if isinstance(given, type) and issubclass(given, Posterior) else given
    if not isinstance(given, Posterior):
        raise InputError(
            f"The posterior is {given!r}, but must be diagonal, kronecker or a pacbayes_jax.Posterior."
        )

    def sample(key: jax.Array, parameters: Any, prior: Distribution) -> Weights:
        drawn = given.sample(key, parameters, prior)
        return {name: jnp.float32(drawn[name]).reshape(prior.loc[name].shape) for name in prior.scale}

    def kl(parameters: Any, prior: Distribution) -> jax.Array:
        return jnp.reshape(given.kl(parameters, prior), ())

    with blaming_user("The posterior failed", "Correct its init, sample or kl."):
        init = Traced(lambda key, prior: jax.tree.map(jnp.float32, given.init(key, prior)), _any_key(), prior)
        parameters = jax.tree.map(lambda each: np.zeros(each.shape, each.dtype), init.output)
        with jax.default_matmul_precision("highest"):
            sampler = Traced(sample, _any_key(), parameters, prior)
        with jax.enable_x64(True):
            exact_kl = Traced(kl, *_in_64_bits((parameters, prior)))
        return Frozen(init, sampler, Traced(kl, parameters, prior), exact_kl)


def _are_equal(ours: Weights, theirs: Weights) -> bool:
    return ours.keys() == theirs.keys() and all(np.all(np.equal(ours[name], theirs[name])) for name in ours)


def _any_key() -> jax.Array:
    return jax.random.key(0, impl="threefry2x32")


def _in_64_bits(tree: Any) -> Any:
    return jax.tree.map(lambda each: np.asarray(each, np.float64 if each.dtype == np.float32 else None), tree)
