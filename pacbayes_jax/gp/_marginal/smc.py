"""An unbiased estimate Z of the orthant probability, and one point within it, by sequential Monte Carlo.

Stage i targets the prior times the signs of coordinates 1 to i, times the sites of the rest. The first target
is Gaussian, with a known integral, and the last is the orthant. So Z is unbiased whatever the sites are;
good sites only lower its variance. A particle drawn by the last weights is properly weighted: for any g, the
mean of Z g(particle) is the integral of g times the prior over the orthant.
"""

import math

import numpy as np
from scipy import special

from pacbayes_jax._base.progress import progress_bar
from pacbayes_jax.gp._marginal.gaussian import Gaussian, factorise

_RESAMPLE_BELOW = 0.7  # The effective share of the particles.
_BLOCK = 128


def sample(
    gaussian: Gaussian, particles: int, rng: np.random.Generator, shows_progress: bool
) -> tuple[float, np.ndarray]:
    """Returns ln Z and a particle. It overwrites the Gaussian's matrix."""
    # In units of each site's deviation, sites are exp(-(z - centre)^2 / 2) and the covariance is I - B^-1.
    root = np.sqrt(gaussian.sites.precision)
    means, centres = root * gaussian.mean, root * gaussian.sites.mean
    factor = gaussian.inverse_factor
    factor.negate_square(gaussian.shrinkage)
    factorise(factor)

    m = len(root)
    noise = np.empty((particles, m))  # Each particle is z = means + factor noise.
    log_z, log_weights = gaussian.log_integral, np.zeros(particles)
    with progress_bar(label="SMC stages", shown=shows_progress, total=m) as bar:
        for block, pieces, square in factor.strips(_BLOCK):
            # What earlier blocks contribute, all at once. Resampling moves only `ancestors` until the end.
            inherited = means[block, None] + sum(piece @ noise[:, columns].T for columns, piece in pieces)
            own, ancestors = np.empty_like(inherited), np.arange(particles)
            for k, centre in enumerate(centres[block]):
                mean, deviation = inherited[k, ancestors] + square[k, :k] @ own[:k], square[k, k]
                # With the site divided out, the conditional is N(cavity, deviation^2 / kept).
                kept = 1 - deviation**2
                if not kept > 0:
                    return math.nan, means
                cavity, cavity_deviation = centre + (mean - centre) / kept, deviation / math.sqrt(kept)
                log_mass = special.log_ndtr(cavity / cavity_deviation)
                log_weights += log_mass + ((mean - centre) ** 2 / kept - math.log(kept)) / 2

                weights = np.exp(log_weights - log_weights.max())
                if weights.sum() ** 2 < _RESAMPLE_BELOW * particles * (weights @ weights):
                    log_z += log_weights.max() + math.log(weights.mean())
                    chosen, log_weights = _systematic(weights, rng), np.zeros(particles)
                    mean, cavity, log_mass = mean[chosen], cavity[chosen], log_mass[chosen]
                    own[:k], ancestors = own[:k, chosen], ancestors[chosen]
                # Inversion in logarithms stays exact however far out the positive part lies.
                z = cavity - cavity_deviation * special.ndtri_exp(log_mass - rng.exponential(size=particles))
                own[k] = (z - mean) / deviation

            moved = np.flatnonzero(ancestors != np.arange(particles))
            for columns, _ in pieces:
                noise[moved, columns] = noise[ancestors[moved], columns]
            noise[:, block] = own.T
            bar.update(len(own))
    drawn = np.argmax(log_weights + rng.gumbel(size=particles))
    log_z += special.logsumexp(log_weights) - math.log(particles)
    return float(log_z), (means + factor.times(noise[drawn])) / root


def _systematic(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    edges = np.cumsum(weights)
    points = (rng.random() + np.arange(len(weights))) * (edges[-1] / len(weights))
    return np.searchsorted(edges[:-1], points, side="right")
