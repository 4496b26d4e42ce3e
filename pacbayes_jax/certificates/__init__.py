"""Distributions over weights, losses, and the Monte Carlo step that makes a certificate of them."""

from pacbayes_jax.certificates._distributions import GAUSSIAN, LAPLACE, Distribution, NoiseFamily
from pacbayes_jax.certificates._losses import Loss, clipped_absolute_error, zero_one
from pacbayes_jax.certificates._monte_carlo import certify, estimate_risk
from pacbayes_jax.certificates._network import Network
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
