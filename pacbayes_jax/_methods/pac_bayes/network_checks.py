"""Checks the bounds that need no Monte Carlo step: it counts their errors again, and makes a draw again."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pacbayes_jax._methods.audit import OTHER_PROCESSOR, Audit
from pacbayes_jax._methods.evidence import Search
from pacbayes_jax._methods.interface import Arrays
from pacbayes_jax._methods.pac_bayes.evidence import NetworkEvidence
from pacbayes_jax._methods.pac_bayes.fixed_network import ClassBound, FixedBound
from pacbayes_jax._methods.pac_bayes.measuring import holdout_of, tallies
from pacbayes_jax._methods.pac_bayes.protocol import NetworkProblem
from pacbayes_jax._methods.pac_bayes.weights import fixed_weights
from pacbayes_jax.bounds import HoldoutBound
from pacbayes_jax.certificates import Distribution
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.certificates._draws import Draws
from pacbayes_jax.certificates._network import losses_of, outputs_of

COARSE = (
    "the examples near a tie: the model computes in fewer than 32 bits, and each device rounds in its own way"
)

Tallies = Mapping[str | None, ClassBound]

_OTHER_LIBRARY = 1e-12  # How far another version of SciPy may move the unit noise.


def check_holdout(problem: NetworkProblem, stated: HoldoutBound, prior: Distribution) -> None:
    audit = problem.audit
    audit.require(
        problem.method.prior.fraction > 0, "A hold-out bound is stated, but no examples were held out."
    )
    check_errors(
        problem, {None: ClassBound(stated.bound, stated.errors, stated.n)}, "hold-out errors", prior.loc
    )
    audit.require_equal(stated, holdout_of(problem, stated.errors), "holdout")
    audit.passed.append(
        f"The hold-out bound follows from its {_shown(stated.errors)} errors, which were counted again."
    )


def check_network(
    problem: NetworkProblem,
    evidence: NetworkEvidence,
    arrays: Arrays,
    distributions: tuple[Distribution, Distribution],
    centre: Weights,
) -> None:
    """`distributions` are the posterior and the prior. `centre` is a data-free prior's, made again."""
    stated, (posterior, prior), weights = evidence.network, distributions, fixed_weights(arrays)
    method, levels, audit = problem.method, problem.settings.certificate, problem.audit
    assert stated
    is_draw = stated.method == "draw"
    search = Search(levels.num_priors, max(stated.num_candidates, levels.num_candidates) if is_draw else 1)
    choices = problem.scale_choices if is_draw else 1
    expected = {"method": method.network_method, "delta": levels.whole, "scale_choices": choices}
    audit.require_equal(
        stated, expected | search._replace(num_priors=levels.num_priors * choices)._asdict(), "network"
    )
    audit.require(
        stated.method != "none" and bool(stated.per_class) == levels.per_class,
        "The fixed network's bounds are not those that the config asks for.",
    )
    audit.require(
        {name: (array.shape, array.dtype) for name, array in weights.items()}
        == {name: (array.shape, array.dtype) for name, array in prior.loc.items()},
        "The fixed network's arrays are not those of the model.",
    )
    unmoved = prior.loc.keys() - prior.scale.keys() if is_draw else prior.loc
    audit.require(
        (is_draw or method.has_unseen_network)
        and all(weights[name].tobytes() == prior.loc[name].tobytes() for name in unmoved),
        "The fixed network is not one that was learnt without the bound examples.",
    )
    if is_draw:
        audit.require(
            evidence.certificate and method.can_draw, "A draw is stated, but there is no posterior."
        )
        noise = _check_draw(stated, audit, weights, Draws(posterior, prior))
        if centre:  # Close is not enough under a tiny scale, as for the KL.
            true_prior = dataclasses.replace(
                prior, loc=prior.loc | {name: centre[name] for name in prior.scale}
            )
            log_ratio = Draws(posterior, true_prior).log_ratio(noise)
            audit.require(
                dataclasses.replace(stated, log_ratio=log_ratio).paying_for(search, problem.sample).bound
                <= stated.bound * (1 + OTHER_PROCESSOR),
                f"Against the prior that the seed gives, the draw's log-ratio is {log_ratio:,.1f} nats.",
            )
    check_errors(problem, stated.tallies, "fixed network's errors", weights)
    audit.require_equal(stated, stated.paying_for(search, problem.sample), "network")
    each = ", and so does each class's" if stated.per_class else ""
    audit.passed.append(f"The fixed network's bound follows from its errors, counted again{each}.")


def check_errors(
    problem: NetworkProblem, stated: Tallies, what: str, weights: Weights, elsewhere: Tallies | None = None
) -> None:
    """Requires the stated errors to be those here up to rounding, or else exactly those found `elsewhere`."""
    (x, y), task, audit = problem.bound_set, problem.task, problem.audit
    audit.require(list(stated)[1:] in ([], list(problem.classes)), "The bounds' classes are not the data's.")

    def with_range(outputs: Any, y: Any) -> np.ndarray:
        return np.stack([task.losses(outputs, y), *task._loss_range(outputs, y, problem.rounding)], axis=1)

    if problem.sample.measure.kind == "own":
        losses = losses_of(problem.network, weights, x, y, with_range)
    else:
        losses = with_range(outputs_of(problem.network, weights, x), y)
    here, fewest, most = (
        tallies(problem, each, y, problem.splits.bound_groups, len(stated) > 1) for each in losses.T
    )
    for name, claimed in stated.items():
        subject = what if name is None else f"{what} on the class {name!r}"
        nearest = min(max(claimed.errors, fewest[name].errors), most[name].errors)
        audit.require(
            same_sum(claimed.errors, nearest)
            or (elsewhere and same_sum(claimed.errors, elsewhere[name].errors)),
            f"The {subject} are {_shown(here[name].errors)}, not {_shown(claimed.errors)}.",
        )
        audit.require(
            claimed.n == here[name].n, f"The {subject} are out of {here[name].n:,}, not {claimed.n}."
        )
    if here[None].errors != stated[None].errors and problem.network.rounding > OTHER_PROCESSOR:
        audit.cannot_check(f"{COARSE}; here the {what} are {_shown(here[None].errors)}")


def same_sum(left: float, right: float) -> bool:
    """Allows for the order in which the losses were added."""
    return math.isclose(left, right, rel_tol=1e-12)


def _check_draw(stated: FixedBound, audit: Audit, weights: Weights, draws: Draws) -> np.ndarray:
    assert stated.draw
    audit.require(
        stated.draw.is_offered, "The fixed network's draw is none of those that its bound pays for."
    )
    noise = draws.noise(stated.draw)
    exact, leeway = draws.unrounded(noise), draws.rotated(_OTHER_LIBRARY * draws.scale, np.abs)
    lowest, highest = (np.float32(exact + sign * leeway) for sign in (-1, 1))
    stored = draws.flat(weights)
    audit.require(
        np.all((lowest <= stored) & (stored <= highest)),
        "The fixed network is not the draw that the posterior's hash gives, so its bound proves nothing.",
    )
    audit.require_equal(stated.log_ratio, draws.log_ratio(noise), "network.log_ratio")
    audit.passed.append(
        "The fixed network is a draw from the posterior, made again from its hash. Its log-ratio is "
        f"{stated.log_ratio:,.1f} nats."
    )
    return noise


def _shown(errors: float) -> str:
    return f"{round(errors, 4):,}"
