"""Checks a trained run: its data, splits, prior, KL, arithmetic and Monte Carlo limit."""

import dataclasses
import functools
import secrets
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from pacbayes_jax._errors import InputError
from pacbayes_jax._experiment import datasets, evaluation, parts, stages, stored
from pacbayes_jax._experiment.verify.audit import Audit
from pacbayes_jax._nets import monte_carlo
from pacbayes_jax._nets.families import FAMILIES
from pacbayes_jax._nets.network import Examples, Network
from pacbayes_jax._progress import progress_bar
from pacbayes_jax.bounds import _certificate
from pacbayes_jax.bounds._divergence import Distribution, total_kl

FALSE_ALARM = 1e-6  # The chance that fresh draws refute an honest run.

_OTHER_PROCESSOR = 1e-5  # How far rounding may move a regenerated weight, a bound or a logit, relatively.


def check(run: stored.StoredRun, audit: Audit) -> None:
    config, result = run.config, run.result
    if not (result["certificate"] or result["holdout"]):
        raise InputError(f"The run in {run.path} states no certificate, so there is nothing to verify.")
    if config.data.name == "arrays" and not config.data.path:
        raise InputError(
            "This run was fitted on arrays. Save them with numpy.savez(FILE, x=x, y=y), and add "
            "--config.data.path=FILE."
        )
    dataset, arrays = datasets.load_dataset(config), run.arrays()
    audit.require(
        dataset.fingerprint() == result["data"]["fingerprint"], "The data are not those of the run."
    )
    audit.passed.append("The data have the run's fingerprint.")
    audit.require(
        result.get("weights_fingerprint") in (None, stored.arrays_fingerprint(arrays)),
        "weights.npz has changed since result.json was written.",
    )

    splits = datasets.split_by(config, dataset, config.prior.fraction)
    own, others = arrays["bound_indices"], arrays["prior_indices"]
    audit.require(
        len(np.union1d(own, others)) == len(own) + len(others), "The splits overlap or repeat a row."
    )
    audit.require(
        np.array_equal(own, splits.bound_indices) and np.array_equal(others, splits.prior_indices),
        "The splits are not those that data.seed gives.",
    )
    audit.passed.append(f"The {len(own):,} bound examples are those of the seed, and none is the prior's.")
    audit.require(
        _are_close(stored.group(arrays, "fixed/preprocessing/"), splits.preprocessing),
        "The stored preprocessing is not that of the prior's rows.",
    )
    if "inputs" in result:
        audit.require_equal(result["inputs"], datasets.describe_inputs(dataset, splits), "inputs")

    example, names = parts.example_like(splits.bound.x), datasets.class_names(dataset)
    network = parts.network_for(config, example, names, result.get("initialisation", "own"))
    posterior, prior = stored.distribution(arrays, "posterior"), stored.distribution(arrays, "prior")
    template = jax.eval_shape(network.init, jax.random.key(0))
    spread = evaluation.prior_around(template, config, network).scale
    for weights in (posterior, prior):
        audit.require(
            _layout(weights.loc) == _layout(template)
            and _layout(weights.scale) == _layout(spread if result["certificate"] or weights.scale else {}),
            f"The arrays of weights.npz are not those of the model {config.model.name}.",
        )
    bound = stages.on_device(splits.bound)
    if result["certificate"]:
        _check_certificate(run, audit, network, posterior, prior, bound)
    if result["holdout"]:
        _check_holdout(run, audit, network, prior, bound)
    if config.prior.fraction > 0:
        audit.cannot_check("how the prior was learnt: that it saw no bound example")
    if config.model.pretrained:
        audit.cannot_check("that the pretrained weights never saw these examples")
    if config.noise not in FAMILIES:
        audit.cannot_check("that the user's noise family has the KL that it claims")


