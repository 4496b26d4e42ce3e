"""Checks a trained run: its data, splits, prior, KL, arithmetic and Monte Carlo limit."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from pacbayes_jax._errors import InputError
from pacbayes_jax._experiment import cautions, datasets, evaluation, parts, stages, stored
from pacbayes_jax._experiment.inputs import Inputs, inputs_of
from pacbayes_jax._experiment.verify import fresh_draws
from pacbayes_jax._experiment.verify.audit import Audit, Refuted
from pacbayes_jax._nets import monte_carlo
from pacbayes_jax._nets.behaviour import Match
from pacbayes_jax._nets.families import FAMILIES
from pacbayes_jax._nets.initialisers import DRAWINGS
from pacbayes_jax._nets.network import Examples, Network, Weights, scale_factors
from pacbayes_jax._progress import progress_bar
from pacbayes_jax.bounds import _certificate
from pacbayes_jax.bounds._divergence import Distribution, total_kl

_OTHER_PROCESSOR = 1e-5  # How far rounding may move a regenerated weight or a bound, relatively.
_COARSE = (
    "the examples near a tie: the model computes in fewer than 32 bits, and each device rounds in its own way"
)


def check(run: stored.StoredRun, audit: Audit) -> None:
    """Also gives the run's result any assumption or note that it should have had."""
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
        stored.weights_are_intact(result, arrays),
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

    example, names = parts.example_like(splits.bound.x), datasets.class_names(dataset)
    inputs = inputs_of(dataset, splits, *parts.network_for(config, example, names, result))
    network, described = inputs.network, datasets.describe_inputs(dataset, splits, inputs.classes)
    for name in (result.get("inputs", {}).keys() & described.keys()) - {"names"}:  # Saved arrays have none.
        audit.require_equal(result["inputs"][name], described[name], f"inputs.{name}")

    posterior, prior = stored.distribution(arrays, "posterior"), stored.distribution(arrays, "prior")
    template = jax.eval_shape(network.init, jax.random.key(0))
    spread = {name: template[name] for name in scale_factors(config.prior.scale_factors, network.trainable)}
    for weights in (posterior, prior):
        audit.require(
            _layout(weights.loc) == _layout(template)
            and _layout(weights.scale) == _layout(spread if result["certificate"] or weights.scale else {}),
            f"The arrays of weights.npz are not those of the model {config.model.name}.",
        )
    result["assumptions"] = list(
        dict.fromkeys([*result["assumptions"], *cautions.assumptions(config, inputs)])
    )
    result["data"]["notes"] = list(dict.fromkeys([*result["data"]["notes"], *cautions.notes(config, inputs)]))
    bound = stages.on_device(inputs.splits.bound)
    if result["certificate"]:
        _check_certificate(run, audit, inputs, posterior, prior, bound)
    if result["holdout"]:
        _check_holdout(run, audit, network, prior, bound)
    audit.require(
        run.code_match(network, parts.family_named(config.noise), posterior) is not Match.DIFFERENT,
        "The model or noise that you named gives other outputs than the one that was certified.",
    )
    if cautions.unseeded(network, config):
        audit.cannot_check("that the arrays which do not follow from the seed never saw these examples")
    if config.prior.fraction > 0:
        audit.cannot_check("how the prior was learnt: that it saw no bound example")
    if config.model.pretrained:
        audit.cannot_check("that the pretrained weights never saw these examples")
    if config.noise not in FAMILIES:
        audit.cannot_check("that the user's noise family has the KL that it claims")


