"""The Kronecker posterior, a user's own, and learnt prior scales, as parts of a run."""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from pacbayes_jax._base import user_code
from pacbayes_jax._base.errors import InputError
from pacbayes_jax.certificates import Distribution
from pacbayes_jax.certificates._own_posterior import frozen
from pacbayes_jax.training._general import GeneralLearner, OwnForm
from pacbayes_jax.training._kronecker import Kronecker

if TYPE_CHECKING:
    from pacbayes_jax._methods.pac_bayes.protocol import NetworkProblem

_HEAD_START = 0.1  # In nats for each bound example.


def check_form(problem: "NetworkProblem", prior: Distribution) -> None:
    method = problem.method
    if method.is_plain or method.moves_prior:
        raise InputError(
            f"The objective {method.objective} has no certified posterior, so it takes no posterior.form, "
            "prior.learn_scales or train.loss=smoothed_error. Remove them."
        )
    if method.posterior.form == "kronecker" and method.noise != "gaussian":
        raise InputError(
            "posterior.form=kronecker needs gaussian noise, since no other prior looks the same in every "
            "basis. Use posterior.form=diagonal."
        )
    general_learner(problem, prior)


def general_learner(problem: "NetworkProblem", prior: Distribution) -> GeneralLearner:
    method, given = problem.method, problem.method.posterior.form
    form: Kronecker | OwnForm = Kronecker(rotates=given == "kronecker")
    if user_code.is_users(given):
        form = OwnForm(frozen(user_code.load(given), prior))
    smooths_error = method.train.loss in ("smoothed_error", "gibbs_error")
    starts_untrained = method.objective == "pb_kl" and not method.has_unseen_network
    return GeneralLearner(
        form, method.prior.learn_scales, smooths_error, _HEAD_START * problem.n * starts_untrained
    )


def own_posterior(given: Any, parameters: list[np.ndarray], prior: Distribution) -> Distribution:
    """Makes a stored run's posterior again. In training, each of the prior's scales was one number."""
    prior = dataclasses.replace(prior, scale={name: each.flat[0] for name, each in prior.scale.items()})
    form = frozen(user_code.load(given), prior)
    expected, structure = jax.tree.flatten(form.init.output)
    if [each.shape for each in expected] != [each.shape for each in parameters]:
        raise InputError(
            f"The run's parameters are not those of {user_code.name_of(given)}. Name the run's posterior."
        )
    return form.member(jax.tree.unflatten(structure, parameters), prior)
