"""Checks a trained run: its prior, its KL, the arithmetic and the Monte Carlo limit."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from pacbayes_jax._base.user_code import is_users, name_of
from pacbayes_jax._methods.audit import OTHER_PROCESSOR, Refuted, are_close
from pacbayes_jax._methods.interface import Arrays
from pacbayes_jax._methods.pac_bayes import fresh_draws, protocol
from pacbayes_jax._methods.pac_bayes.evidence import NetworkEvidence, in_units
from pacbayes_jax._methods.pac_bayes.measuring import learnt_scales
from pacbayes_jax._methods.pac_bayes.network_checks import COARSE, check_holdout, check_network
from pacbayes_jax._methods.pac_bayes.network_rates import recheck_rates
from pacbayes_jax._methods.pac_bayes.networks import code_match, family_for, network_for
from pacbayes_jax._methods.pac_bayes.protocol import NetworkProblem
from pacbayes_jax._methods.pac_bayes.weights import distribution
from pacbayes_jax._methods.task import sizes_of
from pacbayes_jax.bounds._inequalities import Certificate, RiskEstimate, after_search
from pacbayes_jax.certificates import Distribution, estimate_risk, zero_one
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.certificates._monte_carlo import BATCH_TERMS, term_size, terms_drawn
from pacbayes_jax.certificates._network import outputs_of
from pacbayes_jax.certificates._own_posterior import Member
from pacbayes_jax.models._comparison import Match
from pacbayes_jax.models._initialisers import DRAWINGS
from pacbayes_jax.models._unseeded import unseeded
from pacbayes_jax.training._scale_grid import FACTORS


def checked(problem: NetworkProblem, arrays: Arrays) -> NetworkEvidence:
    """Returns the stated evidence, once every part of it has been confirmed."""
    method, network, audit, finished = problem.method, problem.network, problem.audit, problem.finished
    stated = finished and finished.evidence
    assert finished and isinstance(stated, NetworkEvidence)
    posterior, prior = (
        distribution(arrays, which, family_for(method.noise), method.posterior.form)
        for which in ("posterior", "prior")
    )
    spread = protocol.prior_around(prior.loc, problem).scale
    random = {name: network.template[name] for name in spread if stated.certificate or prior.scale}
    for weights in (posterior, prior):
        audit.require(
            (_layout(weights.loc), _layout(weights.scale)) == (_layout(network.template), _layout(random)),
            f"The arrays of weights.npz are not those of the model {name_of(method.model.name)}.",
        )
    centre: Weights = {}
    if stated.certificate:
        _check_scales(problem, stated, prior, spread)
        certificate = in_units(stated.certificate, 1 / problem.sample.measure.scale)
        centre, drawn_from = _check_arithmetic(problem, certificate, posterior, prior)
        _check_draws(problem, certificate, drawn_from)
    if stated.holdout:
        check_holdout(problem, stated.holdout, prior)
    if stated.network:
        check_network(problem, stated, arrays, (posterior, prior), centre)
    if stated.rates or problem.asks_rates:
        audit.require(stated.network, "Rates are stated, but no fixed network.")
        recheck_rates(problem, stated.rates, arrays)
    audit.require(
        code_match(finished, network, posterior) is not Match.DIFFERENT,
        "The model or noise that you named gives other outputs than the one that was certified.",
    )
    is_assumed = not method.model.pretrained and unseeded(network)
    unchecked = {
        "that the arrays which do not follow from the seed never saw these examples": is_assumed,
        "how the prior was learnt: that it saw no bound example": method.prior.fraction > 0,
        "that the pretrained weights never saw these examples": method.model.pretrained,
        "that the user's noise family has the KL that it claims": is_users(method.noise),
        "that the user's posterior has the KL that it claims": is_users(method.posterior.form),
    }
    audit.cannot_check(*(claim for claim, applies in unchecked.items() if applies))
    return stated


def _check_scales(
    problem: NetworkProblem, stated: NetworkEvidence, prior: Distribution, given: Weights
) -> None:
    audit, is_learnt = problem.audit, problem.method.prior.learn_scales
    for name, scale in given.items():
        offered, used = scale * FACTORS if is_learnt else [scale], np.unique(prior.scale[name])
        audit.require(
            len(used) == 1 and used[0] in offered and not prior.basis,
            f"The prior's scale is not {'on the grid around ' if is_learnt else ''}prior.scale.",
        )
    audit.require_equal(stated.prior_scales, learnt_scales(problem, prior), "prior_scales")
    if is_learnt:
        audit.passed.append("Each learnt prior scale is on the grid that the bound pays for.")


def _check_arithmetic(
    problem: NetworkProblem, stated: Certificate, posterior: Distribution, prior: Distribution
) -> tuple[Weights, Distribution]:
    """Returns the centre that the seed gives, if the prior is data-free, and the posterior around that."""
    method, levels, audit = problem.method, problem.settings.certificate, problem.audit
    # Any network may be drawn for whole batches, whatever its layers.
    as_drawn, asked = problem.as_certified, levels.mc_terms
    if stated.mc_method == "bernstein":
        as_drawn = dataclasses.replace(problem.network, kernels=())
        asked = asked or (BATCH_TERMS if stated.mc_limits < 3 else 0)  # Earlier runs took these at any size.
    expected = {
        "delta": levels.delta,
        "delta_mc": levels.delta_mc,
        "num_priors": levels.num_priors * problem.scale_choices,
        "scale_choices": problem.scale_choices,
        "num_candidates": max(stated.num_candidates, levels.num_candidates),
        "kl": posterior.kl(prior),
        "n": problem.n,
        "mc_method": "kl" if term_size(as_drawn, posterior) == 1 else "bernstein",
        "mc_terms": terms_drawn(as_drawn, posterior, asked, problem.n),
    }
    audit.require_equal(stated, expected, "certificate")
    audit.require_equal(stated, _redone(stated), "certificate")
    audit.passed.append(f"The KL is {stated.kl:,.1f} nats, and the arithmetic gives the stated bound.")
    if method.prior.fraction > 0 or method.model.pretrained:
        return {}, posterior

    centre = _regenerated_centre(problem, prior)
    audit.require(centre, "The data-free prior is not the one that the seed gives.")
    # Close is not enough under a tiny scale, so the bound must also hold against the regenerated prior.
    if isinstance(posterior, Member):
        posterior = posterior.form.member(
            posterior.parameters, dataclasses.replace(posterior.prior, loc=centre)
        )
    posterior = dataclasses.replace(
        posterior, loc=centre | {name: posterior.loc[name] for name in posterior.scale}
    )
    kl = posterior.kl(dataclasses.replace(prior, loc=centre))
    audit.require(
        _redone(dataclasses.replace(stated, kl=kl)).bound <= stated.bound * (1 + OTHER_PROCESSOR),
        f"Against the prior that the seed gives, the KL is {kl:,.1f} nats.",
    )
    audit.passed.append("The data-free prior is the one that the seed gives.")
    return centre, posterior


def _check_draws(problem: NetworkProblem, stated: Certificate, posterior: Distribution) -> None:
    network, (x, y), progress = problem.network, problem.bound_set, problem.settings.runtime.progress

    def check(loss: Any) -> None:
        def estimate(key: jax.Array, terms: int) -> RiskEstimate:
            groups = problem.splits.bound_groups
            return estimate_risk(
                key, network, posterior, x, y, groups=groups, loss=loss, terms=terms, progress=progress
            )

        first_terms = max(terms_drawn(network, posterior, 0, problem.n), stated.mc_terms)
        fresh_draws.check(stated, estimate, first_terms, problem.sample.measure, problem.audit)

    try:
        check(problem.task.loss)
    except Refuted:
        rounding = network.rounding
        if rounding <= OTHER_PROCESSOR or not problem.sample.measure.has_classes:
            raise
        leeway = rounding * float(np.nanmin(sizes_of(outputs_of(network, posterior.loc, x))))
        check(
            lambda logits, labels: zero_one(logits + leeway * jax.nn.one_hot(labels, logits.shape[1]), labels)
        )
        problem.audit.cannot_check(COARSE)


def _regenerated_centre(problem: NetworkProblem, prior: Distribution) -> Weights:
    """Returns the seed's initial weights if they are close to the stored ones, and otherwise nothing."""
    assert problem.sample.inputs
    # The statement names these as an assumption, and another copy of the model may hold other values.
    assumed = {name: prior.loc[name] for name in unseeded(problem.network) if name in prior.loc}
    for drawing in DRAWINGS:
        network, _ = network_for(problem.method.model, problem.sample.inputs, problem.finished, drawing)
        centre = protocol.initial_weights(dataclasses.replace(problem, network=network)) | assumed
        for name, _ in network.types:  # Another processor may round a narrow float one step apart.
            if np.allclose(centre[name], prior.loc[name], rtol=network.rounding, atol=0):
                centre[name] = centre[name] if name in prior.scale else prior.loc[name]
        if are_close(prior.loc, centre):
            return centre
    return {}


def _redone(stated: Certificate) -> Certificate:
    return after_search(stated, num_priors=stated.num_priors, num_candidates=stated.num_candidates)


def _layout(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name: (array.shape, array.dtype) for name, array in arrays.items()}
