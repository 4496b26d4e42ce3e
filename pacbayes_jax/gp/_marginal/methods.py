"""Computes ln P by the method that was asked for, and marks it as an estimate or as rigorous."""

import math
import numbers
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.bounds._realizable import markov_lower_limit
from pacbayes_jax.gp._marginal import ep, laplace, smc
from pacbayes_jax.gp._marginal.gaussian import MORE_NOISE, Approximation, NotConverged
from pacbayes_jax.gp._marginal.orthant import JITTER, LIKELIHOODS, Orthant, orthant_of, signs

METHODS = ("smc", "ep", "laplace")
PARTICLES = 1000

_USUAL_SHORTFALL = 10.0  # In nats. Where the particles suffice, SMC and EP differ by a few.
_SMC_STREAM = 1  # Keeps the particles apart from all else that the same seed drives.


class Inference(NamedTuple):
    """How ln P is computed."""

    method: str
    likelihood: str
    jitter: float
    particles: int
    seed: int
    prior_fraction: float = 0.0

    def check(self) -> None:
        choices = (("likelihood", self.likelihood, LIKELIHOODS), ("method", self.method, METHODS))
        for name, chosen, offered in choices:
            if chosen not in offered:
                raise InputError(f"{name} is {chosen!r}, but must be one of: {', '.join(offered)}.")
        if not 1e-12 <= self.jitter < math.inf:  # Any less would drown in the factorisations' rounding.
            raise InputError(f"jitter is {self.jitter!r}, but must be a finite number from 1e-12 up.")
        if self.method == "laplace" and self.likelihood != "probit":
            cure = "Use the probit likelihood, or another method."
            raise InputError(f"Laplace's approximation needs a smooth likelihood. {cure}")
        for name, value, least in (("particles", self.particles, 1), ("seed", self.seed, 0)):
            if not (isinstance(value, numbers.Integral) and least <= int(value) < 2**32):
                raise InputError(f"{name} is {value!r}, but must be a whole number from {least} to 2^32 - 1.")


@dataclass(frozen=True)
class LogMarginal:
    """An estimate of ln P, where P is the prior's chance of fitting every label.

    Attributes:
        value: The estimate. It may be too high, so it gives no guarantee.
        lower: A limit that exceeds ln P with a chance of at most `delta_mc`, and is safe to put in a bound.
            It is None unless the method is "smc".
        method: The method that was used: "smc", "ep" or "laplace".
        rigorous: Whether there is such a limit.
        converged: Whether Laplace's method or expectation propagation converged. The latter also guides
            "smc", which is valid either way.
        iterations: The number of iterations that it took.
    """

    value: float
    lower: float | None
    method: str
    rigorous: bool
    converged: bool
    iterations: int


def log_marginal_likelihood(
    K: Any,
    y: Any,
    *,
    method: str = "smc",
    likelihood: str = "step",
    seed: int = 0,
    jitter: float = JITTER,
    particles: int = PARTICLES,
    delta_mc: float = 0.01,
) -> LogMarginal:
    """Estimates ln P, where P is the chance that sign(f + e) fits every label, for f ~ N(0, K) and noise e.

    Args:
        K: The kernel's matrix, of shape (m, m). It must be symmetric and positive semidefinite, and is left
            as it is.
        y: The labels, of shape (m,), as 0 and 1 or as -1 and +1.
        method: "smc" (sequential Monte Carlo) gives the logarithm of an unbiased estimate, and a lower limit.
            "ep" (expectation propagation) and "laplace" only estimate.
        likelihood: "step", or "probit", which adds 1 to the variance of e. "laplace" needs "probit".
        seed: Decides the particles of "smc".
        jitter: The variance of e, as a multiple of each K(x, x).
        particles: The number of particles of "smc". Choose it before you see any result.
        delta_mc: The chance that the lower limit exceeds ln P.

    Returns:
        The estimate as `.value`, and for "smc" the lower limit as `.lower`.

    Raises:
        ValueError: The input is bad, and the message says how.
        RuntimeError: "ep" or "laplace" did not converge. "smc" is valid even then, and only warns.
    """
    Inference(method, likelihood, jitter, particles, seed).check()
    if not 0 < delta_mc < 1:
        raise InputError(f"delta_mc is {delta_mc!r}, but must be above 0 and below 1.")
    approximation = approximate(orthant_of(K, signs(y), likelihood, jitter), method, shows_progress=False)
    value, rigorous = approximation.log_marginal, method == "smc"
    if rigorous:
        value = unbiased(approximation, particles, seed, shows_progress=False)
    lower = markov_lower_limit(value, delta_mc) if rigorous else None
    return LogMarginal(value, lower, method, rigorous, approximation.converged, approximation.iterations)


def approximate(
    problem: Orthant, method: str, shows_progress: bool, ep_checkpoint: Path | None = None
) -> Approximation:
    if method == "laplace":
        name, approximation = "Laplace", laplace.laplace(problem, shows_progress)
    else:
        name, approximation = "EP", ep.expectation_propagation(problem, shows_progress, ep_checkpoint)
    trouble = f"{name} did not converge in {approximation.iterations} iterations"
    if not math.isfinite(approximation.log_marginal):
        raise NotConverged(f"{trouble}: it lost all precision. {MORE_NOISE}")
    if not approximation.converged:
        if method != "smc":
            raise NotConverged(f"{trouble}. Use the method smc, which is valid even so, or raise the jitter.")
        warnings.warn(f"{trouble}. The bound holds, but may be loose.", RuntimeWarning, stacklevel=3)
    return approximation


def shortfall_notes(log_estimate: float, log_approximation: float) -> list[str]:
    """Warns where SMC ends far below EP, as an unbiased estimate with a large variance usually does."""
    if (shortfall := log_approximation - log_estimate) <= _USUAL_SHORTFALL:
        return []
    return [
        f"The particles put ln P {shortfall:,.0f} nats below EP's estimate, so the bound holds but may be "
        "loose. The kernel may be nearly singular: give a sampled one more draws, or raise the jitter."
    ]


def unbiased(approximation: Approximation, particles: int, seed: int, shows_progress: bool) -> float:
    """Returns the logarithm of an unbiased estimate of P. It overwrites the approximation's matrix."""
    rng = np.random.default_rng([seed, _SMC_STREAM])
    value = smc.log_estimate(approximation.gaussian, particles, rng, shows_progress)
    if not math.isfinite(value):
        raise NotConverged(f"SMC lost all precision. {MORE_NOISE}")
    return value