def _check_certificate(
    run: stored.StoredRun,
    audit: Audit,
    network: Network,
    posterior: Distribution,
    prior: Distribution,
    bound: Examples,
) -> None:
    config, stated, family = run.config, run.result["certificate"], parts.family_named(run.config.noise)
    spread = evaluation.prior_around(dict(prior.loc), config, network).scale
    audit.require(
        all(np.array_equal(prior.scale[name], scale) for name, scale in spread.items()),
        "The prior's scale is not prior.scale.",
    )
    levels = {name: config.certificate[name] for name in ("delta", "delta_mc", "num_priors")}
    method = "kl" if monte_carlo.term_size(network, family) == 1 else "bernstein"
    measured = {"kl": total_kl(family.exact_kl, posterior, prior), "n": len(bound.y), "mc_method": method}
    audit.require_equal(stated, levels | measured, "certificate")
    audit.require_equal(stated, _redone(stated), "certificate")
    audit.passed.append(f"The KL is {stated['kl']:,.1f} nats, and the arithmetic gives the stated bound.")

    if config.prior.fraction == 0 and not config.model.pretrained:
        centre = jax.device_get(stages.initial_weights(config, network))
        audit.require(
            _are_close(prior.loc, centre), "The data-free prior is not the one that the seed gives."
        )
        # Close is not enough under a tiny scale, so the bound must also hold against the regenerated prior.
        posterior = posterior._replace(loc=centre | {name: posterior.loc[name] for name in posterior.scale})
        kl = total_kl(family.exact_kl, posterior, evaluation.prior_around(centre, config, network))
        audit.require(
            _redone(stated | {"kl": kl})["bound"] <= stated["bound"] * (1 + _OTHER_PROCESSOR),
            f"Against the prior that the seed gives, the KL is {kl:,.1f} nats.",
        )
        audit.passed.append("The data-free prior is the one that the seed gives.")

    key = jax.random.wrap_key_data(
        jax.numpy.array([secrets.randbits(32) for _ in "ab"], np.uint32), impl="threefry2x32"
    )
    tally = monte_carlo.tally_errors(
        key,
        network,
        family,
        jax.device_put(posterior),
        bound,
        monte_carlo.default_terms(network, family),
        functools.partial(progress_bar, label="fresh draws", shown=config.runtime.progress),
    )
    lower, upper = _certificate.lower_limit(tally, FALSE_ALARM), stated["empirical_risk_upper"]
    found = f"{tally.terms:,} fresh draws err on {tally.mean:.4f} of the bound examples"
    audit.require(lower <= upper, f"{found}, which refutes the stated limit of {upper:.4f}.")
    audit.passed.append(f"{found}, in keeping with the stated limit of {upper:.4f}.")


def _redone(stated: Mapping[str, Any]) -> Any:
    certificate = _certificate.Certificate(**stated)
    return dataclasses.asdict(
        _certificate.after_search(
            certificate, num_priors=certificate.num_priors, num_candidates=certificate.num_candidates
        )
    )


def _check_holdout(
    run: stored.StoredRun, audit: Audit, network: Network, prior: Distribution, bound: Examples
) -> None:
    stated, settings = run.result["holdout"], run.config.certificate
    audit.require(run.config.prior.fraction > 0, "A hold-out bound is stated, but no examples were held out.")
    logits = monte_carlo.logits_of(network, prior.loc, bound)
    nudge = (
        _OTHER_PROCESSOR
        * np.abs(logits).max(axis=1, keepdims=True)
        * np.eye(logits.shape[1], dtype="f4")[bound.y]
    )
    fewest, most = (monte_carlo.count_errors(logits + sign * nudge, bound.y) for sign in (1, -1))
    audit.require(
        fewest <= stated["errors"] <= most, f"The hold-out errors are {fewest:,}, not {stated['errors']}."
    )
    expected = _certificate.holdout_bound(
        stated["errors"],
        len(bound.y),
        delta=settings.delta + settings.delta_mc,
        num_priors=settings.num_priors,
    )
    audit.require_equal(stated, dataclasses.asdict(expected), "holdout")
    audit.passed.append(
        f"The hold-out bound follows from its {stated['errors']:,} errors, which were counted again."
    )


def _layout(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name: (array.shape, array.dtype) for name, array in arrays.items()}


def _are_close(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    def is_close(left: np.ndarray, right: np.ndarray) -> bool:
        if left.dtype.kind != "f" or left.shape != right.shape:
            return np.array_equal(left, right)
        return np.allclose(left, right, rtol=_OTHER_PROCESSOR, atol=1e-7)

    return ours.keys() == theirs.keys() and all(is_close(ours[name], theirs[name]) for name in ours)
