"""The prior N(centre, C) times one Gaussian site per example, exp(-precision (z - mean)^2 / 2).

All goes through L, the Cholesky factor of B = I + S C S with S = sqrt(precision), which is well conditioned
(Rasmussen and Williams, "Gaussian Processes for Machine Learning", section 3.6). One matrix holds, in turn,
B, L and the inverse of L.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from pacbayes_jax._base.errors import RunError
from pacbayes_jax.gp._marginal.lower import Lower
from pacbayes_jax.gp._marginal.orthant import Orthant
from pacbayes_jax.gp._tiles import blocks

NO_PRECISION = 1e-30  # Stands for 0, and can be divided by.
COLUMNS_AT_ONCE = 512
MORE_NOISE = "Raise the jitter, or use the probit likelihood."


class NotConverged(RunError):
    """An approximation gave no value that can be used."""


class Sites(NamedTuple):
    precision: np.ndarray
    mean: np.ndarray


class Gaussian(NamedTuple):
    """The prior times the sites. `shrinkage` is 1 - `kept`, computed apart since it can be tiny."""

    sites: Sites
    inverse_factor: Lower
    log_integral: float  # Of the prior times the sites.
    residual: np.ndarray  # B^-1 S (mean - centre)
    kept: np.ndarray  # The diagonal of B^-1.
    shrinkage: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.sites.mean - self.residual / np.sqrt(self.sites.precision)

    def cavities(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns each coordinate's mean and variance with its own site divided out."""
        precision, mean = self.sites
        variance = self.shrinkage / (precision * self.kept)
        return mean - self.residual / (np.sqrt(precision) * self.kept), variance


class Approximation(NamedTuple):
    gaussian: Gaussian
    log_marginal: float
    iterations: int
    converged: bool


def factorise(matrix: Lower) -> None:
    if matrix.factorise():
        cause = "The labels force the function so close to 0 that float64 cannot follow."
        raise NotConverged(f"{cause} {MORE_NOISE}")


def with_sites(problem: Orthant, sites: Sites, work: Lower) -> Gaussian:
    root = np.sqrt(sites.precision)
    problem.fill(work, root, 1 + sites.precision)
    factorise(work)
    pivots = work.diagonal()
    pivot_excess = sites.precision - work.off_diagonal_squares(axis=1)
    work.invert()
    below = work.off_diagonal_squares(axis=0)

    whitened = work.times(root * (sites.mean - problem.centre))
    return Gaussian(
        sites=sites,
        inverse_factor=work,
        log_integral=float(-np.log(pivots).sum() - whitened @ whitened / 2),
        residual=work.times(whitened, flip=True),
        kept=1 / pivots**2 + below,
        shrinkage=pivot_excess / pivots**2 - below,
    )


def predict(
    problem: Orthant, gaussian: Gaussian, cross: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns f + e at new examples, as its mean less the prior's and its variance, from the kernel there."""
    weights = problem.scale * np.sqrt(gaussian.sites.precision)
    mean, explained = np.empty((2, len(variance)))
    for columns in blocks(len(variance), COLUMNS_AT_ONCE):
        mean[columns] = np.einsum("i,ij->j", weights * gaussian.residual, cross[:, columns])
        explained[columns] = gaussian.inverse_factor.squared_lengths(cross[:, columns], weights)
    return mean, np.maximum(variance - explained, 0) + problem.noise.variance(variance)


def hazard(z: np.ndarray) -> np.ndarray:
    """Divides the standard normal's density by its distribution function, accurately in both tails."""
    return np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))
