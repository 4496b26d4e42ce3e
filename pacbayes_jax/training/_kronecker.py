"""Learns a posterior that is diagonal in each array's Kronecker-factored eigenbasis.

    weights = prior loc + prior scale * U (mean + exp(log_ratio) * z) V'

U and V are the eigenvectors of the second moments of the array's gradient, over its rows and over its
columns. For a dense layer or a convolution those are the moments of its inputs and of the gradients at its
outputs (George et al. 2018), but the gradient alone gives them for any module. The prior has one scale for
the whole array, so it looks the same in every such basis, and learning one costs no KL.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pacbayes_jax.certificates._bases import Basis
from pacbayes_jax.certificates._distributions import Distribution, Weights, ready
from pacbayes_jax.training._noise import pooled_noise
from pacbayes_jax.training._step import Parameters, at_prior

_LARGEST_BASIS = 2048  # A side that is longer keeps the identity, since its eigenvectors take too long.
_KEPT = 0.5  # The share of the moments that outlasts a change of basis.


class Frame(NamedTuple):
    """An array's basis, and the second moments of its gradients in that basis."""

    basis: Basis
    moments: Basis


Frames = dict[str, Frame]


@dataclasses.dataclass(frozen=True)
class Kronecker:
    """Its `Parameters` are in the prior's units and in the bases. Unless it `rotates`, it is diagonal."""

    rotates: bool

    def start(self, key: jax.Array, prior: Distribution) -> tuple[Parameters, Frames]:
        sides = {name: sides_of(prior.loc[name].shape) for name in prior.scale if self.rotates}
        bases = {
            name: each.map(lambda size: jnp.eye(size, dtype=jnp.float32))
            for name, each in sides.items()
            if any(each)
        }
        return at_prior(prior), {
            name: Frame(basis, basis.map(jnp.zeros_like)) for name, basis in bases.items()
        }

    def draw(
        self, key: jax.Array, parameters: Parameters, frames: Frames, prior: Distribution, pool: jax.Array
    ) -> Weights:
        noise, drawn = pooled_noise(key, pool, parameters.offset), {}
        for name, mean in parameters.offset.items():
            moved = mean + jnp.exp(parameters.log_ratio[name]) * noise[name]
            moved = frames[name].basis.applied(moved, jnp.matmul) if name in frames else moved
            drawn[name] = prior.loc[name] + prior.scale[name] * moved
        return drawn

    def kl(self, parameters: Parameters, prior: Distribution) -> jax.Array:
        terms = [
            ready(prior.family).kl(mean, parameters.log_ratio[name]).ravel()
            for name, mean in parameters.offset.items()
        ]
        # As in `evaluate`, the rounding and the barrier keep XLA from a slow fusion.
        terms = [jax.lax.reduce_precision(each, exponent_bits=8, mantissa_bits=23) for each in terms]
        return sum((each.sum() for each in jax.lax.optimization_barrier(terms)), jnp.float32(0))

    def distribution(self, parameters: Parameters, frames: Frames, prior: Distribution) -> Distribution:
        bases, loc, scale = {name: frame.basis for name, frame in frames.items()}, dict(prior.loc), {}
        for name, mean in parameters.offset.items():
            loc[name] += prior.scale[name] * bases.get(name, Basis()).applied(mean)
            scale[name] = prior.scale[name] * jnp.exp(parameters.log_ratio[name])
        return Distribution(loc, scale, prior.family, bases)

    def rescaled(self, parameters: Parameters, ratios: Weights) -> Parameters:
        """Keeps the means in place when the prior's scales are divided by `ratios`.

        A mean that cancels an initial weight may need far more precision than the scales' grid has.
        """
        means = {name: parameters.offset[name] * ratio for name, ratio in ratios.items()}
        return parameters._replace(offset=parameters.offset | means)

    def units(self, parameters: Parameters, prior: Distribution, in_prior_units: bool) -> tuple[Any, Any]:
        """Returns the factors on the gradient that the optimiser gets, and on the update that it gives.

        In the prior's units, a mean moves in steps of its own noise, as under a natural gradient.
        """
        ones = dict.fromkeys(prior.scale, 1.0)
        if in_prior_units:
            return Parameters(ones, ones), Parameters(jax.tree.map(jnp.exp, parameters.log_ratio), ones)
        per_weight = Parameters({name: 1 / scale for name, scale in prior.scale.items()}, ones)
        return per_weight, per_weight

    def observed(self, frames: Frames, gradient: Parameters) -> Frames:
        """Adds a minibatch's gradient to the moments. Every minibatch counts the same."""

        def added(frame: Frame, gradient: jax.Array) -> Frame:
            matrix, (rows, columns) = frame.basis.as_matrix(gradient), frame.moments
            matrix *= jax.lax.rsqrt(jnp.vdot(matrix, matrix) + 1e-30)
            rows = None if rows is None else rows + matrix @ matrix.T
            columns = None if columns is None else columns + matrix.T @ matrix
            return Frame(frame.basis, Basis(rows, columns))

        return {name: added(frame, gradient.offset[name]) for name, frame in frames.items()}

    def refreshed(self, parameters: Parameters, frames: Frames) -> tuple[Parameters, Frames]:
        """Turns each basis to its moments' eigenvectors, and carries the mean and the precision over."""
        means, log_ratios, turned = dict(parameters.offset), dict(parameters.log_ratio), {}
        with jax.default_matmul_precision("highest"):
            for name, (basis, moments) in frames.items():
                turn = moments.map(_eigenvectors)
                back = turn.map(jnp.transpose)
                means[name] = back.applied(means[name])
                log_ratios[name] = -jnp.log(back.map(jnp.square).applied(jnp.exp(-2 * log_ratios[name]))) / 2
                kept = jax.tree.map(lambda turn, moments: _KEPT * turn.T @ moments @ turn, turn, moments)
                turned[name] = Frame(jax.tree.map(jnp.matmul, basis, turn), kept)
        return Parameters(means, log_ratios), turned


def sides_of(shape: tuple[int, ...]) -> Basis:
    """Returns the sizes of the array's bases. A vector has none."""
    if len(shape) < 2:
        return Basis()
    # Attention keeps its heads on an axis of their own, among either the inputs or the outputs.
    cuts = (1, 2) if len(shape) == 3 else (len(shape) - 1,)
    sides = min(((math.prod(shape[:cut]), math.prod(shape[cut:])) for cut in cuts), key=sum)
    return Basis(*(size if 1 < size <= _LARGEST_BASIS else None for size in sides))


def _eigenvectors(moments: jax.Array) -> Any:
    """Directions that no gradient has met keep their order, since the small ramp tells them apart."""
    size = len(moments)
    ramp = 1e-6 * (jnp.trace(moments) + 1e-6) / size * jnp.linspace(1, 2, size, dtype=jnp.float32)
    return jnp.linalg.eigh(jnp.nan_to_num(moments) + jnp.diag(ramp))[1]
