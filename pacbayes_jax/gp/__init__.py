"""The function-space bound: a Gaussian process's marginal likelihood bounds its posterior's error."""

from pacbayes_jax.bounds._realizable import realizable_bound
from pacbayes_jax.gp._certificate import KernelCertificate
from pacbayes_jax.gp._certify import certify
from pacbayes_jax.gp._kernels.stax import load_stax
from pacbayes_jax.gp._marginal.methods import LogMarginal, log_marginal_likelihood

__all__ = [
    "KernelCertificate",
    "LogMarginal",
    "certify",
    "load_stax",
    "log_marginal_likelihood",
    "realizable_bound",
]