def _check_certificate(
    run: stored.StoredRun,
    audit: Audit,
    inputs: Inputs,
    posterior: Distribution,
    prior: Distribution,
    bound: Examples,
) -> None:
    config, stated, family = run.config, run.result["certificate"], parts.family_named(run.config.noise)
    network = inputs.network
    spread = evaluation.prior_around(dict(prior.loc), config, network).scale
    audit.require(
        all(np.array_equal(prior.scale[name], scale) for name, scale in spread.items()),
        "The prior's scale is not prior.scale.",
    )
    levels = {name: config.certificate[name] for name in ("delta", "delta_mc", "num_priors")}
    size, default = monte_carlo.term_size(network, family), monte_carlo.default_terms(network, family)
    measured = {
        "kl": total_kl(family.exact_kl, posterior, prior),
        "n": len(bound.y),
        "mc_method": "kl" if size == 1 else "bernstein",
        "mc_terms": monte_carlo.terms_drawn(config.certificate.mc_terms or default, size, len(bound.y)),
    }
    audit.require_equal(stated, levels | measured, "certificate")
    audit.require_equal(stated, _redone(stated), "certificate")
    audit.passed.append(f"The KL is {stated['kl']:,.1f} nats, and the arithmetic gives the stated bound.")

    if config.prior.fraction == 0 and not config.model.pretrained:
        centre = _regenerated_centre(run, inputs, prior)
        audit.require(centre, "The data-free prior is not the one that the seed gives.")
        # Close is not enough under a tiny scale, so the bound must also hold against the regenerated prior.
        posterior = posterior._replace(loc=centre | {name: posterior.loc[name] for name in posterior.scale})
        kl = total_kl(family.exact_kl, posterior, evaluation.prior_around(centre, config, network))
        audit.require(
            _redone(stated | {"kl": kl})["bound"] <= stated["bound"] * (1 + _OTHER_PROCESSOR),
            f"Against the prior that the seed gives, the KL is {kl:,.1f} nats.",
        )
        audit.passed.append("The data-free prior is the one that the seed gives.")

    on_device = jax.device_put(posterior)
    bar = functools.partial(progress_bar, label="fresh draws", shown=config.runtime.progress)

    def check_draws(leeway: float) -> None:
        def tally(key: jax.Array, terms: int) -> _certificate.ErrorTally:
            return monte_carlo.tally_errors(key, network, family, on_device, bound, terms, bar, leeway)

        fresh_draws.check(_certificate.Certificate(**stated), tally, max(default, stated["mc_terms"]), audit)

    try:
        check_draws(0.0)
    except Refuted:
        if network.rounding <= _OTHER_PROCESSOR:
            raise
        check_draws(network.rounding * _typical_size(monte_carlo.logits_of(network, on_device.loc, bound)))
        audit.cannot_check(_COARSE)


def _regenerated_centre(run: stored.StoredRun, inputs: Inputs, prior: Distribution) -> Weights:
    """Returns the seed's initial weights if they are close to the stored ones, and otherwise nothing."""
    example, names = parts.example_like(inputs.splits.bound.x), datasets.class_names(inputs.dataset)
    for drawing in DRAWINGS:
        network, _ = parts.network_for(run.config, example, names, run.result, drawing)
        centre = jax.device_get(stages.initial_weights(run.config, network))
        # The statement names these as an assumption, and another copy of the model may hold other values.
        assumed = cautions.unseeded_names(network, run.config)
        centre |= {name: prior.loc[name] for name in assumed if name in centre}
        for name in network.types.keys() & centre.keys():  # Another processor may round one step apart.
            if np.allclose(centre[name], prior.loc[name], rtol=network.rounding, atol=0):
                centre[name] = centre[name] if name in prior.scale else prior.loc[name]
        if _are_close(prior.loc, centre):
            return centre
    return {}


def _typical_size(logits: np.ndarray) -> float:
    """A logit near 0 is the difference of larger terms, whose rounding is what moves it."""
    return float(np.nan_to_num(np.median(np.abs(logits).max(axis=1))))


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
    sizes = np.maximum(np.abs(logits).max(axis=1, keepdims=True), _typical_size(logits))
    nudge = network.rounding * sizes * (np.arange(logits.shape[1]) == np.asarray(bound.y)[:, None])
    fewest, here, most = (monte_carlo.count_errors(logits + sign * nudge, bound.y) for sign in (1, 0, -1))
    audit.require(
        fewest <= stated["errors"] <= most, f"The hold-out errors are {here:,}, not {stated['errors']}."
    )
    expected = _certificate.holdout_bound(
        stated["errors"],
        len(bound.y),
        delta=settings.delta + settings.delta_mc,
        num_priors=settings.num_priors,
    )
    audit.require_equal(stated, dataclasses.asdict(expected), "holdout")
    if here != stated["errors"] and network.rounding > _OTHER_PROCESSOR:
        audit.cannot_check(f"{_COARSE}; here the hold-out errors are {here:,}")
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
