"""A prior that is learnt on the first examples: the Gaussian that EP fits to their posterior."""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.linalg import blas

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.gp._kernels.gram import Gram
from pacbayes_jax.gp._marginal import ep
from pacbayes_jax.gp._marginal.gaussian import COLUMNS_AT_ONCE, NotConverged
from pacbayes_jax.gp._marginal.orthant import Conflict, Orthant, orthant_of
from pacbayes_jax.gp._tiles import Symmetric, blocks, places

IN_RANDOM_ORDER = (
    "The first examples learnt the prior, so the bound also assumes that the examples' own order is random."
)

_IMPLAUSIBLE = 1e-6  # A split of the labels that is rarer than this shows that the order is not random.


class Conditioned(NamedTuple):
    """The bound examples' orthant, with the prior's covariances and means at the test examples."""

    orthant: Orthant
    gram: Gram
    test_mean: np.ndarray


def prior_size(total: int, fraction: float) -> int:
    if not 0 <= fraction < 1:
        raise InputError(f"prior_fraction is {fraction!r}, but must be at least 0 and below 1.")
    size = round(fraction * total)
    if fraction and not 0 < size <= total - 2:
        raise InputError(
            f"A prior_fraction of {fraction} gives the prior {size:,} of {total:,} examples, but it needs "
            "one, and the bound two. Change it, or add examples."
        )
    return size


def refuse_ordered(labels: np.ndarray, size: int, cure: str) -> None:
    """Theorem 1 ignores the order. Here, the later examples must be a random sample by themselves."""
    positive, among_first = np.count_nonzero(labels > 0), np.count_nonzero(labels[:size] > 0)
    split = stats.hypergeom(len(labels), positive, size)
    is_sorted = np.count_nonzero(np.diff(labels)) == 1 and 2 < positive < len(labels) - 2 and len(labels) > 20
    if is_sorted or min(split.cdf(among_first), split.sf(among_first - 1)) < _IMPLAUSIBLE:
        raise InputError(
            "The examples seem to be sorted by label, so those that are left after the prior's are no random "
            f"sample, and would give a false bound. {cure}"
        )


def problem_of(
    gram: Gram, labels: np.ndarray, size: int, likelihood: str, jitter: float, shows_progress: bool
) -> Conditioned:
    """The prior reads the first `size` labels and no others. Any sites give a valid one, converged or not."""
    whole = orthant_of(gram.train, labels, likelihood, jitter)
    if not size:
        return Conditioned(whole, gram, np.zeros(len(gram.test_variance)))
    kernel, m = whole.kernel, len(labels) - size
    approximation = ep.expectation_propagation(whole.prefix(size), shows_progress)
    if not np.isfinite(approximation.log_marginal):
        raise NotConverged("EP lost all precision on the prior's examples. Raise the jitter, or use probit.")
    gaussian = approximation.gaussian
    weights = whole.scale[:size] * np.sqrt(gaussian.sites.precision)

    def learnt_at(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the means, and V such that the covariance has lost V' V."""
        means = np.einsum("i,ij->j", weights * gaussian.residual, columns)
        return means, gaussian.inverse_factor.times_columns(columns, weights)

    def later(span: slice) -> slice:
        return slice(size + span.start, size + span.stop)

    train = Symmetric(m)
    means, lost = zip(*(learnt_at(kernel[:size, later(span)]) for span in train.spans), strict=True)
    for i, j, rows, columns in places(m):
        train.tiles[i][j] = _minus_product(kernel[later(rows), later(columns)], lost[i], lost[j])
    train.mirror()

    cross, (test_mean, test_variance) = np.empty((m, gram.cross.shape[1])), np.empty((2, gram.cross.shape[1]))
    for columns in blocks(len(test_mean), COLUMNS_AT_ONCE):
        test_mean[columns], of_tests = learnt_at(gram.cross[:size, columns])
        test_variance[columns] = np.maximum(gram.test_variance[columns] - np.sum(of_tests**2, axis=0), 0)
        for span, of_rows in zip(train.spans, lost, strict=True):
            cross[span, columns] = _minus_product(gram.cross[later(span), columns], of_rows, of_tests)
    try:
        rest = orthant_of(train, labels[size:], likelihood, jitter)
    except Conflict as conflict:
        first, second, why = conflict.args
        raise Conflict(size + first, size + second, why) from None
    learnt = gram._replace(train=train, cross=cross, test_variance=test_variance)
    return Conditioned(rest._replace(centre=rest.scale * np.concatenate(means)), learnt, test_mean)


def _minus_product(values: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return blas.dgemm(-1.0, left, right, 1.0, np.array(values, order="F"), trans_a=True, overwrite_c=True)
