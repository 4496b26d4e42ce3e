"""The columns that a report's tables have for each kind of bound."""

import dataclasses
import json
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from pacbayes_jax._methods.evidence import Record
from pacbayes_jax._report.spread import Spread, spread
from pacbayes_jax._runs.config.fields import Fields, flattened, space_of
from pacbayes_jax._runs.store import records
from pacbayes_jax._runs.sweep.kinds import kind_of
from pacbayes_jax.bounds import Certificate, HoldoutBound
from pacbayes_jax.bounds._statement import rounded_up

RELEASED_FIGURE = "released procedure (no certificate)"

_OF_A_HOLDOUT = [each.name for each in dataclasses.fields(HoldoutBound)]
_OF_A_CERTIFICATE = [each.name for each in dataclasses.fields(Certificate)]
_OF_A_BOUND = [
    name for name in ("empirical_risk", "kl", "n", *_OF_A_CERTIFICATE, *_OF_A_HOLDOUT) if name != "bound"
]
# The keys of result.json that runs.csv repeats, by their dotted paths.
_RUN_COLUMNS = {
    "weights": "test_error.stochastic test_error.mean test_error.ensemble network.method network.bound "
    "network.errors network.n network.delta network.log_ratio network.log_choices network.test_error "
    f"network.num_priors network.num_candidates {' '.join(f'holdout.{name}' for name in _OF_A_HOLDOUT)} "
    "data.groups.bound_set seconds.train seconds.certify as_published.mean_objective",
    "functions": "log_marginal m log_approximation log_estimate converged draws sampling_error test_error "
    "mean_test_error posterior_bound posterior_test_error num_classes "
    "prior_size delta gamma delta_mc num_priors rigorous sgd.test_error sgd.fitted "
    "seconds.kernel seconds.certify seconds.train",
    "own": "seconds.train",
}


def of_setting(config: Fields, finished: Sequence[Record], bound: dict[str, Any]) -> dict[str, Any]:
    """Returns a table's row for the finished replicates of a setting, with the `bound` columns in it."""
    found: list[Any] = [record.evidence for record in finished]
    space, scale = space_of(config), finished[0].sample.measure.scale if finished else 1.0
    if finished and finished[0].sample.measure.kind == "regression":
        baselines = [record.sample.baseline for record in finished]
        bound = bound | {"median's error": spread(baselines, scale=scale)}
    if space == "own":
        names = dict.fromkeys(name for each in found for name in each.numbers)
        numbers = {name: spread([each.numbers.get(name) for each in found]) for name in names}
        tested = {"test error": spread([each.test_error for each in found], scale=scale)}
        return bound | tested | {f"evidence.{name}": numbers[name]._replace(digits=None) for name in names}
    if space == "functions":
        networks = sum(len(each.networks) for each in found)
        fitted = [network for each in found for network in each.fitted]
        return {
            "m": found[0].certificate.m if found else None,
            **bound,
            "Theorem 1": spread([each.certificate.posterior_bound for each in found], is_bound=True),
            "ln P": spread([each.certificate.log_marginal for each in found])._replace(digits=1),
            "GP test error": spread([each.certificate.test_error for each in found]),
            "SGD test error": spread([each.test_error for each in fitted]),
            "SGD fitted": f"{len(fitted)} of {networks}" if networks else None,
        }
    certificates = [each.certificate for each in found if each.certificate]
    # A plain network is its own fixed network, and an unranked run pays for no search.
    beside = [
        each.network.bound
        for each in found
        if each.network and not each.rates and kind_of(config).shares_draws
    ]
    figures = [each.rates.figures for each in found if each.rates]
    if figures:  # The one that they are ranked by comes first.
        goal = next(each.rates.goal(config["sweep.rank_by"]) for each in found if each.rates)
        shown = sorted(
            figures[0].keys() - {"error"}, key=lambda name: (name != goal, list(figures[0]).index(name))
        )
        bound = bound | {name: _limits(name, figures) for name in shown}
    released = [each.as_published.mean_objective for each in found if each.as_published]
    return {
        "steps": config["train.steps"],
        **bound,
        **({RELEASED_FIGURE: spread(released)} if released else {}),
        "stochastic test error": spread([each.test_error.stochastic for each in found], scale=scale),
        "mean test error": spread([each.test_error.mean for each in found], scale=scale),
        "fixed network's bound": spread(beside, is_bound=True, scale=scale),
        "empirical risk": spread([each.empirical_risk for each in certificates], scale=scale),
        "KL": spread([each.kl for each in certificates])._replace(digits=1),
    }


def _limits(name: str, figures: Sequence[dict[str, float]]) -> Spread:
    """Rounds each replicate's limit against us, as a table would not for a lower one."""
    values = [each[name] for each in figures if name in each]
    if name in ("worst_error", "width"):
        return spread(values, is_bound=True)
    found = spread(values)
    return found._replace(mean=float(1 - rounded_up(float(1 - Decimal(repr(found.mean))))))


def of_run(config: Fields, record: Record | None) -> dict[str, Any]:
    """Returns a run's part of runs.csv, in which each number has its name in result.json."""
    space = space_of(config)
    stored = records.written(record, space) if record else {}
    flat = flattened(stored)
    found = {path: flat.get(path) for path in _RUN_COLUMNS[space].split()}
    if record and record.sample.measure.kind == "regression":
        found["task.baseline"] = record.sample.baseline
    if space == "functions":
        return found
    if space == "own":
        evidence = stored.get("evidence") or {}
        numbers = {f"evidence.{name}": each for name, each in evidence.get("numbers", {}).items()}
        return {name: evidence.get(name) for name in ("n", "delta", "test_error")} | numbers | found
    stated = stored.get("certificate") or stored.get("holdout") or {}
    per_class = (stored.get("network") or {}).get("per_class")
    found |= {
        "network.per_class": per_class and json.dumps(per_class),
        "diverged_at": flat.get("diverged.step"),
    }
    if rates := record and record.evidence and record.evidence.rates_of_predictor():
        found = {path: None if path.startswith("network.") else each for path, each in found.items()}
        found |= {
            "threshold": rates.point.rule.threshold,
            "is_met": not rates.point.shortfall,
        } | rates.figures
    return {name: stated.get(name) for name in _OF_A_BOUND} | found
