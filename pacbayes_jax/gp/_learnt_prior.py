"""A prior that is learnt on the first examples: the Gaussian that EP fits to their posterior."""

import numpy as np
from scipy import stats
from scipy.linalg import blas

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.gp._marginal import ep
from pacbayes_jax.gp._marginal.gaussian import NotConverged, Sites
from pacbayes_jax.gp._marginal.orthant import Conflict, Orthant, orthant_of
from pacbayes_jax.gp._tiles import Symmetric, places

IN_RANDOM_ORDER = (
    "The first examples learnt the prior, so the bound also assumes that the examples' own order is random."
)

_RAREST = 1e-6  # A split of the labels that is rarer than this shows that the order is not random.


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
    for is_member in (labels == each for each in np.unique(labels)):
        members, among_first = np.count_nonzero(is_member), np.count_nonzero(is_member[:size])
        split = stats.hypergeom(len(labels), members, size)
        is_sorted = np.count_nonzero(np.diff(is_member)) == 1 and 2 < members < len(labels) - 2
        if (is_sorted and len(labels) > 20) or min(
            split.cdf(among_first), split.sf(among_first - 1)
        ) < _RAREST:
            raise InputError(
                "The examples seem to be sorted by label, so those that are left after the prior's are no "
                f"random sample, and would give a false bound. {cure}"
            )


def learnt_on(whole: Orthant, size: int, shows_progress: bool) -> tuple[Sites, Orthant]:
    """Returns the sites on the first `size` examples, and the others' problem under the prior that they make.

    The prior reads those labels and no others. Any sites give a valid one, converged or not.
    """
    if not size:
        return Sites(np.empty(0), np.empty(0)), whole
    kernel, m = whole.kernel, len(whole.scale) - size
    gaussian, log_marginal, *_ = ep.expectation_propagation(whole.prefix(size), shows_progress)
    if not np.isfinite(log_marginal):
        raise NotConverged("EP lost all precision on the prior's examples. Raise the jitter, or use probit.")
    if not m:
        return gaussian.sites, whole.prefix(0)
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
    del lost
    try:
        rest = orthant_of(train, np.sign(whole.scale[size:]), *whole.noise)
    except Conflict as conflict:
        first, second, why = conflict.args
        raise Conflict(size + first, size + second, why) from None
    return gaussian.sites, rest._replace(centre=rest.scale * np.concatenate(means))


def _minus_product(values: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return blas.dgemm(-1.0, left, right, 1.0, np.array(values, order="F"), trans_a=True, overwrite_c=True)
