"""The inequalities behind a certificate, in float64 and without JAX."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from pacbayes_jax._base.lazy import imported_on_use as _imported_on_use
from pacbayes_jax.bounds._divergence import gaussian_kl, laplace_kl
from pacbayes_jax.bounds._inequalities import (
    Certificate,
    HoldoutBound,
    RiskEstimate,
    holdout_bound,
    kl_inverse,
    pac_bayes_bound,
)
from pacbayes_jax.bounds._statement import Statement

if _TYPE_CHECKING:
    from pacbayes_jax.bounds._alternatives import catoni_bound, occam_bound, split_kl_bound, tandem_bound
    from pacbayes_jax.bounds._betting import betting_limit

__all__ = [
    "Certificate",
    "HoldoutBound",
    "RiskEstimate",
    "Statement",
    "betting_limit",
    "catoni_bound",
    "gaussian_kl",
    "holdout_bound",
    "kl_inverse",
    "laplace_kl",
    "occam_bound",
    "pac_bayes_bound",
    "split_kl_bound",
    "tandem_bound",
]

# Most runs use none of these.
_ALTERNATIVES = dict.fromkeys(
    ("catoni_bound", "occam_bound", "split_kl_bound", "tandem_bound"), "._alternatives"
)
_ALTERNATIVES["betting_limit"] = "._betting"
__getattr__, __dir__ = _imported_on_use(__name__, dict.fromkeys(__all__, ".") | _ALTERNATIVES)
