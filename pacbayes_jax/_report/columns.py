"""The columns and the notes that a report's tables have for each kind of bound."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from pacbayes_jax._methods.evidence import Record
from pacbayes_jax._report.spread import spread
from pacbayes_jax._runs.config.fields import Fields, flattened, space_of
from pacbayes_jax._runs.store import records
from pacbayes_jax._runs.sweep.kinds import kind_of
from pacbayes_jax.bounds import Certificate, HoldoutBound

TABLE_NOTES = {
    "weights": "Each bound is corrected for a search over J priors and C candidates, and is a statement of "
    "its own. Figures are the mean ± standard deviation over the seeds that finished.",
    "functions": "Each bound is corrected for a choice among L runs, and is a statement of its own. It "
    "covers draws from the GP posterior, not networks trained by SGD. Test errors are estimates. Figures "
    "are the mean ± standard deviation over seeds, and for SGD over the networks that fitted every label.",
    "own": "Each bound is corrected for a choice among J runs, and is a statement of its own. Figures are "
    "the mean ± standard deviation over the seeds that finished.",
}

_OF_A_BOUND = [
    each.name
    for kind in (Certificate, HoldoutBound)
    for each in dataclasses.fields(kind)
    if each.name != "bound"
]
# The keys of result.json that runs.csv repeats, by their dotted paths.
_RUN_COLUMNS = {
    "weights": [
        *(f"test_error.{name}" for name in ("stochastic", "mean", "ensemble")),
        *(
            f"network.{name}"
            for name in [
                "method",
                "bound",
                "errors",
                "n",
                "delta",
                "log_ratio",
                "log_choices",
                "test_error",
                "num_priors",
                "num_candidates",
            ]
        ),
        *(f"holdout.{each.name}" for each in dataclasses.fields(HoldoutBound)),
        *("data.groups.bound_set", "seconds.train", "seconds.certify", "as_published.mean_objective"),
    ],
    "functions": (  # noqa: SIM905
        "log_marginal m log_approximation log_estimate converged draws sampling_error test_error "
        "mean_test_error prior_size delta gamma delta_mc num_priors rigorous sgd.test_error sgd.fitted "
        "seconds.kernel seconds.certify seconds.train"
    ).split(),
    "own": ["seconds.train"],
}


def of_setting(config: Fields, finished: Sequence[Record], bound: dict[str, Any]) -> dict[str, Any]:
    """Returns a table's row for the finished replicates of a setting, with the `bound` columns in it."""
    found: list[Any] = [record.evidence for record in finished]
    space, scale = space_of(config), finished[0].sample.measure.scale if finished else 1.0
    if space == "own":
        names = dict.fromkeys(name for each in found for name in each.numbers)
        numbers = {
            f"evidence.{name}": spread([each.numbers.get(name) for each in found])._replace(digits=None)
            for name in names
        }
        return bound | {"test error": spread([each.test_error for each in found], scale=scale)} | numbers
    if space == "functions":
        networks, fitted = (
            sum(len(each.networks) for each in found),
            [network for each in found for network in each.fitted],
        )
        return {
            "m": found[0].certificate.m if found else None,
            **bound,
            "ln P": spread([each.certificate.log_marginal for each in found])._replace(digits=1),
            "GP test error": spread([each.certificate.test_error for each in found]),
            "SGD test error": spread([each.test_error for each in fitted]),
            "SGD fitted": f"{len(fitted)} of {networks}" if networks else None,
        }
    certificates = [each.certificate for each in found if each.certificate]
    # A plain network is its own fixed network, and an unranked run pays for no search.
    beside = [each.network.bound for each in found if each.network and kind_of(config).shares_draws]
    return {
        "steps": config["train.steps"],
        **bound,
        "stochastic test error": spread([each.test_error.stochastic for each in found], scale=scale),
        "mean test error": spread([each.test_error.mean for each in found], scale=scale),
        "fixed network's bound": spread(beside, is_bound=True, scale=scale),
        "empirical risk": spread([each.empirical_risk for each in certificates], scale=scale),
        "KL": spread([each.kl for each in certificates])._replace(digits=1),
    }


def of_run(config: Fields, record: Record | None) -> dict[str, Any]:
    """Returns a run's part of runs.csv, in which each number has its name in result.json."""
    space = space_of(config)
    stored = records.written(record, space) if record else {}
    flat = flattened(stored)
    found = {path: flat.get(path) for path in _RUN_COLUMNS[space]}
    if space == "own":
        evidence = stored.get("evidence") or {}
        numbers = {f"evidence.{name}": each for name, each in evidence.get("numbers", {}).items()}
        return {name: evidence.get(name) for name in ("n", "delta", "test_error")} | numbers | found
    if space == "functions":
        return found
    stated, per_class = (
        stored.get("certificate") or stored.get("holdout") or {},
        (stored.get("network") or {}).get("per_class"),
    )
    return (
        {name: stated.get(name) for name in ("empirical_risk", "kl", "n", *_OF_A_BOUND)}
        | found
        | {"network.per_class": per_class and json.dumps(per_class), "diverged_at": flat.get("diverged.step")}
    )
