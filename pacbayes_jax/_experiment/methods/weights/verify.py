"""Checks a trained run: its data, splits, prior, KL, arithmetic and Monte Carlo limit."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._experiment import datasets
from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.methods.audit import Audit, Refuted
from pacbayes_jax._experiment.methods.interface import Record, with_notes
from pacbayes_jax._experiment.methods.weights import fresh_draws, parts, protocol, results
from pacbayes_jax._experiment.methods.weights.fitted import code_match
from pacbayes_jax._experiment.methods.weights.inputs import (
    Inputs,
    bound_size,
    cautions_of,
    groups_of,
    load_inputs,
)
from pacbayes_jax._experiment.methods.weights.network_checks import (
    COARSE,
    OTHER_PROCESSOR,
    check_holdout,
    check_network,
    typical_size,
)
from pacbayes_jax._experiment.store.stored import StoredRun, weights_are_intact
from pacbayes_jax.bounds._inequalities import Certificate, RiskEstimate, after_search
from pacbayes_jax.certificates import Distribution, estimate_risk, zero_one
from pacbayes_jax.certificates._distributions import FAMILIES, Weights
from pacbayes_jax.certificates._monte_carlo import term_size, terms_drawn
from pacbayes_jax.certificates._network import outputs_of
from pacbayes_jax.models import _behaviour
from pacbayes_jax.models._initialisers import DRAWINGS
from pacbayes_jax.models._users import example_like

# What a DataFrame knows and its file may not, and what only guides `predict`.
_UNCOMPARED = {"names", "labels_are_text", "separator", "unknown"}


def check(run: StoredRun, audit: Audit) -> None:
    config, result = run.config(), run.result
    if not (result["certificate"] or result["holdout"]):
        raise InputError(
            f"The run in {run.folder.path} states no certificate, so there is nothing to verify."
        )
    dataset, arrays = datasets.dataset_of_run(config, result), run.folder.read_weights()
    audit.require(
        dataset.fingerprint() == result["data"]["fingerprint"], "The data are not those of the run."
    )
    audit.passed.append("The data have the run's fingerprint.")
    audit.require(
        weights_are_intact(result, arrays), "weights.npz has changed since result.json was written."
    )
    inputs = load_inputs(config, dataset, result, audit)
    _check_splits(config, result, audit, inputs, arrays)
    cautions = cautions_of(config, inputs, vouches_for_weights=run.supplied.get("model.pretrained", False))

    network, family = inputs.network, parts.family_for(config)
    posterior, prior = (results.distribution(arrays, which, family) for which in ("posterior", "prior"))
    spread = protocol.prior_around(prior.loc, config, network).scale
    random = {name: network.template[name] for name in spread if result["certificate"] or prior.scale}
    for weights in (posterior, prior):
        audit.require(
            (_layout(weights.loc), _layout(weights.scale)) == (_layout(network.template), _layout(random)),
            f"The arrays of weights.npz are not those of the model {config['model.name']}.",
        )
    centre: Weights = {}
    if result["certificate"]:
        audit.require(
            all(np.all(prior.scale[name] == scale) for name, scale in spread.items()),
            "The prior's scale is not prior.scale.",
        )
        centre = _check_certificate(config, result, audit, inputs, posterior, prior)
    if result["holdout"]:
        check_holdout(config, result["holdout"], audit, inputs, prior)
    if result.get("network"):
        check_network(config, result, audit, inputs, arrays, (posterior, prior), centre)
    audit.require(
        code_match(config, result, network, posterior) is not _behaviour.Match.DIFFERENT,
        "The model or noise that you named gives other outputs than the one that was certified.",
    )

    result.update(
        with_notes(result, cautions.notes),
        assumptions=list(dict.fromkeys([*result["assumptions"], *cautions.assumptions])),
    )
    unchecked = {
        "that the arrays which do not follow from the seed never saw these examples": not config[
            "model.pretrained"
        ]
        and _behaviour.unseeded(network),
        "how the prior was learnt: that it saw no bound example": config["prior.fraction"] > 0,
        "that the pretrained weights never saw these examples": config["model.pretrained"],
        "that the user's noise family has the KL that it claims": config["noise"] not in FAMILIES,
    }
    audit.cannot_check(*(claim for claim, applies in unchecked.items() if applies))


def _check_splits(
    config: Fields, result: Record, audit: Audit, inputs: Inputs, arrays: results.Arrays
) -> None:
    splits, own, others = inputs.splits, arrays["bound_indices"], arrays["prior_indices"]
    audit.require(
        len(np.union1d(own, others)) == len(own) + len(others), "The splits overlap or repeat a row."
    )
    audit.require(
        np.array_equal(own, splits.bound_indices) and np.array_equal(others, splits.prior_indices),
        "The splits are not those that data.seed gives.",
    )
    audit.passed.append(f"The {len(own):,} bound examples are those of the seed, and none is the prior's.")
    groups = datasets.describe_groups(config, inputs.dataset, splits)
    audit.require_equal(result["data"].get("groups"), groups, "data.groups")
    if groups:
        audit.passed.append(f"They make {bound_size(splits):,} whole groups, and n counts those.")
    audit.require(
        _are_close(results.group(arrays, "fixed/preprocessing/"), splits.preprocessing),
        "The stored preprocessing is not that of the prior's rows.",
    )
    described = datasets.describe_inputs(inputs.dataset, splits, inputs.classes)
    # The encoder has checks of its own, and another device rounds its features differently.
    skipped = _UNCOMPARED | ({"encoder", "largest"} if splits.encoder else set())
    audit.require(splits.encoder or "encoder" not in result.get("inputs", {}), "The config has no encoder.")
    for name in result.get("inputs", {}).keys() & described.keys() - skipped:
        audit.require_equal(result["inputs"][name], described[name], f"inputs.{name}")


def _check_certificate(
    config: Fields, result: Record, audit: Audit, inputs: Inputs, posterior: Distribution, prior: Distribution
) -> Weights:
    """Returns the centre that the seed gives, if the prior is data-free."""
    stated, network, (x, y) = result["certificate"], inputs.network, inputs.splits.bound_set
    n, centre = bound_size(inputs.splits), Weights()
    # The first folders drew a user's network for whole batches, whatever its layers.
    is_by_batch = stated["mc_method"] == "bernstein"
    as_drawn = (
        dataclasses.replace(network, kernels=()) if is_by_batch else protocol.as_certified(config, network)
    )
    expected = {name: config[f"certificate.{name}"] for name in ("delta", "delta_mc", "num_priors")} | {
        "num_candidates": max(stated["num_candidates"], config["certificate.num_candidates"]),
        "kl": posterior.kl(prior),
        "n": n,
        "mc_method": "kl" if term_size(as_drawn, prior.family) == 1 else "bernstein",
        "mc_terms": terms_drawn(as_drawn, prior.family, config["certificate.mc_terms"], n),
    }
    audit.require_equal(stated, expected, "certificate")
    audit.require_equal(stated, _redone(stated), "certificate")
    audit.passed.append(f"The KL is {stated['kl']:,.1f} nats, and the arithmetic gives the stated bound.")

    if config["prior.fraction"] == 0 and not config["model.pretrained"]:
        centre = _regenerated_centre(config, result, inputs, prior)
        audit.require(centre, "The data-free prior is not the one that the seed gives.")
        # Close is not enough under a tiny scale, so the bound must also hold against the regenerated prior.
        posterior = dataclasses.replace(
            posterior, loc=centre | {name: posterior.loc[name] for name in posterior.scale}
        )
        kl = posterior.kl(dataclasses.replace(prior, loc=centre))
        audit.require(
            _redone(stated | {"kl": kl})["bound"] <= stated["bound"] * (1 + OTHER_PROCESSOR),
            f"Against the prior that the seed gives, the KL is {kl:,.1f} nats.",
        )
        audit.passed.append("The data-free prior is the one that the seed gives.")

    def check_draws(leeway: float) -> None:
        def loss(logits: jax.Array, labels: jax.Array) -> jax.Array:
            return zero_one(logits + leeway * jax.nn.one_hot(labels, logits.shape[1]), labels)

        def estimate(key: jax.Array, terms: int) -> RiskEstimate:
            options = {
                "groups": groups_of(inputs.splits, "bound_set"),
                "loss": loss if leeway else zero_one,
                "terms": terms,
                "progress": config["runtime.progress"],
            }
            return estimate_risk(key, network, posterior, x, y, **options)

        first_terms = max(terms_drawn(network, prior.family, 0, n), stated["mc_terms"])
        fresh_draws.check(Certificate(**stated), estimate, first_terms, audit)

    try:
        check_draws(0.0)
    except Refuted:
        if (rounding := _behaviour.rounding_of(network)) <= OTHER_PROCESSOR:
            raise
        check_draws(rounding * typical_size(outputs_of(network, posterior.loc, x)))
        audit.cannot_check(COARSE)
    return centre


def _regenerated_centre(config: Fields, result: Record, inputs: Inputs, prior: Distribution) -> Weights:
    """Returns the seed's initial weights if they are close to the stored ones, and otherwise nothing."""
    example, names = example_like(inputs.splits.bound_set.x), datasets.class_names(inputs.dataset)
    # The statement names these as an assumption, and another copy of the model may hold other values.
    assumed = {name: prior.loc[name] for name in _behaviour.unseeded(inputs.network) if name in prior.loc}
    for drawing in DRAWINGS:
        network, _ = parts.network_for(config, example, names, result, drawing)
        centre = protocol.initial_weights(config, network) | assumed
        for name, _ in network.types:  # Another processor may round a narrow float one step apart.
            if np.allclose(centre[name], prior.loc[name], rtol=_behaviour.rounding_of(network), atol=0):
                centre[name] = centre[name] if name in prior.scale else prior.loc[name]
        if _are_close(prior.loc, centre):
            return centre
    return {}


def _redone(stated: Mapping[str, Any]) -> Any:
    counts = {name: stated[name] for name in ("num_priors", "num_candidates")}
    return dataclasses.asdict(after_search(Certificate(**stated), **counts))


def _layout(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name: (array.shape, array.dtype) for name, array in arrays.items()}


def _are_close(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    def is_close(left: np.ndarray, right: np.ndarray) -> bool:
        if left.dtype.kind != "f" or left.shape != right.shape:
            return np.array_equal(left, right)
        return np.allclose(left, right, rtol=OTHER_PROCESSOR, atol=1e-7)

    return ours.keys() == theirs.keys() and all(is_close(ours[name], theirs[name]) for name in ours)
