"""From a kernel and labels to one problem: the chance that N(centre, C) is positive in every coordinate.

C is the correlation matrix of y_i (f(x_i) + e_i), where e is the jitter's noise, plus a unit normal for the
probit likelihood. It is never stored, which saves a matrix. A learnt prior has a mean too.
"""

from typing import Any, NamedTuple

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.gp._marginal.lower import Lower
from pacbayes_jax.gp._marginal.operations import Operations, operations_for
from pacbayes_jax.gp._tiles import Matrix, Selection, Symmetric, blocks

LIKELIHOODS = ("step", "probit")
JITTER = 1e-8

_ASYMMETRY = 1e-6  # Of a correlation. It allows for float32.
_SAME = 1 - 1e-12  # Beyond this correlation, rounding decides whether two examples differ.


class Conflict(InputError):
    """Says that no function fits two of the rows. Its arguments are those rows and the reason."""

    def __str__(self) -> str:
        first, second, why = self.args
        return (
            f"Rows {first} and {second} (counted from 0) {why}, so no function fits both under the step "
            "likelihood. Use the probit likelihood, which allows for noisy labels."
        )


class Noise(NamedTuple):
    """Describes e."""

    likelihood: str
    jitter: float

    def variance(self, of_f: np.ndarray) -> np.ndarray:
        return of_f * self.jitter + (self.likelihood == "probit")

    def added_to(self, of_f: np.ndarray) -> np.ndarray:
        """Returns the variance of f + e."""
        return of_f * (1 + self.jitter) + (self.likelihood == "probit")

    def within(self, total: np.ndarray) -> np.ndarray:
        """Returns the variance of e, given that of f + e."""
        return self.variance(total) / (1 + self.jitter)


class Orthant(NamedTuple):
    """Describes C: C[i, j] = scale[i] K[i, j] scale[j], and C[i, i] = 1. Only K's lower triangle is read."""

    kernel: Matrix
    scale: np.ndarray  # Each label, over the deviation of its f + e.
    is_repeat: np.ndarray  # Whether an earlier row already imposes the same constraint.
    noise: Noise
    operations: Operations
    centre: np.ndarray  # The mean of each coordinate.

    def new_work(self) -> Lower:
        return Lower(len(self.scale), self.operations)

    def fill(self, work: Lower, weights: np.ndarray, diagonal: np.ndarray) -> None:
        """Writes weights[i] C[i, j] weights[j] below the diagonal of `work`, and `diagonal` on it."""
        work.fill(self.kernel, weights * self.scale, diagonal)

    def prefix(self, size: int) -> "Orthant":
        """Returns the problem of the first examples. It shares the whole kernel, and reads a corner of it."""
        scale, is_repeat, centre = self.scale[:size], self.is_repeat[:size], self.centre[:size]
        return self._replace(scale=scale, is_repeat=is_repeat, centre=centre)

    def reordered(self, order: np.ndarray) -> "Orthant":
        scale, is_repeat, centre = self.scale[order], self.is_repeat[order], self.centre[order]
        kernel = Selection(self.kernel, order)
        return self._replace(kernel=kernel, scale=scale, is_repeat=is_repeat, centre=centre)


def new_lower(size: int) -> Lower:
    return Lower(size, operations_for(size))


