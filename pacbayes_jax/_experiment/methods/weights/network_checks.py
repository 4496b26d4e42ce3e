"""Checks the bounds that need no Monte Carlo step: it counts their errors again, and makes a draw again."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.methods.audit import Audit
from pacbayes_jax._experiment.methods.interface import Record
from pacbayes_jax._experiment.methods.weights import fixed_network, parts, protocol, results
from pacbayes_jax._experiment.methods.weights.inputs import Inputs, rounding_of
from pacbayes_jax.certificates import Distribution
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.certificates._draws import Draws
from pacbayes_jax.certificates._network import outputs_of
from pacbayes_jax.models import _behaviour

OTHER_PROCESSOR = 1e-5  # How far rounding may move a regenerated weight or a bound, relatively.
COARSE = (
    "the examples near a tie: the model computes in fewer than 32 bits, and each device rounds in its own way"
)

_OTHER_LIBRARY = 1e-12  # How far another version of SciPy may move the unit noise.
_SUMMING = 1e-9  # How far the order of a sum may move the errors of groups.


def check_holdout(
    config: Fields, stated: Mapping[str, Any], audit: Audit, inputs: Inputs, prior: Distribution
) -> None:
    audit.require(config["prior.fraction"] > 0, "A hold-out bound is stated, but no examples were held out.")
    _check_errors(stated, "hold-out errors", audit, inputs, prior.loc)
    audit.require_equal(
        stated, dataclasses.asdict(protocol.holdout_of(config, inputs, stated["errors"])), "holdout"
    )
    audit.passed.append(
        f"The hold-out bound follows from its {_shown(stated['errors'])} errors, which were counted again."
    )


def check_network(
    config: Fields,
    result: Record,
    audit: Audit,
    inputs: Inputs,
    arrays: results.Arrays,
    distributions: tuple[Distribution, Distribution],
    centre: Weights,
) -> None:
    """`distributions` are the posterior and the prior. `centre` is a data-free prior's, made again."""
    stated, (posterior, prior) = result["network"], distributions
    weights = fixed_network.weights_of(result, arrays)
    is_draw = stated["method"] == "draw"
    levels = {
        "method": parts.network_method(config),
        "delta": protocol.whole_level(config),
        "num_priors": config["certificate.num_priors"],
        "num_candidates": max(stated["num_candidates"], config["certificate.num_candidates"]),
    }
    audit.require_equal(stated, levels if is_draw else levels | {"num_candidates": 1}, "network")
    audit.require(
        stated["method"] != "none" and bool(stated["per_class"]) == config["certificate.per_class"],
        "The fixed network's bounds are not those that the config asks for.",
    )
    audit.require(
        {name: (array.shape, array.dtype) for name, array in weights.items()}
        == {name: (array.shape, array.dtype) for name, array in prior.loc.items()}
        and results.group(arrays, "network/").keys() == prior.scale.keys(),
        "The fixed network's arrays are not those of the model.",
    )

    def redone(**changes: Any) -> Record:
        searched = (levels["num_priors"], levels["num_candidates"])
        return fixed_network.bounded(stated | changes, bool(inputs.splits.groups), *searched)

    if is_draw:
        audit.require(
            result["certificate"] and parts.can_draw(config), "A draw is stated, but there is no posterior."
        )
        noise = _check_draw(stated, audit, weights, Draws(posterior, prior))
        if centre:  # Close is not enough under a tiny scale, as for the KL.
            true_prior = dataclasses.replace(
                prior, loc=prior.loc | {name: centre[name] for name in prior.scale}
            )
            log_ratio = Draws(posterior, true_prior).log_ratio(noise)
            audit.require(
                redone(log_ratio=log_ratio)["bound"] <= stated["bound"] * (1 + OTHER_PROCESSOR),
                f"Against the prior that the seed gives, the draw's log-ratio is {log_ratio:,.1f} nats.",
            )
    else:
        audit.require(
            parts.has_unseen_network(config)
            and all(weights[name].tobytes() == array.tobytes() for name, array in prior.loc.items()),
            "The fixed network is not one that was learnt without the bound examples.",
        )
    _check_errors(stated, "fixed network's errors", audit, inputs, weights)
    audit.require_equal(stated, redone(), "network")
    each = ", and so does each class's" if stated["per_class"] else ""
    audit.passed.append(f"The fixed network's bound follows from its errors, counted again{each}.")


def typical_size(logits: np.ndarray) -> float:
    """A logit near 0 is the difference of larger terms, whose rounding is what moves it."""
    return float(np.nan_to_num(np.median(np.abs(logits).max(axis=1))))


def _check_draw(stated: Record, audit: Audit, weights: Weights, draws: Draws) -> np.ndarray:
    choice = fixed_network.choice_of(stated)
    audit.require(choice.is_offered, "The fixed network's draw is none of those that its bound pays for.")
    noise = draws.noise(choice)
    lowest, highest = (draws.flat(draws.weights(noise + sign * _OTHER_LIBRARY)) for sign in (-1, 1))
    stored = draws.flat(weights)
    audit.require(
        np.all((lowest <= stored) & (stored <= highest)),
        "The fixed network is not the draw that the posterior's hash gives, so its bound proves nothing.",
    )
    audit.require_equal(stated["log_ratio"], draws.log_ratio(noise), "network.log_ratio")
    audit.passed.append(
        f"The fixed network is a draw from the posterior, made again from its hash. Its log-ratio is "
        f"{stated['log_ratio']:,.1f} nats."
    )
    return noise


def _check_errors(
    stated: Mapping[str, Any], what: str, audit: Audit, inputs: Inputs, weights: Weights
) -> None:
    """An example within rounding of a tie may fall either way on another processor."""
    (x, y), rounding = inputs.splits.bound_set, rounding_of(inputs)
    logits, per_class = outputs_of(inputs.network, weights, x), stated.get("per_class") or {}
    sizes = np.maximum(np.abs(logits).max(axis=1, keepdims=True), typical_size(logits))
    nudge = rounding * sizes * (np.arange(logits.shape[1]) == y[:, None])
    counts = [fixed_network.counts_of(logits + sign * nudge, inputs, bool(per_class)) for sign in (1, 0, -1)]
    audit.require(
        not per_class or tuple(per_class) == inputs.classes, "The bounds' classes are not the data's."
    )
    for name in (None, *per_class):
        claimed, fewest, here, most = (
            each if name is None else each["per_class"][name] for each in (stated, *counts)
        )
        subject = what if name is None else f"{what} on the class {name!r}"
        audit.require(
            fewest["errors"] - _SUMMING <= claimed["errors"] <= most["errors"] + _SUMMING,
            f"The {subject} are {_shown(here['errors'])}, not {_shown(claimed['errors'])}.",
        )
        audit.require(
            claimed["n"] == here["n"], f"The {subject} are out of {here['n']:,}, not {claimed['n']}."
        )
    if counts[1]["errors"] != stated["errors"] and _behaviour.rounding_of(inputs.network) > OTHER_PROCESSOR:
        audit.cannot_check(f"{COARSE}; here the {what} are {_shown(counts[1]['errors'])}")


def _shown(errors: float) -> str:
    return f"{round(errors, 4):,}"
