"""Trains a posterior from any prior, with any optax optimiser. Nothing here can make a certificate false."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from pacbayes_jax._base.lazy import imported_on_use as _imported_on_use
from pacbayes_jax.training._learnt_objective import LearntObjective
from pacbayes_jax.training._objectives import Objective, bbb, pb_classic, pb_kl, pb_lambda, pb_quad
from pacbayes_jax.training._step import Metrics, State, posterior
from pacbayes_jax.training._surrogates import bounded_cross_entropy, cross_entropy, soft_error

if _TYPE_CHECKING:
    from pacbayes_jax.training._pure import init, step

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

__getattr__, __dir__ = _imported_on_use(__name__, {"init": "._pure", "step": "._pure"})
