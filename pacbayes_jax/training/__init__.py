"""Trains a posterior from any prior, with any optax optimiser. Nothing here can make a certificate false."""

from pacbayes_jax.training._learnt_objective import LearntObjective
from pacbayes_jax.training._objectives import Objective, bbb, pb_classic, pb_kl, pb_lambda, pb_quad
from pacbayes_jax.training._step import Metrics, State, init, posterior, step
from pacbayes_jax.training._surrogates import bounded_cross_entropy, cross_entropy, soft_error

__all__ = [
    "LearntObjective",
    "Metrics",
    "Objective",
    "State",
    "bbb",
    "bounded_cross_entropy",
    "cross_entropy",
    "init",
    "pb_classic",
    "pb_kl",
    "pb_lambda",
    "pb_quad",
    "posterior",
    "soft_error",
    "step",
]
