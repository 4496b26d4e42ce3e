"""Computes ln P by the method that was asked for, and marks it as an estimate or as rigorous."""

import hashlib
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
from pacbayes_jax.gp._marginal.gaussian import (
    MORE_NOISE,
    NO_PRECISION,
    Gaussian,
    NotConverged,
    Sites,
    with_sites,
)
from pacbayes_jax.gp._marginal.orthant import JITTER, LIKELIHOODS, Orthant, orthant_of, signs

METHODS = ("smc", "ep", "laplace")
PARTICLES = 1000

_USUAL_SHORTFALL = 10.0  # In nats. Where the particles suffice, SMC and EP differ by a few.
_SMC_STREAM = 1  # Keeps the particles apart from all else that the same seed drives.
_SITE_STEPS = 2**11  # For each power of two.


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


class Estimate(NamedTuple):
    """What is kept of one orthant. The defaults are those of an orthant without any examples."""

    sites: Sites
    log_estimate: float = 0.0
    log_approximation: float = 0.0
    converged: bool = True
    iterations: int = 0
    particle: np.ndarray = np.empty(0)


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
    inference = Inference(method, likelihood, jitter, particles, seed)
    inference.check()
    if not 0 < delta_mc < 1:
        raise InputError(f"delta_mc is {delta_mc!r}, but must be above 0 and below 1.")
    problem, rigorous = orthant_of(K, signs(y), likelihood, jitter), method == "smc"
    found = approximated(problem, method, shows_progress=False)
    if rigorous:
        found = sampled(problem, found, inference, 0, shows_progress=False)
    lower = markov_lower_limit(found.log_estimate, delta_mc) if rigorous else None
    return LogMarginal(found.log_estimate, lower, method, rigorous, found.converged, found.iterations)


def approximated(
    problem: Orthant, method: str, shows_progress: bool, ep_checkpoint: Path | None = None
) -> Estimate:
    if not len(problem.scale):
        return Estimate(Sites(np.empty(0), np.empty(0)))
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
    gaussian, value, iterations, converged = approximation
    return Estimate(gaussian.sites, value, value, converged, iterations)


def shortfall_notes(log_estimate: float, log_approximation: float) -> list[str]:
    """Warns where SMC ends far below EP, as an unbiased estimate with a large variance usually does."""
    if (shortfall := log_approximation - log_estimate) <= _USUAL_SHORTFALL:
        return []
    return [
        f"The particles put ln P {shortfall:,.0f} nats below EP's estimate, so the bound holds but may be "
        "loose. Use more particles. If the kernel is nearly singular, raise its draws or the jitter."
    ]


def sampled(
    problem: Orthant, guide: Estimate, inference: Inference, node: int, shows_progress: bool
) -> Estimate:
    """Adds an unbiased estimate of P, and a particle from the same run. Any sites give a valid pair.

    Sites that were chosen in sight of the random numbers would not, so those follow from the sites' hash.
    The sites are rounded first, so that the last digits of EP do not change the particles.
    """
    if not len(problem.scale):
        return guide
    fractions, exponents = np.frexp(guide.sites)
    sites = np.ldexp(np.rint(fractions * _SITE_STEPS) / _SITE_STEPS, exponents)
    digest = int.from_bytes(hashlib.sha256(sites.astype("<f8").tobytes()).digest())
    rng = np.random.default_rng([inference.seed, _SMC_STREAM, node, digest])
    # On a nearly singular kernel, the early values decide the late ones. A sign that is likely to be wrong
    # then kills most particles, so the strongest sites go first, while their values are still free.
    order = np.argsort(-sites[0], kind="stable")
    gaussian = with_sites(problem.reordered(order), Sites(*sites[:, order]), problem.new_work())
    if not _keeps_digits(gaussian, problem.centre[order]):
        raise NotConverged(f"The sites are too extreme for SMC in float64. {MORE_NOISE}")
    value, particle = smc.sample(gaussian, inference.particles, rng, shows_progress)
    if not math.isfinite(value):
        raise NotConverged(f"SMC lost all precision. {MORE_NOISE}")
    return guide._replace(sites=Sites(*sites), log_estimate=value, particle=particle[np.argsort(order)])


def _keeps_digits(gaussian: Gaussian, centre: np.ndarray) -> bool:
    """SMC divides each site out again. Far beyond EP's range, the rounding of that could inflate Z."""
    precision, mean = gaussian.sites
    is_near = (precision * mean**2 < 100) & (np.abs(mean) < 1e6 * (1 + np.abs(centre)))
    return bool(np.all(is_near & (precision > NO_PRECISION / 2) & (gaussian.kept > 1e-8)))
