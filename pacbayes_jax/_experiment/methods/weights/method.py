"""The weight-space certificate behind the interface that every kind of bound has."""

import dataclasses
import json
import logging
import math
from collections.abc import Sequence
from typing import Any

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._experiment import datasets
from pacbayes_jax._experiment.config.field import Role
from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.config.identity import group_id, grouped, without
from pacbayes_jax._experiment.devices import Machine, check_devices
from pacbayes_jax._experiment.methods.interface import Job, Kind, Method, Prepared, Record
from pacbayes_jax._experiment.methods.weights import (
    capacity,
    fixed_network,
    jobs,
    needs,
    page,
    parts,
    verify,
    wording,
)
from pacbayes_jax._experiment.methods.weights.fitted import Fitted
from pacbayes_jax._experiment.methods.weights.inputs import Inputs, cautions_of, check_settings, load_inputs
from pacbayes_jax._experiment.methods.weights.runs import Runs
from pacbayes_jax._experiment.report.spread import spread
from pacbayes_jax._experiment.store.folder import RunFolder
from pacbayes_jax._experiment.store.manifest import data_key
from pacbayes_jax._experiment.store.metrics import require_tensorboard
from pacbayes_jax._experiment.store.stored import StoredRun, weights_are_intact
from pacbayes_jax.bounds._inequalities import Certificate, HoldoutBound, after_search

_log = logging.getLogger(__name__)

_PREDICTORS = ("stochastic", "mean", "ensemble")
_OF_THE_NETWORK = (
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
)
_OF_THE_BOUND = tuple(
    dict.fromkeys(
        ["empirical_risk", "kl", "n"]
        + [
            field.name
            for kind in (Certificate, HoldoutBound)
            for field in dataclasses.fields(kind)
            if field.name != "bound"
        ]
    )
)


def checked_inputs(config: Fields) -> Inputs:
    if config["runtime.tensorboard"]:
        require_tensorboard()
    check_devices(config["runtime.require_accelerator"], uses_all=False)
    inputs = load_inputs(config)
    check_settings(config, inputs)
    splits, name = inputs.splits, datasets.data_title(config)
    sizes = (len(part.y) for part in (splits.prior, splits.bound_set, splits.test))
    _log.info("Data: %s, with %d examples for the prior, %d for the bound and %d for testing", name, *sizes)
    datasets.log_columns(inputs.dataset, splits)
    cautions_of(config, inputs).warn()
    return inputs


def prepared(config: Fields, inputs: Inputs) -> Prepared:
    def finish(folder: RunFolder) -> Record:
        runs = Runs([(config, folder)], inputs)
        return next(runs.finish(runs.centres()))[0]

    return Prepared(inputs.fingerprint, finish)


