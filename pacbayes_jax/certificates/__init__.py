"""Distributions over weights, losses, and the Monte Carlo step that makes a certificate of them."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from pacbayes_jax._base.lazy import imported_on_use as _imported_on_use
from pacbayes_jax.certificates._distributions import GAUSSIAN, LAPLACE, Distribution, NoiseFamily
from pacbayes_jax.certificates._losses import Loss, zero_one
from pacbayes_jax.certificates._monte_carlo import certify, estimate_risk
from pacbayes_jax.certificates._network import Network

if _TYPE_CHECKING:
    from pacbayes_jax.certificates._clipped_error import clipped_absolute_error
    from pacbayes_jax.certificates._predictors import sample_outputs

__all__ = [
    "GAUSSIAN",
    "LAPLACE",
    "Distribution",
    "Loss",
    "Network",
    "NoiseFamily",
    "certify",
    "clipped_absolute_error",
    "estimate_risk",
    "sample_outputs",
    "zero_one",
]

_SELDOM_USED = {"clipped_absolute_error": "._clipped_error", "sample_outputs": "._predictors"}
__getattr__, __dir__ = _imported_on_use(__name__, dict.fromkeys(__all__, ".") | _SELDOM_USED)
