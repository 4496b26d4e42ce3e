"""Solves EP's equations for the cavities' means, while their variances stand still.

Only the variances need a factorisation. A step here costs m^2 where a sweep costs m^3, and a few of them
halve the number of sweeps.
"""

import math

import numpy as np

from pacbayes_jax.gp._marginal.gaussian import Gaussian, hazard

_MOST_STEPS = 8
_ENOUGH = 0.05  # Of the first mismatch. The variances are no better than that.
_WEAKEST = 1e-8  # Of its cavity's precision. A weaker site would have to move so far that digits are lost.


def settled_means(gaussian: Gaussian, centre: np.ndarray) -> np.ndarray:
    """Moves the sites' means by Anderson's acceleration, and returns the best cavity means that it meets."""
    (precision, first), factor = gaussian.sites, gaussian.inverse_factor
    mean, variance = gaussian.cavities()
    root, deviation, strength = np.sqrt(precision), np.sqrt(variance), precision * variance
    shift, shifts, mismatches = np.zeros(len(mean)), [], []  # In units that make all sites alike.
    best, least = mean, math.inf
    for step in range(_MOST_STEPS + 1):
        site_mean = first + shift / (precision * deviation)
        if step:
            residual = factor.times(factor.times(root * (site_mean - centre)), flip=True)
            mean = site_mean - residual / (root * gaussian.kept)
        # The mean of the cavity's positive part, less that of its product with the site.
        mismatch = hazard(mean / deviation) - strength / (1 + strength) * (site_mean - mean) / deviation
        mismatches.append(np.where(strength > _WEAKEST, mismatch, 0))
        if (size := float(np.linalg.norm(mismatches[-1]))) < least:
            best, least = mean, size
        if not _ENOUGH * np.linalg.norm(mismatches[0]) < size < math.inf:
            break
        shift = shift + (1 + strength) * mismatches[-1]
        shifts.append(shift)
        if step:
            weights = np.linalg.lstsq(np.diff(mismatches, axis=0).T, mismatches[-1], rcond=1e-8)[0]
            shift = shift - weights @ np.diff(shifts, axis=0)
    return best