class WeightSpace(Method):
    table_note = (
        "Each bound is corrected for a search over J priors and C candidates, and is a statement of its own. "
        "Figures are the mean ± standard deviation over the seeds that finished."
    )
    work = staticmethod(jobs.work)
    jobs = staticmethod(jobs.jobs_for)
    needs = staticmethod(needs.needs)
    verify = staticmethod(verify.check)
    claims = staticmethod(wording.claims)
    summary = staticmethod(wording.summary)
    account = staticmethod(page.account)
    predictors = page.PREDICTORS

    def prepare(self, config: Fields, must_fit_here: bool = True) -> Prepared:
        return prepared(config, checked_inputs(config))

    def check_finished(self, folder: RunFolder, result: Record) -> None:
        cure = f"Restore it, or delete {folder.path / 'result.json'} to resume from the last checkpoint."
        if not result["diverged"] and not weights_are_intact(result, folder.read_weights(cure)):
            raise InputError(f"{folder.path / 'weights.npz'} is not the file that was certified. {cure}")

    def failure(self, result: Record) -> str:
        stage, step = result["diverged"]["stage"], result["diverged"]["step"]
        return (
            f"Training diverged at step {step} of {stage}, so there is no certificate. "
            f"Lower {stage}.learning_rate."
        )

    def check_runs(self, runs: Sequence[Fields], must_fit_here: bool) -> dict[str, str]:
        fingerprints = {}
        for group in self.groups(runs):
            config = max(group, key=lambda each: each["train.p_min"])
            inputs = load_inputs(config)
            check_settings(config, inputs)
            if data_key(config) not in fingerprints:
                datasets.log_columns(inputs.dataset, inputs.splits)
            fingerprints[data_key(config)] = inputs.fingerprint
            cautions_of(config, inputs).warn()
        return fingerprints

    def cautions(self, config: Fields) -> tuple[Sequence[str], Sequence[str]]:
        found = cautions_of(config, load_inputs(config))
        return found.assumptions, found.notes

    def groups(self, runs: Sequence[Fields]) -> list[list[Fields]]:
        return grouped(runs, group_id)

    def runs_per_worker(self, job: Job, machine: Machine, workers: int) -> int:
        config = job.members[0]
        return capacity.layout_for(config, load_inputs(config), math.ceil(job.size / workers), machine).width

    def kind(self, config: Fields) -> Kind:
        if not (parts.is_plain(config) or parts.moves_prior(config)):
            return Kind("certificate", "best", shares_draws=True)
        if parts.is_plain(config) and config["prior.fraction"] > 0:
            return Kind("hold-out", "best_holdout", is_own_choice=True)
        return Kind("none", None, is_guarantee=False, is_own_choice=parts.is_plain(config))

    def prior_id(self, config: Fields) -> str:
        return super().prior_id(config if config["prior.fraction"] else without(config, Role.CENTRE))

    def search_of(self, result: Record) -> tuple[int, int]:
        stated = result["certificate"] or result["holdout"] or {}
        return stated.get("num_priors", 1), stated.get("num_candidates", 1)

    def corrected(self, result: Record, num_priors: int, num_candidates: int) -> Record:
        certificate, holdout, result = result["certificate"], result["holdout"], dict(result)
        by_group = fixed_network.is_grouped(result)
        if certificate:
            after = after_search(
                Certificate(**certificate), num_priors=num_priors, num_candidates=num_candidates
            )
            result["certificate"] = dataclasses.asdict(after)
        if holdout:
            limit = fixed_network.holdout_limit(
                holdout["errors"], holdout["n"], by_group, delta=holdout["delta"], num_priors=num_priors
            )
            result["holdout"] = dataclasses.asdict(limit)
        if network := result.get("network"):
            result["network"] = fixed_network.bounded(network, by_group, num_priors, num_candidates)
        return result

    def search_columns(self, kind: Kind, num_priors: int, num_candidates: int) -> dict[str, int | None]:
        return {
            "J": num_priors if kind.listed_under else None,
            "C": num_candidates if kind.shares_draws else None,
        }

    def winner_entry(self, result: Record) -> dict[str, Any]:
        return {name: result.get(name) for name in ("certificate", "holdout", "network")}

    def opened(self, run: StoredRun) -> Fitted:
        return Fitted(run.stored_config, run.result, run)

    def setting_columns(
        self, config: Fields | None, results: Sequence[Record], bound: dict[str, Any]
    ) -> dict[str, Any]:
        errors = {
            f"{name} test error": spread([each["test_error"][name] for each in results])
            for name in _PREDICTORS[:2]
        }
        networks = [fixed_network.stated(each) or {} for each in results]
        # A plain network is its own fixed network, and an unranked run pays for no search.
        is_beside = config and self.kind(config).shares_draws
        fixed = spread([each.get("bound") if is_beside else None for each in networks], is_bound=True)
        certificates = [each["certificate"] or {} for each in results]
        terms = {
            "empirical risk": spread([each.get("empirical_risk") for each in certificates]),
            "KL": spread([each.get("kl") for each in certificates])._replace(digits=1),
        }
        return {
            "steps": config and config["train.steps"],
            **bound,
            **errors,
            "fixed network's bound": fixed,
            **terms,
        }

    def run_columns(self, result: Record) -> dict[str, Any]:
        stated = result.get("certificate") or result.get("holdout") or {}
        network = (fixed_network.stated(result) if stated else None) or {}
        holdout, per_class = result.get("holdout") or {}, network.get("per_class")
        return (
            {name: stated.get(name) for name in _OF_THE_BOUND}
            | {f"test_error.{name}": result.get("test_error", {}).get(name) for name in _PREDICTORS}
            | {f"network.{name}": network.get(name) for name in _OF_THE_NETWORK}
            | {"network.per_class": per_class and json.dumps(per_class)}
            | {f"holdout.{field.name}": holdout.get(field.name) for field in dataclasses.fields(HoldoutBound)}
            | {"data.groups.bound_set": (result.get("data", {}).get("groups") or {}).get("bound_set")}
            | {f"seconds.{name}": result.get("seconds", {}).get(name) for name in ("train", "certify")}
            | {"diverged_at": (result.get("diverged") or {}).get("step")}
            | {"as_published.mean_objective": (result.get("as_published") or {}).get("mean_objective")}
        )

    def figures(self, pools: Sequence[Any]) -> dict[str, Any]:
        from pacbayes_jax._experiment.methods.weights import plots  # matplotlib is slow to import.

        return {"curves": plots.curves(pools), "prior_scale": plots.certificate_against_scale(pools)}


METHOD = WeightSpace()
