"""The inequalities behind a certificate, in float64 and without JAX."""

from pacbayes_jax.bounds._binary_kl import kl_inverse

__all__ = ["kl_inverse"]
