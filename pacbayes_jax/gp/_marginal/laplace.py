"""Laplace's approximation for the probit likelihood, by Newton's method. Its ln P is an estimate.

It follows Rasmussen and Williams, "Gaussian Processes for Machine Learning", Algorithm 3.1, on g = y f.
"""

import itertools

import numpy as np
from scipy import special

from pacbayes_jax._base.progress import progress_bar
from pacbayes_jax.gp._marginal.gaussian import (
    NO_PRECISION,
    Approximation,
    Sites,
    factorise,
    hazard,
    with_sites,
)
from pacbayes_jax.gp._marginal.orthant import Orthant

MOST_STEPS = 200
_TOLERANCE = 1e-6  # Of g, relative to its size.


def laplace(problem: Orthant, shows_progress: bool) -> Approximation:
    m, deviation, labels = len(problem.scale), 1 / np.abs(problem.scale), np.sign(problem.scale)
    work, variance = problem.new_work(), problem.kernel.diagonal()
    centre = problem.centre * deviation

    def covariance_times(vector: np.ndarray) -> np.ndarray:
        signed, product = labels * vector, np.zeros(m)
        for rows, columns in itertools.product(work.spans, repeat=2):
            product[rows] += np.einsum("ij,j->i", problem.kernel[rows, columns], signed[columns])
        return labels * product + problem.noise.jitter * variance * vector

    def objective(weights: np.ndarray, g: np.ndarray) -> float:
        return float(special.log_ndtr(g).sum() - weights @ (g - centre) / 2)

    weights, g = np.zeros(m), centre  # g is the centre plus the covariance times the weights.
    with progress_bar(label="Newton steps", shown=shows_progress) as bar:
        for iteration in range(1, MOST_STEPS + 1):  # noqa: B007
            slope = hazard(g)
            curvature = np.maximum(slope * (g + slope), NO_PRECISION)
            root, target = np.sqrt(curvature), g + 1 / (g + slope)
            problem.fill(work, root * deviation, 1 + curvature * variance * (1 + problem.noise.jitter))
            factorise(work)
            log_marginal = objective(weights, g) - float(np.log(work.diagonal()).sum())

            direction = root * work.solve(root * (target - centre)) - weights
            change = covariance_times(direction)
            bar.update()
            if converged := bool(np.abs(change).max() < _TOLERANCE * (1 + np.abs(g).max())):
                break
            least, share = objective(weights, g) - 1e-9 * m, 1.0
            while share > 1e-6 and objective(weights + share * direction, g + share * change) < least:
                share /= 2
            weights, g = weights + share * direction, g + share * change

    # The same posterior of f, from sites on f + e. The curvature is below 1, so e can be divided out.
    precision = curvature / (1 - np.minimum(curvature, 1 - 1e-9))
    gaussian = with_sites(problem, Sites(precision * deviation**2, target / deviation), work)
    return Approximation(gaussian, log_marginal, iteration, converged)
