"""Gaussian noise that is independent in a Kronecker basis: as a matrix, it is U (scale * z) V'.

Stored bases are orthogonal only to rounding, so every formula here holds for any invertible U and V.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_WORST_CONDITION = 1e3  # Beyond it, float64's error could exceed the margin below.
_MARGIN = 1e-9

exact_product = functools.partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)


class Basis(NamedTuple):
    """The directions in which an array's noise is independent. None stands for the identity.

    Attributes:
        rows: U, a square matrix with a row for each row of the array, seen as a matrix.
        columns: V, a square matrix with a row for each of its columns.
    """

    rows: Any = None
    columns: Any = None

    def as_matrix(self, array: Any) -> Any:
        if self.rows is not None:
            return array.reshape(len(self.rows), -1)
        return array.reshape(-1, 1 if self.columns is None else len(self.columns))

    def applied(self, array: Any, product: Callable[[Any, Any], Any] = exact_product) -> Any:
        """Returns U array V', in the array's shape."""
        matrix = self.as_matrix(array)
        matrix = matrix if self.rows is None else product(self.rows, matrix)
        matrix = matrix if self.columns is None else product(matrix, self.columns.T)
        return matrix.reshape(array.shape)

    def product_noise(self, key: jax.Array, scale: jax.Array, x: jax.Array) -> jax.Array:
        """Draws x @ (U (scale * z) V') with a fresh z for each row of x, without drawing z itself."""
        x = x if self.rows is None else x @ self.rows
        deviation = jnp.sqrt(x**2 @ scale**2)
        # Without the barrier, XLA generates the noise anew for each reader.
        noise = jax.lax.optimization_barrier(deviation * jax.random.normal(key, deviation.shape, jnp.float32))
        return noise if self.columns is None else noise @ self.columns.T

    def map(self, function: Callable[[Any], Any]) -> "Basis":
        return Basis(*(None if side is None else function(side) for side in self))


def checked(basis: Basis, size: int) -> Basis:
    """Returns the basis of an array of this size in float64, on the host."""
    basis = Basis(*basis).map(lambda side: np.asarray(side, np.float64))
    sides = [side for side in basis if side is not None]
    covered = math.prod(len(side) for side in sides)
    is_square = all(side.shape == (len(side), len(side)) and np.isfinite(side).all() for side in sides)
    if not is_square or (covered != size if len(sides) == 2 else size % covered):
        raise ValueError("a basis must be finite square matrices for the rows and the columns of its array")
    for side in sides:
        # The first test is much quicker, and passes any basis that is orthogonal up to rounding.
        if np.abs(side.T @ side - np.eye(len(side))).sum(axis=1).max() > 0.5 and not _is_tame(side):
            raise ValueError(f"a basis must have a condition number below {_WORST_CONDITION:g}")
    return basis


def log_volume(basis: Basis, size: int) -> float:
    """Returns the log-determinant of z -> U z V', which is c ln|det U| + r ln|det V|."""
    return sum(size / len(side) * np.linalg.slogdet(side)[1] for side in basis if side is not None)


def gaussian_kl(posterior: tuple[Any, Any, Basis], prior: tuple[Any, Any, Basis]) -> float:
    """Returns the KL between two distributions of one array, each as (loc, scale, basis), rounded up."""
    loc, prior_loc = np.asarray(posterior[0], np.float64), np.asarray(prior[0], np.float64)
    scale, prior_scale = (np.broadcast_to(np.float64(each[1]), loc.shape) for each in (posterior, prior))
    basis, prior_basis = checked(posterior[2], loc.size), checked(prior[2], loc.size)
    inverse = prior_basis.map(np.linalg.inv)
    relative = Basis(*map(_composed, inverse, basis))
    checked(relative, loc.size)  # The two must cut the array into the same rows and columns.
    distance = inverse.applied(loc - prior_loc, np.matmul) / prior_scale
    variance = relative.map(np.square).applied(scale**2, np.matmul) / prior_scale**2
    log_ratio = np.log(scale / prior_scale)
    terms = [
        (distance**2).sum() / 2,
        (variance - 1).sum() / 2,
        -log_ratio.sum(),
        -log_volume(relative, loc.size),
    ]
    return math.fsum([*terms, _MARGIN * (loc.size + sum(map(abs, terms)))])


def log_density_ratio(basis: Basis, noise: np.ndarray, distance: np.ndarray, ratio: np.ndarray) -> float:
    """Returns a draw's ln q(w) - ln p(w), rounded up, for a prior with one scale for the whole array."""
    moved = distance + basis.applied(ratio * noise, np.matmul)
    terms = [
        (moved**2).sum() / 2,
        -(noise**2).sum() / 2,
        -np.log(ratio).sum(),
        -log_volume(basis, noise.size),
    ]
    return math.fsum([*terms, _MARGIN * (noise.size + sum(map(abs, terms)))])


def _is_tame(side: np.ndarray) -> bool:
    return bool(np.linalg.cond(side) < _WORST_CONDITION)


def _composed(left: np.ndarray | None, right: np.ndarray | None) -> np.ndarray | None:
    if left is None or right is None:
        return right if left is None else left
    return left @ right
