"""Draws from a posterior that anyone can make again, and what choosing among them costs.

The random weights are laid end to end in the order of their names, and dealt out to B blocks in turn. Each
block has a stream of unit noise, and its candidate c is the stretch of that stream which starts at c. So
every choice of one candidate for each block is a draw from the posterior. Candidates overlap, which does no
harm: the bound is a union over the choices, and a union needs no independence.

Stored runs are verified through this file, so a change to any number here needs a migration.
"""

import hashlib
import math
from collections.abc import Callable

import numpy as np
from scipy import special

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.bounds import _divergence
from pacbayes_jax.bounds._draw_plans import Choice, Plan
from pacbayes_jax.certificates import _bases
from pacbayes_jax.certificates._distributions import (
    GAUSSIAN,
    LAPLACE,
    Distribution,
    Weights,
    as_sampled,
    ready,
)


class Draws:
    """All the draws that a posterior offers, for Gaussian or Laplace noise.

    Their noise follows from a hash of the finished posterior, so that training cannot have known it.
    """

    def __init__(self, posterior: Distribution, prior: Distribution) -> None:
        self.posterior, prior = as_sampled(posterior), as_sampled(prior)
        self.posterior.kl(prior)  # It refuses arrays that differ from the prior's and are outside D.
        family = ready(posterior.family)
        if type(posterior) is not Distribution or (family is not GAUSSIAN and family is not LAPLACE):
            raise InputError("A fixed network can be drawn only with Gaussian or Laplace noise.")
        self.is_gaussian = family is GAUSSIAN
        self.shapes = {name: np.shape(posterior.loc[name]) for name in sorted(posterior.scale)}
        self.loc, self.scale = self.flat(self.posterior.loc), self.flat(self.posterior.scale)
        prior_loc, prior_scale = self.flat(prior.loc), self.flat(prior.scale)
        self.distance, self.ratio = (self.loc - prior_loc) / prior_scale, self.scale / prior_scale
        if prior.basis or any(np.ptp(prior.scale[name]) for name in posterior.basis):
            raise InputError("A draw in a basis needs a prior with no basis, and one scale for the array.")
        given = self.posterior.basis
        self.bases = {
            name: _bases.checked(given[name], math.prod(self.shapes[name])) for name in sorted(given)
        }
        sides = [side.ravel() for basis in self.bases.values() for side in basis if side is not None]
        self.digest = hashlib.sha256(
            np.concatenate([self.loc, self.scale, *sides]).astype("<f4").tobytes()
        ).digest()

    def flat(self, arrays: Weights) -> np.ndarray:
        parts = [np.broadcast_to(arrays[name], shape).ravel() for name, shape in self.shapes.items()]
        return np.concatenate(parts, dtype=np.float64)

    def stream(self, plan: Plan, block: int, length: int) -> np.ndarray:
        """Returns a block's first random words. NumPy promises that these never change."""
        key = hashlib.sha256(self.digest + f"{plan.blocks} {plan.candidates} {block}".encode()).digest()
        return np.random.Philox(key=int.from_bytes(key[:16], "little")).random_raw(length)

    def noise(self, choice: Choice) -> np.ndarray:
        words = np.empty(len(self.loc), np.uint64)
        for block, start in enumerate(choice.chosen):
            own = words[block :: choice.plan.blocks]
            own[:] = self.stream(choice.plan, block, start + len(own))[start:]
        uniform = ((words >> np.uint64(12)) + 0.5) / 2**52  # It is exact, and never 0 or 1.
        if self.is_gaussian:
            return special.ndtri(uniform)
        return np.where(uniform < 0.5, np.log(2 * uniform), -np.log(2 * (1 - uniform)))

    def parts(self, flat: np.ndarray) -> Weights:
        ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()])
        parts = zip(self.shapes, np.split(flat, ends[:-1]), strict=True)
        return {name: part.reshape(self.shapes[name]) for name, part in parts}

    def rotated(
        self, flat: np.ndarray, of_each_side: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> np.ndarray:
        """Takes a vector out of the bases, after applying a function to each of their matrices."""
        parts = self.parts(flat)
        for name, basis in self.bases.items():
            parts[name] = basis.map(of_each_side).applied(parts[name], np.matmul)
        return self.flat(parts)

    def unrounded(self, noise: np.ndarray) -> np.ndarray:
        return self.loc + self.rotated(self.scale * noise)

    def weights(self, noise: np.ndarray) -> Weights:
        """Returns every array of the network. Rounding the draw to float32 is part of the network."""
        return self.posterior.loc | self.parts(self.unrounded(noise).astype(np.float32))

    def log_ratio(self, noise: np.ndarray) -> float:
        """Returns D = ln q(w) - ln p(w) at the unrounded draw, rounded up."""
        energy = _divergence.gaussian_energy if self.is_gaussian else np.abs
        if not self.bases:
            return _divergence.log_density_ratio(energy, noise, self.distance, self.ratio)
        parts = [self.parts(each) for each in (noise, self.distance, self.ratio)]
        bases = {name: self.bases.get(name, _bases.Basis()) for name in self.shapes}
        return sum(
            _bases.log_density_ratio(basis, *(each[name] for each in parts)) for name, basis in bases.items()
        )