def signs(y: Any) -> np.ndarray:
    labels = np.asarray(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1 or not len(labels):
        raise InputError(f"y must hold one label for each example, but has shape {labels.shape}.")
    values = np.unique(labels).tolist()
    if not (set(values) <= {0, 1} or set(values) <= {-1, 1}):
        problem = f"more than two classes ({len(values)})" if len(values) > 2 else f"the labels {values}"
        raise InputError(
            f"y holds {problem}, but one process has binary labels, 0/1 or -1/+1. "
            "Use gp.certify, which takes any classes."
        )
    return np.where(labels > 0, 1.0, -1.0)


def checked_matrix(kernel: Any, m: int, likelihood: str) -> np.ndarray | Symmetric:
    if not isinstance(kernel, Symmetric):
        kernel = np.asarray(kernel, dtype=np.float64)
    if kernel.shape != (m, m):
        raise InputError(
            f"The kernel has shape {kernel.shape}, but must be {m} x {m}: a row and a column for each label."
        )
    _check_entries(kernel, likelihood)
    return kernel


def orthant_of(
    kernel: Any, labels: np.ndarray, likelihood: str, jitter: float, is_checked: bool = False
) -> Orthant:
    """Checks that the matrix is a kernel's, and that some function fits the labels (-1/+1)."""
    m = len(labels)
    kernel = kernel if is_checked else checked_matrix(kernel, m, likelihood)
    variance = kernel.diagonal()
    deviation = np.sqrt(np.where(variance > 0, variance, 1))
    is_repeat = _compare_rows(kernel, labels / deviation, must_fit=likelihood == "step")
    if isinstance(kernel, np.ndarray) and kernel.flags.c_contiguous:
        kernel = kernel.T  # The same matrix, in the order in which `fill` reads it.

    # The probit's unit noise would hide a negative eigenvalue, so this check goes without it.
    problem = Orthant(kernel, labels, is_repeat, Noise(likelihood, jitter), operations_for(m), np.zeros(m))
    work = problem.new_work()
    work.fill(kernel, 1 / deviation, np.full(m, 1 + jitter))
    if failed_at := work.factorise():
        raise InputError(
            f"The kernel is not positive semidefinite: its first {failed_at:,} rows have a negative "
            f"eigenvalue, even with a jitter of {jitter:g}. If rounding in float32 is the cause, compute it "
            "in float64 or raise the jitter."
        )
    return problem._replace(scale=labels / np.sqrt(problem.noise.added_to(variance)))


def part_of(whole: Orthant, rows: np.ndarray, labels: np.ndarray) -> Orthant:
    """Returns the problem of some rows with other labels. A part of a kernel's matrix needs no new check."""
    kernel, is_repeat = Selection(whole.kernel, rows), np.zeros(len(rows), bool)
    if whole.noise.likelihood == "step":
        is_repeat = _compare_rows(kernel, labels / np.sqrt(kernel.diagonal()), must_fit=True)
    scale = labels * np.abs(whole.scale[rows])
    return Orthant(kernel, scale, is_repeat, whole.noise, operations_for(len(rows)), whole.centre[rows])


def _check_entries(kernel: Matrix, likelihood: str) -> None:
    for rows in blocks(len(kernel)):
        if not (is_finite := np.isfinite(kernel[rows, :])).all():
            row, column = np.argwhere(~is_finite)[0]
            raise InputError(
                f"The kernel holds NaN or infinity, first in row {rows.start + row}, column {column}. "
                "Check those examples, and that the kernel's settings do not make it overflow."
            )
    variance = kernel.diagonal()
    row = int(variance.argmin())
    if variance[row] < 0:
        raise InputError(
            f"The kernel is not positive semidefinite: its diagonal is negative in row {row}. Correct it."
        )
    if variance[row] == 0 and likelihood == "step":
        raise InputError(
            f"The kernel's diagonal is 0 in row {row}, so every function is 0 there and has no sign. "
            "Give the kernel a bias (sigma_b above 0), or use the probit likelihood."
        )
    for row in np.flatnonzero(variance == 0):
        if kernel[row : row + 1, :].any():
            raise InputError(
                f"The kernel is not positive semidefinite: row {row} is 0 on the diagonal only. Correct it."
            )


def _compare_rows(kernel: Matrix, scale: np.ndarray, must_fit: bool) -> np.ndarray:
    """Refuses asymmetry and contradictions. Returns which rows repeat an earlier one's constraint."""
    is_repeat = np.zeros(len(kernel), bool)
    for rows in blocks(len(kernel)):
        scales = np.outer(scale[rows], scale[: rows.stop])
        correlation = kernel[rows, : rows.stop] * scales
        if isinstance(kernel, np.ndarray):
            _check_symmetry(kernel, rows, np.abs(correlation - kernel[: rows.stop, rows].T * scales))
        correlation[:, rows] = np.tril(correlation[:, rows], -1)
        if must_fit and max(correlation.max(), -correlation.min()) >= _SAME:
            is_parallel = np.abs(np.abs(correlation) - 1) <= 1 - _SAME
            is_repeat[rows] = (is_parallel & (correlation > 0)).any(axis=1)
            if (opposed := np.argwhere(is_parallel & (correlation < 0))).size:
                second, first = opposed[0] + (rows.start, 0)
                raise Conflict(
                    first,
                    second,
                    "have opposite labels, but to the kernel they are identical inputs (if they do differ, "
                    "a lower sigma_b or depth may show it)"
                    if scale[first] * scale[second] < 0
                    else "have equal labels, but to the kernel they are exactly opposite inputs",
                )
    return is_repeat


def _check_symmetry(kernel: np.ndarray, rows: slice, skew: np.ndarray) -> None:
    if skew.max() > _ASYMMETRY:
        row, column = np.argwhere(skew > _ASYMMETRY)[0] + (rows.start, 0)
        raise InputError(
            f"The kernel is asymmetric: K[{row}, {column}] is {kernel[row, column]:.9g}, but "
            f"K[{column}, {row}] is {kernel[column, row]:.9g}. Correct it."
        )
