"""The inequalities behind a certificate, in float64 and without JAX."""

from pacbayes_jax.bounds._divergence import gaussian_kl, laplace_kl
from pacbayes_jax.bounds._inequalities import (
    Certificate,
    HoldoutBound,
    RiskEstimate,
    holdout_bound,
    kl_inverse,
    occam_bound,
    pac_bayes_bound,
)
from pacbayes_jax.bounds._statement import Statement

__all__ = [
    "Certificate",
    "HoldoutBound",
    "RiskEstimate",
    "Statement",
    "gaussian_kl",
    "holdout_bound",
    "kl_inverse",
    "laplace_kl",
    "occam_bound",
    "pac_bayes_bound",
]
